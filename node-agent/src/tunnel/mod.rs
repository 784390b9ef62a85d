//! `tunnel`: the MTU of the VPN's interface, and the offloads of those that carry it.

mod mtu;
mod offloads;
mod underlay;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use meshpath_crds::{
    Mode, NodeSpec, Section,
    tunnel::{Tunnel as Settings, TunnelReason},
};

use self::underlay::Underlay;
use crate::{
    engine::{Change, Enforcer, Finding},
    error::{Context, Error},
    host::Host,
    kernel::routes,
    vpn::peers::{self, Peer},
};

#[derive(Default)]
pub struct Tunnel {
    /// Each peer's last direct path and its mark, so that the MTU does not rise whenever a peer goes idle.
    endpoints: BTreeMap<String, (IpAddr, u32)>,
    pings: mtu::PingCheck,
}

impl Enforcer for Tunnel {
    const SECTION: Section = Section::Tunnel;
    // A change of features is announced as a change of the link.
    const WAKES_ON: &'static [Change] = &[Change::Network];
    const PERIOD: Duration = Duration::from_secs(20);
    type Settings = Settings;

    fn pass(&mut self, settings: &Settings, mode: Mode, _: &NodeSpec, host: &Host) -> Result<Finding, Error> {
        let (network, name) = (host.network()?, &settings.interface);
        // tailscaled sets its own MTU before it brings the link up, and that is the value to restore.
        let Some((index, link)) = network.link(name).filter(|(_, link)| link.up) else {
            return Ok(Finding::new(TunnelReason::NoInterface, format!("{name} is absent or down. Start the VPN.")));
        };
        if !["tun", "wireguard"].contains(&link.kind.as_str()) {
            let message = format!("tunnel.interface was refused: {name} is no VPN's interface.");
            return Err(Error::refused(TunnelReason::NotATunnel, message));
        }
        let peers = peers::on(index, link, host).to(format!("read the peers of {name}"))?;
        let Some(underlay) = Underlay::new(&network, index, &self.hops(&peers)) else {
            return Ok(Finding::new(TunnelReason::NoUnderlay, "There is no route to a peer, and no default route."));
        };

        let wanted = mtu::wanted(settings.mtu, &underlay);
        if mode == Mode::Enforce {
            mtu::enforce(wanted, (index, link), underlay.limit, &peers, &mut self.pings, host)?;
        }
        let now = host.network()?.links.get(&index).map_or(0, |link| link.mtu);
        let size = mtu::judge(name, wanted, now, &underlay, &self.pings)?;
        let carriers = if settings.udp_gro_forwarding { underlay.links } else { BTreeSet::new() };
        if mode == Mode::Enforce {
            offloads::restore_all_but(&carriers, host)?;
        }
        let mut offloads = Vec::new();
        for &carrier in &carriers {
            let name = network.name(carrier);
            let well = Finding::new(TunnelReason::Tuned, format!("UDP GRO forwarding is on for {name}."));
            offloads.push(offloads::converge(carrier, name, mode, host)?.unwrap_or(well));
        }
        Ok(Finding::joined(size, offloads))
    }

    fn revert(&mut self, host: &Host) -> Result<(), Error> {
        mtu::restore_all_but(None, host).and(offloads::restore_all_but(&BTreeSet::new(), host))
    }
}

impl Tunnel {
    fn hops(&mut self, peers: &[Peer]) -> Vec<routes::Hop> {
        if !peers.is_empty() {
            let known =
                |peer: &Peer| peer.path.map(|path| (path.ip(), peer.mark)).or(self.endpoints.get(&peer.key).copied());
            self.endpoints = peers.iter().filter_map(|peer| Some((peer.key.clone(), known(peer)?))).collect();
        }
        self.endpoints.values().filter_map(|&(address, mark)| routes::lookup(address, mark)).collect()
    }
}
