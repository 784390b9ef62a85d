//! Brings one interface to its plan, by changing only what differs.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use ipnet::IpNet;

use super::plan::Plan;
use crate::kernel::{
    links,
    network::{MAIN_TABLE, Network},
    routes,
    wireguard::{self, Device, Key, PeerChange, Secret},
};

#[derive(Debug, PartialEq)]
pub enum Step {
    Device(Secret, u16),
    Peer(Key, PeerChange),
    Up,
    DeleteAddress(IpNet),
    AddAddress(IpNet),
    DeleteRoute(IpNet),
    AddRoute(IpNet),
}

/// `moved` tells whether the policy has changed a peer's endpoint. Otherwise a peer may roam while its session lives.
pub fn peer_steps(plan: &Plan, device: &Device, preshared_key: Secret, moved: impl Fn(&Key) -> bool) -> Vec<Step> {
    let wanted: BTreeMap<_, _> = plan.peers.iter().filter_map(|peer| Some((peer.key?, peer))).collect();
    let gone = device.peers.keys().filter(|key| !wanted.contains_key(*key));
    let mut steps: Vec<_> =
        gone.map(|&key| Step::Peer(key, PeerChange { remove: true, ..PeerChange::default() })).collect();
    for (key, peer) in wanted {
        let now = device.peers.get(&key).cloned().unwrap_or_default();
        let allowed: BTreeSet<_> = peer.member.ranges().collect();
        let replace_allowed = !now.allowed.is_subset(&allowed);
        let keepalive = plan.own.persistent_keepalive.map_or(0, |seconds| seconds.get());
        let change = PeerChange {
            remove: false,
            endpoint: peer.endpoint.filter(|_| peer.endpoint != now.endpoint && (moved(&key) || !now.has_session())),
            preshared_key: (preshared_key != now.preshared_key).then_some(preshared_key),
            keepalive: (keepalive != now.keepalive).then_some(keepalive),
            replace_allowed,
            allow: if replace_allowed { allowed } else { &allowed - &now.allowed },
        };
        steps.extend((change != PeerChange::default()).then_some(Step::Peer(key, change)));
    }
    steps
}

pub fn link_steps(plan: &Plan, index: u32, network: &Network) -> Vec<Step> {
    let addresses: BTreeSet<_> = network.addresses_on(index).collect();
    let wanted = BTreeSet::from([plan.own.address.0]);
    let mut steps: Vec<_> = (&addresses - &wanted).into_iter().map(Step::DeleteAddress).collect();
    steps.extend((&wanted - &addresses).into_iter().map(Step::AddAddress));
    steps.extend(network.links.get(&index).filter(|link| !link.up).map(|_| Step::Up));
    if !steps.is_empty() {
        // These add and remove routes by themselves, so the routes are looked at afterwards.
        return steps;
    }
    let routes = network.routes.iter().filter(|route| route.link == Some(index) && route.table == MAIN_TABLE);
    let (routes, wanted) = (routes.map(|route| route.to).collect::<BTreeSet<_>>(), plan.routes());
    (&wanted - &routes)
        .into_iter()
        .map(Step::AddRoute)
        .chain((&routes - &wanted).into_iter().map(Step::DeleteRoute))
        .collect()
}

pub fn take(step: &Step, link: u32) -> io::Result<()> {
    match *step {
        Step::Device(ref key, port) => wireguard::set_device(link, key, port),
        Step::Peer(ref key, ref change) => wireguard::set_peer(link, key, change),
        Step::Up => links::bring_up(link),
        Step::DeleteAddress(net) => links::delete_address(link, net),
        Step::AddAddress(net) => links::add_address(link, net),
        Step::DeleteRoute(to) => routes::delete(to, link),
        Step::AddRoute(to) => routes::add(to, link),
    }
}
