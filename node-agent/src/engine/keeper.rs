//! The life of a section, which is the same for all: record, try, confirm or go back, revert.

use std::time::{Duration, Instant};

use meshpath_crds::{
    Assignment, Mode, NodeSpec, Section,
    condition::{NodeReason, clip},
    node::{Delivery, DeliveryState},
    value,
};
use serde::de::DeserializeOwned;

use super::{
    Authority, Change, Finding, Orders, Published, Report, Worker,
    trial::{Effect, Phase, Trial},
};
use crate::{
    brake::Brake,
    error::Error,
    host::Host,
    state::{Rejected, Slot},
};

/// What is particular to one section.
pub trait Enforcer: Default + Send + 'static {
    const SECTION: Section;
    const WAKES_ON: &'static [Change];
    /// How often to look at what has no event.
    const PERIOD: Duration;
    const EFFECT: Effect = || None;
    type Settings: DeserializeOwned;

    /// Observes the host, in Enforce mode changes what differs, and judges what it then observes.
    fn pass(&mut self, settings: &Self::Settings, mode: Mode, spec: &NodeSpec, host: &Host) -> Result<Finding, Error>;

    /// Restores what was found. It must be safe to repeat, and to call when nothing was changed.
    fn revert(&mut self, host: &Host) -> Result<(), Error>;

    fn publish(&self) -> Published {
        Published::default()
    }
}

#[derive(Default)]
pub struct Keeper<E> {
    enforcer: E,
    /// The host is known to hold nothing of ours.
    reverted: bool,
    trial: Option<Trial>,
    /// The hash of a new spec that met an error, when, and what was reported.
    setback: Option<(String, Instant, Outcome)>,
}

type Outcome = (Finding, DeliveryState);

/// Trying a spec and going back both change the host, which wakes the worker. Without a rest that would never end.
const SETBACK_REST: Duration = Duration::from_secs(5);

fn failure(error: Error) -> Outcome {
    let state = if matches!(error, Error::Refused(_)) { DeliveryState::Refused } else { DeliveryState::Pending };
    (error.into(), state)
}

impl<E: Enforcer> Worker for Keeper<E> {
    fn name(&self) -> &'static str {
        E::SECTION.name()
    }

    fn wakes_on(&self) -> &'static [Change] {
        E::WAKES_ON
    }

    fn period(&self) -> Duration {
        E::PERIOD
    }

    fn pass(&mut self, orders: &Orders, host: &Host) -> Report {
        let slot = Self::slot(host);
        let given = orders.spec.get(E::SECTION);
        self.trial.take_if(|trial| orders.brake.is_some() || given.is_none_or(|given| given.hash != trial.hash));
        let result = match (orders.brake, given) {
            (Some(brake), _) => self.stand_still(brake, orders, host),
            (None, Some(assignment)) => {
                self.deliver(assignment, &slot, orders, host).map(|(found, state)| (Some(found), state))
            }
            (None, None) if orders.authority == Authority::Explicit => {
                self.leave(host).map(|()| (None, DeliveryState::Applied))
            }
            (None, None) => Ok((None, DeliveryState::Applied)),
        };
        let (finding, state) = result.unwrap_or_else(|error| {
            let (finding, state) = failure(error);
            (Some(finding), state)
        });
        // A section whose revert failed, or that is paused, is still held, and the operator must go on waiting for it.
        let slot = Self::slot(host);
        let held = given.filter(|_| orders.brake.is_none()).or(slot.confirmed.as_ref()).or(slot.pending.as_ref());
        let delivery = held.map(|assignment| Delivery {
            name: E::SECTION.to_string(),
            policy: assignment.policy.clone(),
            hash: assignment.hash.clone(),
            state: if orders.brake.is_some() && slot.confirmed.is_none() { DeliveryState::Pending } else { state },
            message: finding
                .as_ref()
                .filter(|_| state.is_failure() || state == DeliveryState::Pending)
                .map(|f| clip(&f.message)),
        });
        let published =
            Published { paused: orders.brake.is_some(), ..given.map(|_| self.enforcer.publish()).unwrap_or_default() };
        Report { serial: orders.serial, condition: E::SECTION.own_condition(), finding, delivery, published }
    }
}

impl<E: Enforcer> Keeper<E> {
    pub fn boxed() -> Box<dyn Worker> {
        Box::new(Self::default())
    }

    fn slot(host: &Host) -> Slot {
        host.store.read(|state| state.sections.get(E::SECTION.name()).cloned().unwrap_or_default())
    }

    fn save(host: &Host, slot: Slot) -> Result<(), Error> {
        host.store.update(|state| drop(state.sections.insert(E::SECTION.to_string(), slot)))
    }

