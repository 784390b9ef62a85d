//! `guard`: keeps the VPN from opening a path over the pod network.

mod memory;
mod plan;
mod ruleset;
mod suspect;
mod writers;

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use meshpath_crds::{
    Mode, NodeSpec, Section,
    guard::{Guard as Settings, GuardReason},
};
use meshpath_telemetry::catalog;

use self::memory::Fading;
pub use self::{memory::Memory, plan::Plan, ruleset::TABLE, suspect::Suspect, writers::Writers};
use crate::{
    cni,
    engine::{Change, Effect, Enforcer, Finding},
    error::{Context, Error},
    host::{Event, Host},
    kernel::nftables::{self, Counters, Table},
    state::State,
    wireguard,
};

#[derive(Default)]
pub struct Guard {
    fading: Fading,
    /// The last counts that were read. A new table starts from them.
    counters: Counters,
    /// The table that was last seen in force. Having to write it again is a repair.
    in_force: Option<Table>,
}

impl Enforcer for Guard {
    const SECTION: Section = Section::Guard;
    const WAKES_ON: &'static [Change] = &[Change::Nftables, Change::Network];
    // A socket that opens has no event.
    const PERIOD: Duration = Duration::from_secs(5);
    const EFFECT: Effect = || Some(nftables::counters(TABLE).ok()?.values().sum());
    type Settings = Settings;

    fn pass(&mut self, settings: &Settings, mode: Mode, spec: &NodeSpec, host: &Host) -> Result<Finding, Error> {
        let (plan, memory) = survey(settings, spec, host, &mut self.fading)?;
        let in_force = match plan.table() {
            Some(wanted) => self.converge(wanted, mode, host)?,
            None => false,
        };
        // A full disk must not stop a repair, so this comes second. Losing it costs only a fresh discovery.
        if let Err(error) = host.store.update(|state| state.guard = memory) {
            tracing::debug!(%error, "the discovered ranges will not survive a restart");
        }
        let finding = match plan.doubt.clone() {
            Some(doubt) => doubt,
            None if in_force => {
                Finding::new(GuardReason::Enforced, format!("Table inet meshpath, as read back, keeps {plan}."))
            }
            None => Finding::new(
                GuardReason::NotEnforced,
                format!("Table inet meshpath is absent or differs. In Enforce mode it keeps {plan}."),
            ),
        };
        let writers = host.writers.lock();
        let drops = self.counters.iter().map(|(name, &n)| catalog::GUARD_DROPS.count(&[&name.to_string_lossy()], n));
        Ok(Finding {
            figures: writers.habit().unwrap_or_default(),
            samples: drops.chain(writers.samples()).collect(),
            ..finding
        })
    }

    fn revert(&mut self, host: &Host) -> Result<(), Error> {
        self.in_force = None;
        if is_installed()? {
            nftables::delete(TABLE).to("delete table inet meshpath")?;
        }
        host.store.update(|state| state.guard = Memory::default())
    }
}

pub fn is_installed() -> Result<bool, Error> {
    Ok(nftables::read(TABLE).to("read table inet meshpath")?.is_some())
}

/// What the guard covers on this host, or would cover.
pub fn coverage(settings: &Settings, spec: &NodeSpec, host: &Host) -> Result<Plan, Error> {
    survey(settings, spec, host, &mut Fading::default()).map(|(plan, _)| plan)
}

fn survey(settings: &Settings, spec: &NodeSpec, host: &Host, fading: &mut Fading) -> Result<(Plan, Memory), Error> {
    let network = host.network()?;
    let listening: BTreeSet<u16> = match settings.excluded_ports {
        Some(_) => BTreeSet::new(),
        None => host.vpn_sockets()?.iter().map(|found| found.socket.port).collect(),
    };
    let before = host.store.read(|state| state.guard.clone());
    let memory = Memory {
        ranges: fading.merge(&before.ranges, cni::discover(&network, &spec.cluster), Instant::now()),
        ports: if listening.is_empty() { before.ports } else { listening.clone() },
    };
    // A new spec for a link may be on trial, or may have been rolled back.
    let linked = &wireguard::ports(spec) | &wireguard::ports(&host.store.read(State::confirmed));
    let mut plan = Plan::new(settings, &memory, !(listening.is_empty() && linked.is_empty()), &network, &spec.cluster)?;
    plan.ports.extend(linked);
    Ok((plan, memory))
}

impl Guard {
    /// Returns whether the kernel holds the wanted table.
    fn converge(&mut self, wanted: Table, mode: Mode, host: &Host) -> Result<bool, Error> {
        let counted = nftables::counters(TABLE).to("read the guard's counters")?;
        for name in ruleset::COUNTERS {
            let count = self.counters.entry(name.into()).or_default();
            *count = counted.get(name).copied().unwrap_or(*count);
        }
        let matches = || nftables::holds(TABLE, &wanted).to("read table inet meshpath");
        let mut in_force = matches()?;
        if !in_force && mode == Mode::Enforce {
            nftables::replace(TABLE, &wanted, &self.counters).to("write table inet meshpath")?;
            if self.in_force.as_ref() == Some(&wanted) {
                let culprit = host.writers.lock().repaired();
                host.warn(Event::GuardRepaired, &format!("Restored table inet meshpath after a change by {culprit}."));
            } else {
                tracing::info!("wrote table inet meshpath");
            }
            in_force = matches()?;
        }
        if in_force {
            self.in_force = Some(wanted);
        }
        Ok(in_force)
    }
}
