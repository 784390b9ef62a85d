//! `cilium`: the operator writes the configuration. The agent refuses one that would cut its node off, and reports.

use std::time::Duration;

use meshpath_crds::{
    Mode, NodeSpec, Section,
    cilium::{Cilium as Settings, CiliumState},
    neighbours::CniReason,
    value::few,
};

use crate::{
    engine::{Change, Effect, Enforcer, Finding},
    error::Error,
    host::Host,
};

#[derive(Default)]
pub struct Cilium;

impl Enforcer for Cilium {
    const SECTION: Section = Section::Cilium;
    const WAKES_ON: &'static [Change] = &[];
    const PERIOD: Duration = Duration::from_mins(1);
    // Nothing that it does on the host can stop a packet.
    const EFFECT: Effect = || Some(0);
    type Settings = Settings;

    fn pass(&mut self, settings: &Settings, mode: Mode, spec: &NodeSpec, host: &Host) -> Result<Finding, Error> {
        let network = host.network()?;
        let holders = network.addresses.iter().filter(|address| spec.cluster.underlay.contains(&address.net.addr()));
        let mut holders = holders.map(|address| (network.name(address.link), address.net.addr()));
        if let Some(devices) = settings.devices.as_ref().filter(|_| spec.cluster.cilium != Some(CiliumState::Absent))
            && let Some((link, address)) = holders.find(|(link, _)| !devices.iter().any(|device| device.matches(link)))
        {
            let evidence =
                format!("[{}] leaves out {link}, which holds this node's IP, {address}", few(devices.iter()));
            return Err(Error::refused(
                CniReason::DevicesOmitNodeIP,
                format!("cilium.devices was refused: {evidence}. Add it."),
            ));
        }
        Ok(judge(settings, spec.cluster.cilium.unwrap_or(CiliumState::Absent), mode))
    }

    fn revert(&mut self, _: &Host) -> Result<(), Error> {
        Ok(())
    }
}

fn judge(settings: &Settings, state: CiliumState, mode: Mode) -> Finding {
    let (reason, message) = match (state, mode) {
        (CiliumState::Absent, _) => (CniReason::Compatible, "Cilium does not run on this node, so nothing is pinned."),
        _ if !settings.pins() => (CniReason::Compatible, ""),
        (_, Mode::Audit) => (CniReason::CiliumNotPinned, "Enforce mode pins Cilium's settings in a CiliumNodeConfig."),
        (CiliumState::Unpinned, _) => (CniReason::CiliumNotPinned, "This node's CiliumNodeConfig is not written yet."),
        (CiliumState::Stale, _) if settings.restart_agents => (
            CniReason::CiliumStale,
            "Cilium's agent started before its configuration changed, and waits its turn to restart.",
        ),
        (CiliumState::Stale, _) => {
            (CniReason::CiliumStale, "Cilium's agent started before its configuration changed. Delete its pod.")
        }
        (CiliumState::NotReady, _) => (
            CniReason::CiliumNotReady,
            "Cilium's agent is not ready, and no other is restarted until it is. Read its log.",
        ),
        (CiliumState::Current, _) => (CniReason::Compatible, "Cilium's agent started after its settings were pinned."),
    };
    Finding::new(reason, message)
}
