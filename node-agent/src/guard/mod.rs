//! `guard`: keeps the VPN from opening a path over the pod network.

mod memory;
mod plan;
mod ruleset;

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use meshpath_crds::{
    Mode, NodeSpec, Section,
    guard::{Guard as Settings, GuardReason},
};

use self::{memory::Fading, plan::Plan};
pub use self::{memory::Memory, ruleset::TABLE};
use crate::{
    cni,
    engine::{Change, Enforcer, Finding},
    error::{Context, Error},
    host::Host,
    kernel::nftables::{self, Counters, Table},
};

#[derive(Default)]
pub struct Guard {
    fading: Fading,
    /// The last counts that were read. A new table starts from them.
    counters: Counters,
}

impl Enforcer for Guard {
    const SECTION: Section = Section::Guard;
    const WAKES_ON: &'static [Change] = &[Change::GuardTable, Change::Network];
    // A socket that opens has no event.
    const PERIOD: Duration = Duration::from_secs(5);
    type Settings = Settings;

    fn pass(&mut self, settings: &Settings, mode: Mode, spec: &NodeSpec, host: &Host) -> Result<Finding, Error> {
        let network = host.network()?;
        let listening: BTreeSet<u16> = match settings.excluded_ports {
            Some(_) => BTreeSet::new(),
            None => host.vpn_sockets()?.iter().map(|found| found.socket.port).collect(),
        };
        let before = host.store.read(|state| state.guard.clone());
        let seen = cni::discover(&network, &spec.cluster);
        let memory = Memory {
            ranges: self.fading.merge(&before.ranges, seen, Instant::now()),
            ports: if listening.is_empty() { before.ports } else { listening.clone() },
        };
        let plan = Plan::new(settings, &memory, !listening.is_empty(), &network, &spec.cluster)?;

        let in_force = match plan.table() {
            Some(wanted) => self.converge(&wanted, mode)?,
            None => false,
        };
        // A full disk must not stop a repair, so this comes second. Losing it costs only a fresh discovery.
        if let Err(error) = host.store.update(|state| state.guard = memory) {
            tracing::debug!(%error, "the discovered ranges will not survive a restart");
        }
        Ok(match plan.doubt.clone() {
            Some(doubt) => doubt,
            None if in_force => {
                Finding::new(GuardReason::Enforced, format!("Table inet meshpath, as read back, keeps {plan}."))
            }
            None => Finding::new(
                GuardReason::NotEnforced,
                format!("Table inet meshpath is absent or differs. In Enforce mode it keeps {plan}."),
            ),
        })
    }

    fn revert(&mut self, host: &Host) -> Result<(), Error> {
        if read()?.is_some() {
            nftables::delete(TABLE).to("delete table inet meshpath")?;
        }
        host.store.update(|state| state.guard = Memory::default())
    }
}

impl Guard {
    /// Returns whether the kernel holds the wanted table.
    fn converge(&mut self, wanted: &Table, mode: Mode) -> Result<bool, Error> {
        self.counters.extend(nftables::counters(TABLE).to("read the guard's counters")?);
        let matches = || Ok::<_, Error>(read()?.as_ref() == Some(wanted));
        // A dump can skip entries when any other table changes under it, so one mismatch proves nothing.
        if matches()? || matches()? {
            return Ok(true);
        }
        if mode == Mode::Audit {
            return Ok(false);
        }
        let counters = ruleset::COUNTERS.map(|name| (name.into(), self.counters.get(name).copied().unwrap_or(0)));
        nftables::replace(TABLE, wanted, &counters.into()).to("write table inet meshpath")?;
        tracing::info!("wrote table inet meshpath");
        Ok(matches()? || matches()?)
    }
}

fn read() -> Result<Option<Table>, Error> {
    nftables::read(TABLE).to("read table inet meshpath")
}
