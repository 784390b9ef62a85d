//! Sets the tunnel's MTU, and checks with full-size packets that the peers can take it.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use meshpath_crds::{
    tunnel::{MIN_MTU, Mtu, TunnelReason},
    value::few_if_any,
};

use super::underlay::Underlay;
use crate::{
    engine::Finding,
    error::{Context, Error},
    host::Host,
    kernel::{links, network::Link},
    vpn::peers::{self, MAX_PINGED, Peer},
};

const RECORD: &str = "mtu.";
const RETRY: Duration = Duration::from_mins(10);
const SMALL: u32 = 84;

pub fn wanted(setting: Option<Mtu>, underlay: &Underlay) -> Option<u32> {
    setting.map(|mtu| if let Mtu::Fixed(mtu) = mtu { mtu } else { underlay.auto })
}

pub fn enforce(
    wanted: Option<u32>,
    (index, link): (u32, &Link),
    limit: u32,
    peers: &[Peer],
    pings: &mut PingCheck,
    host: &Host,
) -> Result<(), Error> {
    let keeps = match wanted {
        None => false,
        // It is refused. But the underlay can also shrink below a value that was safe when we set it.
        Some(mtu) if mtu > limit => link.mtu <= limit,
        Some(mtu) if pings.has_failed(mtu) => false,
        Some(mtu) => {
            if link.mtu != mtu {
                host.store.update(|state| state.record(&format!("{RECORD}{index}"), link.mtu.into(), mtu.into()))?;
                write(index, mtu, host)?;
            }
            pings.run(peers)?;
            !pings.has_failed(mtu)
        }
    };
    restore_all_but(keeps.then_some(index), host)
}

pub fn judge(
    name: &str,
    wanted: Option<u32>,
    now: u32,
    underlay: &Underlay,
    pings: &PingCheck,
) -> Result<Finding, Error> {
    let Underlay { narrowest, limit, .. } = underlay;
    let harm = format!(
        "{narrowest}, so it fragments, and bulk TCP stops while pings pass. The largest safe value is {limit}."
    );
    let has = format!("{name} has MTU {now}");
    Ok(match (wanted, &pings.failed) {
        (Some(mtu), _) if mtu > *limit => {
            return Err(Error::refused(TunnelReason::WouldFragment, format!("tunnel.mtu {mtu} was refused: {harm}")));
        }
        (Some(mtu), Some((_, objectors))) if mtu == pings.mtu => {
            let evidence = format!("{objectors} answered small packets and not those of {mtu} bytes");
            Finding::new(
                TunnelReason::PeerCannotTakeMTU,
                format!("{evidence}, so {name} keeps its own MTU. Set a lower tunnel.mtu."),
            )
        }
        _ if now > *limit => {
            Finding::new(TunnelReason::UnsafeMTU, format!("{has}, but {harm} Enforce tunnel.mtu: Auto."))
        }
        (Some(mtu), _) if mtu != now => {
            Finding::new(TunnelReason::NotTuned, format!("{has}. Enforce mode sets {mtu}."))
        }
        _ => Finding {
            figures: few_if_any(&pings.passed)
                .map(|peers| format!("Full-size packets reached {peers}."))
                .unwrap_or_default(),
            ..Finding::new(TunnelReason::Tuned, format!("{has}, and {narrowest}."))
        },
    })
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
pub struct PingCheck {
    mtu: u32,
    /// Each path is tried once, since a ping keeps an idle peer awake.
    tried: BTreeSet<(IpAddr, SocketAddr)>,
    passed: BTreeSet<String>,
    failed: Option<(Instant, String)>,
}

impl PingCheck {
    /// Whether a peer recently could not take this MTU.
    fn has_failed(&mut self, mtu: u32) -> bool {
        if self.mtu != mtu || self.failed.as_ref().is_some_and(|(at, _)| at.elapsed() > RETRY) {
            *self = Self { mtu, ..Self::default() };
        }
        self.failed.is_some()
    }

    /// Tries the paths that are new. The tunnel must have the MTU already.
    fn run(&mut self, peers: &[Peer]) -> Result<(), Error> {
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
        self.failed = few_if_any(objectors).map(|names| (Instant::now(), names));
        Ok(())
    }
}
