//! Table `inet meshpath_wireguard`. For each link and address family:
//!
//! ```text
//! input:       udp dport PORT ip saddr != @endpoints drop                          (with restrictPort)
//! forward:     iifname wg0 ct status ! seen-reply,dnat ip daddr != @routes drop
//! forward:     iifname LAN oifname != wg0 drop                                     (where we turned forwarding on)
//! postrouting: iifname wg0 ip daddr @routes masquerade
//! ```

use std::{collections::BTreeSet, ffi::CStr, io};

use ipnet::IpNet;

use netlink_bindings::nftables::CtKeys;

use super::plan::Plan;
use crate::kernel::nftables::{
    self, Chain, Counters, Expr, Table,
    rules::{self, End, FAMILIES},
};

const TABLE: &CStr = c"meshpath_wireguard";
const PRIORITY: i32 = -10;
/// Just ahead of the usual source NAT.
const NAT_PRIORITY: i32 = 99;
/// Replies to this node's pods, and connections to its NodePorts, are forwarded too.
const SEEN_REPLY_OR_DNAT: u32 = 2 | 32;

/// `opened` are the links that forward only because of us.
fn table(plans: &[&Plan], opened: &BTreeSet<String>) -> Table {
    let (mut table, mut input, mut forward, mut nat) = (Table::default(), Vec::new(), Vec::new(), Vec::new());
    for (plan, family) in plans.iter().flat_map(|plan| FAMILIES.iter().map(move |family| (plan, family))) {
        let mut set = |stem: &str, nets: Vec<IpNet>| {
            let name = family.set_name(&format!("{}_{stem}", plan.name()));
            table.sets.insert(name.clone(), family.set(&nets));
            name
        };
        if plan.link.restrict_port {
            let endpoints =
                set("endpoints", plan.peers.iter().filter_map(|peer| Some(peer.endpoint?.ip().into())).collect());
            let port = vec![Expr::Equals(plan.link.port().to_be_bytes().into())];
            let stranger = vec![family.address(End::Source), Expr::NotInSet(endpoints), Expr::Drop];
            input.push([rules::udp_port(End::Destination), port, family.test(), stranger].concat());
        }
        let routes = set("routes", plan.own.routes().collect());
        let from_tunnel = [rules::link(End::Source, Expr::Equals, plan.name()), family.test()].concat();
        let unasked = vec![
            Expr::LoadConnection(CtKeys::Status as u32),
            Expr::Mask(SEEN_REPLY_OR_DNAT.to_ne_bytes().into()),
            Expr::Equals(vec![0; 4]),
        ];
        let to = family.address(End::Destination);
        forward.push(
            [from_tunnel.clone(), unasked, vec![to.clone(), Expr::NotInSet(routes.clone()), Expr::Drop]].concat(),
        );
        if plan.own.routes().any(|net| family.has(&net)) {
            nat.push([from_tunnel, vec![to, Expr::InSet(routes), Expr::Masquerade]].concat());
        }
    }
    for link in opened.iter().filter(|link| plans.iter().all(|plan| plan.name() != *link)) {
        let elsewhere =
            plans.iter().flat_map(|plan| rules::link(End::Destination, Expr::Differs, plan.name())).collect();
        forward.push(
            [rules::link(End::Source, Expr::Equals, link), FAMILIES[0].test(), elsewhere, vec![Expr::Drop]].concat(),
        );
    }
    let chains = [
        (c"input", Chain::filter(Chain::INPUT, PRIORITY, input)),
        (c"forward", Chain::filter(Chain::FORWARD, PRIORITY, forward)),
        (c"postrouting", Chain::source_nat(NAT_PRIORITY, nat)),
    ];
    table.chains = chains
        .into_iter()
        .filter(|(_, chain)| !chain.rules.is_empty())
        .map(|(name, chain)| (name.into(), chain))
        .collect();
    table
}

/// With no plans, the table goes.
pub fn converge(plans: &[&Plan], opened: &BTreeSet<String>) -> io::Result<()> {
    if plans.is_empty() {
        return nftables::read(TABLE)?.map_or(Ok(()), |_| nftables::delete(TABLE));
    }
    let wanted = table(plans, opened);
    if nftables::holds(TABLE, &wanted)? { Ok(()) } else { nftables::replace(TABLE, &wanted, &Counters::new()) }
}
