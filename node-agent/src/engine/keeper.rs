//! The life of a section, which is the same for all: record, apply, keep the last good spec, revert.

use std::time::Duration;

use meshpath_crds::{
    Assignment, Mode, NodeSpec, Section,
    condition::{NodeReason, clip},
    node::{Delivery, DeliveryState},
    value,
};
use serde::de::DeserializeOwned;

use super::{Authority, Change, Finding, Orders, Published, Report, Worker};
use crate::{error::Error, host::Host, state::Slot};

/// What is particular to one section.
pub trait Enforcer: Default + Send + 'static {
    const SECTION: Section;
    const WAKES_ON: &'static [Change];
    /// How often to look at what has no event.
    const PERIOD: Duration;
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
        let result = match given {
            Some(assignment) => self.deliver(assignment, &slot, orders, host).map(Some),
            None => self.leave(orders, host).map(|()| None),
        };
        let (finding, state) = match result {
            Ok(finding) => (finding, DeliveryState::Applied),
            Err(Error::Refused(finding)) => (Some(*finding), DeliveryState::Refused),
            Err(error) => (Some(error.into()), DeliveryState::Pending),
        };
        // A section whose revert failed is still held, and the operator must go on waiting for it.
        let held = given.or(slot.confirmed.as_ref()).or(slot.pending.as_ref());
        let delivery = held.zip(finding.as_ref()).map(|(assignment, finding)| Delivery {
            name: E::SECTION.to_string(),
            policy: assignment.policy.clone(),
            hash: assignment.hash.clone(),
            state,
            message: (state != DeliveryState::Applied).then(|| clip(&finding.message)),
        });
        let published = given.map(|_| self.enforcer.publish()).unwrap_or_default();
        Report { serial: orders.serial, condition: E::SECTION.conditions()[0], finding, delivery, published }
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

    fn deliver(&mut self, given: &Assignment, slot: &Slot, orders: &Orders, host: &Host) -> Result<Finding, Error> {
        if slot.confirmed.as_ref() == Some(given) {
            return self.apply(given, orders, host);
        }
        let tried = Self::save(host, Slot { pending: Some(given.clone()), ..slot.clone() })
            .and_then(|()| self.apply(given, orders, host));
        if tried.is_ok() {
            Self::save(host, Slot { confirmed: Some(given.clone()), pending: None })?;
        } else if let Some(last_good) = &slot.confirmed
            && let Err(error) = self.apply(last_good, orders, host)
        {
            tracing::debug!(%error, section = %E::SECTION, "cannot keep the last good spec either");
        }
        tried
    }

    fn apply(&mut self, assignment: &Assignment, orders: &Orders, host: &Host) -> Result<Finding, Error> {
        let settings = value::decode(E::SECTION.name(), &assignment.settings).map_err(|error| {
            let message = format!("The agent cannot read {error}. It keeps its last good spec.");
            Error::refused(NodeReason::InvalidSpec, message)
        })?;
        let mode = if orders.authority == Authority::ReadOnly { Mode::Audit } else { assignment.mode };
        match mode {
            Mode::Enforce => self.reverted = false,
            Mode::Audit => self.revert(orders, host)?,
        }
        self.enforcer.pass(&settings, mode, &orders.spec, host)
    }

    fn leave(&mut self, orders: &Orders, host: &Host) -> Result<(), Error> {
        if orders.authority != Authority::Explicit {
            return Ok(());
        }
        self.revert(orders, host)?;
        host.store.update(|state| drop(state.sections.remove(E::SECTION.name())))
    }

    fn revert(&mut self, orders: &Orders, host: &Host) -> Result<(), Error> {
        if orders.authority == Authority::Explicit && !self.reverted {
            self.enforcer.revert(host)?;
            self.reverted = true;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
