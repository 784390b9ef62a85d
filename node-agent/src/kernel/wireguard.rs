//! Kernel WireGuard devices.

use std::{collections::BTreeMap, io, net::SocketAddr};

use netlink_bindings::wireguard::Request;

use super::netlink::query;

pub type Key = [u8; 32];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Device {
    pub port: u16,
    pub peers: BTreeMap<Key, Peer>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Peer {
    pub endpoint: Option<SocketAddr>,
}

pub fn read(link: u32) -> io::Result<Device> {
    let mut request = Request::new().op_get_device_dump();
    request.encode().push_ifindex(link);
    let mut device = Device::default();
    // A large device comes in several messages, and one peer can span two.
    query(&request, |page| {
        device.port = page.get_listen_port().unwrap_or(device.port);
        for attrs in page.get_peers().ok()? {
            let peer = device.peers.entry(attrs.get_public_key().ok()?.try_into().ok()?).or_default();
            peer.endpoint = attrs.get_endpoint().ok().or(peer.endpoint);
        }
        Some(())
    })?;
    Ok(device)
}
