//! Forwarding for a member's routes, on the links that need it and no other.

use std::collections::BTreeSet;

use meshpath_crds::wireguard::WireGuardReason;

use super::{firewall, plan::Plan};
use crate::{
    engine::Finding,
    error::{Context, Error},
    host::Host,
    kernel::{
        nftables::{self, rules::FAMILIES},
        routes,
        sysctl::Sysctl,
    },
};

const FORWARDING: &str = "net/ipv4/conf/";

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
    let read = |name: &str| host.sysctls.read(name).ok().and_then(Sysctl::value);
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

    firewall::converge(plans, &opened).to("keep table inet meshpath_wireguard")?;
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
