//! Table `inet meshpath_wireguard`, and forwarding for a member's routes. For each link and address family:
//!
//! ```text
//! input:       udp dport PORT ip saddr != @endpoints drop                          (with restrictPort)
//! forward:     iifname wg0 ct status ! seen-reply,dnat ip daddr != @routes drop
//! forward:     iifname LAN oifname != wg0 drop                                     (where we turned forwarding on)
//! postrouting: iifname wg0 ip daddr @routes masquerade
//! ```

use std::{collections::BTreeSet, ffi::CStr};

use ipnet::IpNet;
use meshpath_crds::wireguard::WireGuardReason;
use netlink_bindings::nftables::CtKeys;

use super::plan::Plan;
use crate::{
    engine::Finding,
    error::{Context, Error},
    host::Host,
    kernel::{
        nftables::{
            self, Chain, Counters, Expr, Table,
            rules::{self, End, FAMILIES},
        },
        routes,
    },
};

const TABLE: &CStr = c"meshpath_wireguard";
const PRIORITY: i32 = -10;
/// Just ahead of the usual source NAT.
const NAT_PRIORITY: i32 = 99;
/// Replies to this node's pods, and connections to its NodePorts, are forwarded too.
const SEEN_REPLY_OR_DNAT: u32 = 2 | 32;
const FORWARDING: &str = "net/ipv4/conf/";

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

fn switch(link: &str) -> String {
    format!("{FORWARDING}{link}/forwarding")
}

/// The rules come before forwarding is turned on, and go after it is turned off. With no plans, all is undone.
pub fn converge(plans: &[&Plan], host: &Host) -> Result<(), Error> {
    let network = host.network()?;
    let mut needed = BTreeSet::new();
    for (plan, route) in plans.iter().flat_map(|plan| plan.own.routes().map(move |route| (plan, route))) {
        let hops =
            route.hosts().take(2).filter_map(|address| routes::lookup(address, 0)).filter(|_| route.addr().is_ipv4());
        let links = hops.flat_map(|hop| [network.name(hop.link), plan.name()]);
        needed.extend(links.filter(|link| *link != "lo" && network.link(link).is_some()).map(str::to_owned));
    }
    let read = |name: &str| host.sysctls.read(name).ok().and_then(crate::kernel::sysctl::Sysctl::value);
    // Once someone has turned forwarding on for the whole host, it is no longer ours to limit or to undo.
    let all_forward = read("net.ipv4.ip_forward") == Some(1);
    let recorded = host.store.read(|state| state.recorded(FORWARDING));
    let mut opened: BTreeSet<_> =
        recorded.iter().filter_map(|name| name.strip_suffix("/forwarding")).map(str::to_owned).collect();
    for link in opened.extract_if(.., |link| all_forward || !needed.contains(link)) {
        if !all_forward && read(&switch(&link)) == Some(1) {
            host.sysctls.write(&switch(&link), 0).to(format!("turn off forwarding on {link}"))?;
        }
        host.store.update(|state| state.forget(&switch(&link)))?;
    }
    needed.retain(|link| read(&switch(link)) == Some(0));
    opened.extend(needed.clone());

    let action = "keep table inet meshpath_wireguard";
    if plans.is_empty() {
        return nftables::read(TABLE).and_then(|found| found.map_or(Ok(()), |_| nftables::delete(TABLE))).to(action);
    }
    let wanted = table(plans, &opened);
    if !nftables::holds(TABLE, &wanted).to(action)? {
        nftables::replace(TABLE, &wanted, &Counters::new()).to(action)?;
    }
    for link in needed {
        host.store.update(|state| state.record(&switch(&link), 0, 1))?;
        host.sysctls.write(&switch(&link), 1).to(format!("turn on forwarding on {link}"))?;
    }
    Ok(())
}

/// What else on this host would keep a member's routes from working.
pub fn blocker(plan: &Plan, host: &Host) -> Result<Option<Finding>, Error> {
    let name = plan.name();
    for family in FAMILIES.iter().filter(|family| plan.own.routes().any(|net| family.has(&net))) {
        let off = family.digit == 6
            && host.sysctls.read("net.ipv6.conf.all.forwarding").to("read IPv6 forwarding")?.value() == Some(0);
        let message = match nftables::forward_blocker(name, family.number).to("read the other firewalls")? {
            // It cannot be turned on for one link, and turning it on stops the host from taking router advertisements.
            _ if off => {
                "IPv6 forwarding is off. To turn it on, run: sysctl -w net.ipv6.conf.all.forwarding=1".to_owned()
            }
            Some((table, chain)) if chain == "FORWARD" => {
                let tool = if family.digit == 6 { "ip6tables" } else { "iptables" };
                let command = format!("{tool} -I FORWARD -i {name} -j ACCEPT; {tool} -I FORWARD -o {name} -j ACCEPT");
                format!(
                    "The FORWARD policy of table {table} drops what {name} forwards. To let it pass, run: {command}"
                )
            }
            Some((table, chain)) => {
                format!("Chain {chain} of table {table} drops what {name} forwards. Accept {name} there.")
            }
            None => continue,
        };
        return Ok(Some(Finding::new(WireGuardReason::ForwardBlocked, message)));
    }
    Ok(None)
}
