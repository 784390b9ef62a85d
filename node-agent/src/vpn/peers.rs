//! The VPN's peers, in one form for tailscaled and for kernel WireGuard.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    thread,
};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::tailscale::Status;
use crate::{
    cni,
    host::Host,
    kernel::{
        icmp,
        network::{Link, Network},
        wireguard,
    },
};

/// The most peers that are pinged at once.
pub const MAX_PINGED: usize = 16;
/// It keeps tailscaled's own packets out of its tunnel.
const TAILSCALE_MARK: u32 = 0x80000;

#[derive(Debug, Clone, Default)]
pub struct Peer {
    /// Tells it from any other. For tailscaled, this is how its log names the peer.
    pub key: String,
    pub name: String,
    /// Its address inside the tunnel.
    pub address: Option<IpAddr>,
    /// The direct path in use.
    pub path: Option<SocketAddr>,
    /// The firewall mark of the packets on that path.
    pub mark: u32,
    pub active: bool,
}

pub fn of_tailscale(status: &Status) -> Vec<Peer> {
    let peer = |(key, peer): (_, &super::tailscale::Peer)| Peer {
        key,
        name: peer.host_name.clone(),
        address: peer.address(),
        path: peer.path(),
        mark: TAILSCALE_MARK,
        active: peer.active,
    };
    status.peers().map(peer).collect()
}

/// A link that a CNI uses for its own overlay is not the VPN.
pub fn wireguard_links(network: &Network) -> impl Iterator<Item = (u32, &Link)> {
    let links = network.links.iter().filter(|(_, link)| link.is_wireguard() && !cni::is_overlay(&link.name));
    links.map(|(&index, link)| (index, link))
}

pub fn of_wireguard(index: u32, link: &Link) -> io::Result<Vec<Peer>> {
    let device = wireguard::read(index)?;
    let peer = |(key, peer): (&wireguard::Key, &wireguard::Peer)| {
        let name = format!("{} peer {:.8}", link.name, BASE64_STANDARD.encode(key));
        let address = peer.allowed.iter().find(|net| net.prefix_len() == net.max_prefix_len()).map(ipnet::IpNet::addr);
        Peer { key: name.clone(), name, address, path: peer.endpoint, mark: device.mark, active: peer.has_session() }
    };
    Ok(device.peers.iter().map(peer).collect())
}

/// The peers behind one interface.
pub fn on(index: u32, link: &Link, host: &Host) -> io::Result<Vec<Peer>> {
    // A daemon that has only just made its interface may not answer yet.
    if link.is_wireguard() {
        of_wireguard(index, link)
    } else {
        Ok(of_tailscale(&host.tailscale.status().unwrap_or_default()))
    }
}

/// Pings each address with a packet of its size, side by side, and tells which answered.
pub fn ping(targets: &[(IpAddr, u32)]) -> io::Result<Vec<bool>> {
    thread::scope(|scope| {
        let pings: Vec<_> =
            targets.iter().map(|&(peer, size)| scope.spawn(move || icmp::answers(peer, size))).collect();
        pings.into_iter().map(|ping| ping.join().unwrap_or(Ok(false))).collect()
    })
}
