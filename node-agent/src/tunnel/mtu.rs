//! Sets the tunnel's MTU, and checks with full-size packets that the peers can take it.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use meshpath_crds::{tunnel::MIN_MTU, value::few};

use crate::{
    error::{Context, Error},
    host::Host,
    kernel::links,
    vpn::peers::{self, MAX_PINGED, Peer},
};

const RECORD: &str = "mtu.";
const RETRY: Duration = Duration::from_mins(10);
const SMALL: u32 = 84;

pub fn set(link: u32, from: u32, to: u32, host: &Host) -> Result<(), Error> {
    host.store.update(|state| state.record(&format!("{RECORD}{link}"), from.into(), to.into()))?;
    write(link, to, host)
}

fn write(link: u32, mtu: u32, host: &Host) -> Result<(), Error> {
    links::set_mtu(link, mtu).to(format!("set the tunnel's MTU to {mtu}"))?;
    host.forget_network();
    Ok(())
}

/// Restores the MTU of every link that we changed, apart from the one that is still ours to set.
pub fn restore_all_but(kept: Option<u32>, host: &Host) -> Result<(), Error> {
    let recorded = host.store.read(|state| state.recorded(RECORD));
    for link in recorded.iter().filter_map(|index| index.parse().ok()).filter(|&link| Some(link) != kept) {
        let name = format!("{RECORD}{link}");
        let current = host.network()?.links.get(&link).map(|link| link.mtu);
        let found = current.and_then(|mtu| host.store.read(|state| state.original(&name, mtu.into()))?.try_into().ok());
        found.map(|mtu| write(link, mtu, host)).transpose()?;
        host.store.update(|state| state.forget(&name))?;
    }
    Ok(())
}

/// What full-size pings have shown about one MTU. A path that drops them without a word is in no routing table.
#[derive(Debug, Default)]
pub struct Trial {
    mtu: u32,
    /// Each path is tried once, since a ping keeps an idle peer awake.
    tried: BTreeSet<(IpAddr, SocketAddr)>,
    pub passed: BTreeSet<String>,
    failed: Option<(Instant, String)>,
}

impl Trial {
    /// The peers that recently could not take this MTU.
    pub fn objectors(&mut self, mtu: u32) -> Option<&str> {
        if self.mtu != mtu || self.failed.as_ref().is_some_and(|(at, _)| at.elapsed() > RETRY) {
            *self = Self { mtu, ..Self::default() };
        }
        self.failed.as_ref().map(|(_, names)| names.as_str())
    }

    /// Tries the paths that are new. The tunnel must have the MTU already.
    pub fn run(&mut self, peers: &[Peer]) -> Result<(), Error> {
        let paths =
            peers.iter().filter(|peer| peer.active).filter_map(|peer| Some((peer, (peer.address?, peer.path?))));
        let new: Vec<_> =
            paths.filter(|(_, path)| self.mtu > MIN_MTU && !self.tried.contains(path)).take(MAX_PINGED).collect();
        let ping =
            |size| peers::ping(&new.iter().map(|(_, path)| (path.0, size)).collect::<Vec<_>>()).to("ping the peers");
        // A peer that answers no ping says nothing about size. One that answers before and after was not merely away.
        let (before, full) = (ping(SMALL)?, ping(self.mtu)?);
        let after = if before == full { full.clone() } else { ping(SMALL)? };
        let mut objectors = Vec::new();
        for (index, (peer, path)) in new.into_iter().enumerate() {
            self.tried.insert(path);
            if full[index] {
                self.passed.insert(peer.name.clone());
            } else if before[index] && after[index] {
                objectors.push(&peer.name);
            }
        }
        self.failed = (!objectors.is_empty()).then(|| (Instant::now(), few(objectors)));
        Ok(())
    }
}
