//! Kernel WireGuard devices.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::SocketAddr,
};

use ipnet::IpNet;
use netlink_bindings::wireguard::Request;

use super::netlink::query;

pub type Key = [u8; 32];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Device {
    pub port: u16,
    pub mark: u32,
    pub peers: BTreeMap<Key, Peer>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Peer {
    pub endpoint: Option<SocketAddr>,
    pub allowed: BTreeSet<IpNet>,
}

pub fn read(link: u32) -> io::Result<Device> {
    let mut request = Request::new().op_get_device_dump();
    request.encode().push_ifindex(link);
    let mut device = Device::default();
    // A large device comes in several messages, and one peer can span two.
    query(&request, |page| {
        device.port = page.get_listen_port().unwrap_or(device.port);
        device.mark = page.get_fwmark().unwrap_or(device.mark);
        for attrs in page.get_peers().ok()? {
            let peer = device.peers.entry(attrs.get_public_key().ok()?.try_into().ok()?).or_default();
            peer.endpoint = attrs.get_endpoint().ok().or(peer.endpoint);
            let allowed = attrs.get_allowedips().into_iter().flatten();
            peer.allowed
                .extend(allowed.filter_map(|net| IpNet::new(net.get_ipaddr().ok()?, net.get_cidr_mask().ok()?).ok()));
        }
        Some(())
    })?;
    Ok(device)
}
