//! UDP GRO forwarding, on the links that carry the tunnel.

use std::{collections::BTreeSet, ffi::CStr};

use meshpath_crds::{Mode, tunnel::TunnelReason};

use crate::{
    engine::Finding,
    error::{Context, Error},
    host::Host,
    kernel::offloads::{self, Features},
};

/// The second takes precedence over the first, so one without the other does nothing.
const WANTED: [(&CStr, bool); 2] = [(c"rx-udp-gro-forwarding", true), (c"rx-gro-list", false)];
const RECORD: &str = "offload.";

fn record(link: u32, feature: &CStr) -> String {
    format!("{RECORD}{link}.{}", feature.to_string_lossy())
}

fn is_on(features: &Features, feature: &CStr) -> bool {
    features.active.contains(&*feature.to_string_lossy())
}

fn read(link: u32) -> Result<Features, Error> {
    offloads::read(link).to("read the offloads")
}

/// Returns what is wrong on this link, if anything is.
pub fn converge(link: u32, name: &str, mode: Mode, host: &Host) -> Result<Option<Finding>, Error> {
    let differing =
        |features: &Features| WANTED.into_iter().filter(|&(f, on)| is_on(features, f) != on).collect::<Vec<_>>();
    let features = read(link)?;
    let changes = differing(&features);
    if changes.is_empty() {
        return Ok(None);
    }
    if changes.iter().all(|(feature, _)| features.changeable.contains(&*feature.to_string_lossy())) {
        if mode == Mode::Audit {
            let message = format!("Enforce mode turns rx-udp-gro-forwarding on and rx-gro-list off on {name}.");
            return Ok(Some(Finding::new(TunnelReason::NotTuned, message)));
        }
        host.store.update(|state| {
            for &(feature, on) in &changes {
                state.record(&record(link, feature), (!on).into(), on.into());
            }
        })?;
        offloads::write(link, &changes).to(format!("set the offloads of {name}"))?;
        if differing(&read(link)?).is_empty() {
            return Ok(None);
        }
    }
    let message =
        format!("The kernel or the driver of {name} cannot turn rx-udp-gro-forwarding on and rx-gro-list off.");
    Ok(Some(Finding::new(TunnelReason::OffloadUnsupported, message)))
}

pub fn restore_all_but(kept: &BTreeSet<u32>, host: &Host) -> Result<(), Error> {
    let recorded = host.store.read(|state| state.recorded(RECORD));
    let links: BTreeSet<u32> = recorded.iter().filter_map(|name| name.split('.').next()?.parse().ok()).collect();
    for &link in links.difference(kept) {
        if host.network()?.links.contains_key(&link) {
            let features = read(link)?;
            let found = |feature| {
                host.store.read(|state| state.original(&record(link, feature), is_on(&features, feature).into()))
            };
            let changes: Vec<_> =
                WANTED.iter().filter_map(|&(feature, _)| Some((feature, found(feature)? != 0))).collect();
            offloads::write(link, &changes).to("restore the offloads")?;
        }
        host.store.update(|state| state.forget_gone(&format!("{RECORD}{link}."), &[]))?;
    }
    Ok(())
}