    fn deliver(&mut self, given: &Assignment, slot: &Slot, orders: &Orders, host: &Host) -> Result<Outcome, Error> {
        if slot.confirmed.as_ref().is_some_and(|confirmed| confirmed.hash == given.hash) {
            let finding = self.apply(given, orders, host)?;
            // What was rejected stays so until someone has really taken it back.
            let rejected = slot.rejected.clone().filter(|_| orders.authority != Authority::Explicit);
            Self::save(host, Slot { confirmed: Some(given.clone()), pending: None, rejected })?;
            return Ok((finding, DeliveryState::Applied));
        }
        let rejected = slot.rejected.as_ref().filter(|rejected| rejected.hash == given.hash);
        let resting = self.setback.as_ref().filter(|(hash, at, _)| *hash == given.hash && at.elapsed() < SETBACK_REST);
        if let Some(outcome) = rejected.map(Self::rolled_back).or(resting.map(|(.., outcome)| outcome.clone())) {
            self.fall_back(slot, orders, host);
            return Ok(outcome);
        }
        match self.try_out(given, slot, orders, host) {
            // A first spec that met a passing error keeps what it got done.
            Err(error) if slot.confirmed.is_some() || matches!(error, Error::Refused(_)) => {
                self.fall_back(slot, orders, host);
                let outcome = failure(error);
                self.setback = Some((given.hash.clone(), Instant::now(), outcome.clone()));
                Ok(outcome)
            }
            other => other,
        }
    }

    fn try_out(&mut self, given: &Assignment, slot: &Slot, orders: &Orders, host: &Host) -> Result<Outcome, Error> {
        Self::save(host, Slot { pending: Some(given.clone()), rejected: None, ..slot.clone() })?;
        loop {
            let finding = match self.phase(given, orders, host)? {
                Phase::Before | Phase::Back => self.fall_back(slot, orders, host),
                Phase::Trying => self.apply(given, orders, host)?,
                Phase::Passed => {
                    let finding = self.apply(given, orders, host)?;
                    Self::save(host, Slot { confirmed: Some(given.clone()), ..Slot::default() })?;
                    self.trial = None;
                    return Ok((finding, DeliveryState::Applied));
                }
                Phase::Failed(lost) => {
                    self.fall_back(slot, orders, host);
                    let rejected = Rejected { hash: given.hash.clone(), lost };
                    Self::save(host, Slot { pending: None, rejected: Some(rejected.clone()), ..slot.clone() })?;
                    self.trial = None;
                    return Ok(Self::rolled_back(&rejected));
                }
            };
            if !self.trial.as_mut().is_some_and(Trial::obeyed) {
                return Ok((finding, DeliveryState::Soaking));
            }
        }
    }

    fn rolled_back(Rejected { lost, .. }: &Rejected) -> Outcome {
        let message = format!("Under the new {} this node lost {lost}, so it went back to what it had.", E::SECTION);
        (Finding::new(NodeReason::RolledBack, message), DeliveryState::RolledBack)
    }

    fn phase(&mut self, given: &Assignment, orders: &Orders, host: &Host) -> Result<Phase, Error> {
        let Some(soak) = given.soak.filter(|_| orders.tries && given.mode == Mode::Enforce) else {
            return Ok(Phase::Passed);
        };
        let trial = match self.trial.take() {
            Some(trial) => trial,
            None => Trial::start(E::SECTION, &given.hash, soak.get(), E::EFFECT, host)?,
        };
        Ok(self.trial.insert(trial).phase())
    }

    /// Enforces the last good spec or, where there is none, nothing. An error here is not the new spec's.
    fn fall_back(&mut self, slot: &Slot, orders: &Orders, host: &Host) -> Finding {
        let samples = match &slot.confirmed {
            Some(last_good) => self.apply(last_good, orders, host).map(|found| found.samples),
            // Before a trial the host may hold this same spec, from an agent that was restarted in the middle of one.
            None if orders.authority == Authority::ReadOnly || self.trial.as_ref().is_some_and(Trial::is_starting) => {
                Ok(Vec::new())
            }
            None => self.revert(host).map(|()| Vec::new()),
        };
        let mut finding =
            Finding::new(NodeReason::NotObserved, "The agent is checking its connections without the new spec.");
        match samples {
            Ok(samples) => finding.samples = samples,
            Err(error) => tracing::debug!(%error, section = %E::SECTION, "cannot keep the last good spec either"),
        }
        finding
    }

    fn apply(&mut self, assignment: &Assignment, orders: &Orders, host: &Host) -> Result<Finding, Error> {
        let settings = value::decode(E::SECTION.name(), &assignment.settings).map_err(|error| {
            Error::refused(
                NodeReason::InvalidSpec,
                format!("The agent cannot read {error}. It keeps its last good spec."),
            )
        })?;
        let looks = orders.authority == Authority::ReadOnly || orders.brake.is_some();
        match assignment.mode {
            _ if looks => {}
            Mode::Enforce => self.reverted = false,
            Mode::Audit if orders.authority == Authority::Explicit => self.revert(host)?,
            Mode::Audit => {}
        }
        self.enforcer.pass(&settings, if looks { Mode::Audit } else { assignment.mode }, &orders.spec, host)
    }

    fn stand_still(
        &mut self,
        brake: Brake,
        orders: &Orders,
        host: &Host,
    ) -> Result<(Option<Finding>, DeliveryState), Error> {
        if brake == Brake::Revert && orders.authority != Authority::ReadOnly {
            self.leave(host)?;
        }
        let seen =
            orders.spec.get(E::SECTION).map(|given| self.apply(given, orders, host).unwrap_or_else(Finding::from));
        Ok((seen, DeliveryState::Applied))
    }

    fn leave(&mut self, host: &Host) -> Result<(), Error> {
        self.revert(host)?;
        host.store.update(|state| drop(state.sections.remove(E::SECTION.name())))
    }

    fn revert(&mut self, host: &Host) -> Result<(), Error> {
        if !self.reverted {
            self.enforcer.revert(host)?;
            self.reverted = true;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
