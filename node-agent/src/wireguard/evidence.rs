//! Whether a link works, from its handshakes and from the routes that the kernel really picks.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
    time::{Duration, Instant},
};

use meshpath_crds::{
    value::{few, few_if_any},
    wireguard::WireGuardReason,
};
use meshpath_telemetry::catalog;

use super::plan::{Peer, Plan};
use crate::{
    engine::Finding,
    kernel::wireguard::{Device, Key},
};

/// Both ends must have been told, and a handshake is retried every five seconds.
const GRACE: Duration = Duration::from_secs(12);
/// Two handshake initiations. One alone may be about to complete.
const REJECTED_BYTES: u64 = 2 * 148;
const REJECTED_FOR: Duration = Duration::from_secs(30);
/// Only looked up in the routing table. Nothing is sent to them.
const PUBLIC: [Ipv4Addr; 2] = [Ipv4Addr::new(1, 1, 1, 1), Ipv4Addr::new(198, 51, 100, 1)];

/// What is remembered of one link's peers between passes.
#[derive(Debug, Default)]
pub struct Handshakes {
    pub changed: BTreeMap<Key, Instant>,
    /// For each peer without a session: its received bytes when last judged, and when it was last seen to try.
    stale: BTreeMap<Key, (u64, Option<Instant>)>,
}

impl Handshakes {
    /// `through_tunnel` tells whether the kernel routes an address into this link.
    pub fn judge(
        &mut self,
        plan: &Plan,
        device: &Device,
        through_tunnel: impl Fn(IpAddr) -> bool,
        now: Instant,
    ) -> Finding {
        self.changed.retain(|_, at| now.duration_since(*at) < GRACE);
        self.stale.retain(|key, _| device.peers.get(key).is_some_and(|peer| !peer.has_session()));
        let active = || plan.peers.iter().filter(|peer| peer.should_be_active);
        let verdicts: Vec<_> = active().map(|peer| (self.verdict(peer, device, now), peer.member.name())).collect();
        let named = |wanted| few_if_any(verdicts.iter().filter(|(found, _)| *found == wanted).map(|(_, name)| name));

        let (name, routes) = (plan.name(), plan.routes());
        let astray = routes.iter().find(|net| !net.hosts().take(1).all(&through_tunnel));
        let public = PUBLIC.map(IpAddr::V4).into_iter().find(|address| !routes.iter().any(|net| net.contains(address)));
        let (reason, message) = if let Some(net) = astray {
            (WireGuardReason::NotRouted, format!("Another route or rule keeps {net} out of {name}. Remove it."))
        } else if public.is_some_and(&through_tunnel) {
            (WireGuardReason::NotRouted, format!("A route or rule sends public addresses into {name}. Remove it."))
        } else if let Some(peers) = named(WireGuardReason::HandshakeRejected) {
            let evidence = format!("On {name}, handshakes from {peers} arrive and never complete.");
            (WireGuardReason::HandshakeRejected, format!("{evidence} Compare the preshared keys."))
        } else if let Some(peers) = named(WireGuardReason::NoHandshake) {
            let evidence = format!("On {name}, there is no recent handshake with {peers}.");
            (
                WireGuardReason::NoHandshake,
                format!("{evidence} Check that it is up, has this node's key, and can be reached."),
            )
        } else if let Some(peers) = named(WireGuardReason::Connecting) {
            (WireGuardReason::Connecting, format!("On {name}, waiting for the key or the first handshake of {peers}."))
        } else if let Some(peers) = named(WireGuardReason::Connected) {
            let carried = format!("It carries {}, and no public traffic.", few(&routes));
            (WireGuardReason::Connected, format!("{name} has a recent handshake with {peers}. {carried}"))
        } else {
            (
                WireGuardReason::NoActivePeer,
                format!("No peer on {name} is expected to be active. Give one an endpoint."),
            )
        };

        let mut finding = Finding::new(reason, message);
        for (peer, live) in
            plan.peers.iter().filter_map(|peer| Some((peer.member.name(), device.peers.get(&peer.key?)?)))
        {
            finding
                .samples
                .extend(live.handshake_age.map(|age| catalog::HANDSHAKE_AGE.count(&[name, peer], age.as_secs())));
            let bytes = [("sent", live.sent), ("received", live.received)];
            finding
                .samples
                .extend(bytes.map(|(direction, n)| catalog::WIREGUARD_BYTES.count(&[name, peer, direction], n)));
        }
        finding
    }

    /// The side that answers a handshake counts its bytes before the preshared key comes into play.
    fn verdict(&mut self, peer: &Peer, device: &Device, now: Instant) -> WireGuardReason {
        let Some((key, live)) = peer.key.and_then(|key| Some((key, device.peers.get(&key)?))) else {
            return WireGuardReason::Connecting;
        };
        if live.has_session() {
            return WireGuardReason::Connected;
        }
        let (counted, tried) = self.stale.entry(key).or_insert((live.handshake_age.map_or(0, |_| live.received), None));
        if live.received >= *counted + REJECTED_BYTES {
            (*counted, *tried) = (live.received, Some(now));
        }
        match tried {
            _ if self.changed.contains_key(&key) => WireGuardReason::Connecting,
            Some(at) if now.duration_since(*at) < REJECTED_FOR => WireGuardReason::HandshakeRejected,
            _ => WireGuardReason::NoHandshake,
        }
    }
}
