//! Kernel WireGuard devices.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, io,
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use ipnet::IpNet;
use netlink_bindings::wireguard::{Request, WgpeerFlags};

use super::netlink::{command, family, query};

pub type Key = [u8; 32];

/// A private or preshared key, which nothing can print. All zeros means none.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Secret(pub Key);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

#[derive(Debug, Clone, Default)]
pub struct Device {
    pub private_key: Secret,
    pub public_key: Key,
    pub port: u16,
    pub mark: u32,
    pub peers: BTreeMap<Key, Peer>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Peer {
    pub endpoint: Option<SocketAddr>,
    pub allowed: BTreeSet<IpNet>,
    pub preshared_key: Secret,
    pub keepalive: u16,
    pub handshake_age: Option<Duration>,
    pub received: u64,
    pub sent: u64,
}

impl Peer {
    /// WireGuard refuses a session that is older than three minutes.
    pub fn has_session(&self) -> bool {
        self.handshake_age.is_some_and(|age| age < Duration::from_mins(3))
    }
}

/// What to change on one peer. A field that is left out stays as it is, and so does the peer's session.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PeerChange {
    pub remove: bool,
    pub endpoint: Option<SocketAddr>,
    pub preshared_key: Option<Secret>,
    pub keepalive: Option<u16>,
    /// Whether `allow` is the whole list, and not an addition to it.
    pub replace_allowed: bool,
    pub allow: BTreeSet<IpNet>,
}

pub fn read(link: u32) -> io::Result<Device> {
    let mut request = Request::new().op_get_device_dump();
    request.encode().push_ifindex(link);
    let mut device = Device::default();
    let key = |bytes: Result<&[u8], _>| bytes.ok().and_then(|bytes| Key::try_from(bytes).ok()).unwrap_or_default();
    // A large device comes in several messages, and one peer can span two. Only the first of each has its settings.
    query(&request, |page| {
        if let Ok(port) = page.get_listen_port() {
            (device.port, device.mark) = (port, page.get_fwmark().unwrap_or_default());
            (device.private_key, device.public_key) = (Secret(key(page.get_private_key())), key(page.get_public_key()));
        }
        for attrs in page.get_peers().ok()? {
            let handshake = attrs.get_last_handshake_time().ok().filter(|time| time.sec > 0);
            let peer = device.peers.entry(key(attrs.get_public_key())).or_insert_with(|| Peer {
                endpoint: attrs.get_endpoint().ok(),
                allowed: BTreeSet::new(),
                preshared_key: Secret(key(attrs.get_preshared_key())),
                keepalive: attrs.get_persistent_keepalive_interval().unwrap_or_default(),
                handshake_age: handshake
                    .map(|t| (SystemTime::UNIX_EPOCH + Duration::from_secs(t.sec)).elapsed().unwrap_or_default()),
                received: attrs.get_rx_bytes().unwrap_or_default(),
                sent: attrs.get_tx_bytes().unwrap_or_default(),
            });
            let allowed = attrs.get_allowedips().into_iter().flatten();
            peer.allowed
                .extend(allowed.filter_map(|net| IpNet::new(net.get_ipaddr().ok()?, net.get_cidr_mask().ok()?).ok()));
        }
        Some(())
    })?;
    Ok(device)
}

/// The kernel ignores a key or a port that it has already.
pub fn set_device(link: u32, private_key: &Secret, port: u16) -> io::Result<()> {
    let mut request = Request::new().op_set_device_do();
    request.encode().push_ifindex(link).push_private_key(&private_key.0).push_listen_port(port);
    command(&request)
}

pub fn set_peer(link: u32, key: &Key, change: &PeerChange) -> io::Result<()> {
    let flags = [(change.remove, WgpeerFlags::RemoveMe), (change.replace_allowed, WgpeerFlags::ReplaceAllowedips)];
    let flags = flags.into_iter().filter(|(set, _)| *set).map(|(_, flag)| flag as u32).sum();
    let mut request = Request::new().op_set_device_do();
    let mut peer =
        request.encode().push_ifindex(link).array_peers().entry_nested().push_public_key(key).push_flags(flags);
    if let Some(endpoint) = change.endpoint {
        peer = peer.push_endpoint(endpoint);
    }
    if let Some(Secret(key)) = &change.preshared_key {
        peer = peer.push_preshared_key(key);
    }
    if let Some(seconds) = change.keepalive {
        peer = peer.push_persistent_keepalive_interval(seconds);
    }
    let mut allowed = peer.array_allowedips();
    for net in &change.allow {
        let entry = allowed.entry_nested().push_family(family(net.addr()).into());
        allowed = entry.push_ipaddr(net.addr()).push_cidr_mask(net.prefix_len()).end_nested();
    }
    drop(allowed);
    command(&request)
}
