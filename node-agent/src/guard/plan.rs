//! Decides what the guard covers.

use std::{collections::BTreeSet, fmt, net::IpAddr};

use ipnet::IpNet;
use meshpath_crds::{
    guard::{Guard as Settings, GuardReason},
    node::Cluster,
    value::{Cidr, Port, few},
};

use super::{Memory, ruleset};
use crate::{
    cni,
    engine::Finding,
    error::Error,
    kernel::{network::Network, nftables::Table},
};

/// A transaction must fit the netlink socket's default send buffer.
const MAX_RANGES: usize = 2000;

#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    pub pods: Vec<IpNet>,
    /// This node's share. A path to a pod here crosses no overlay, so it is left open.
    pub own: Vec<IpNet>,
    pub ports: BTreeSet<u16>,
    /// Why the plan, even in force, cannot be called a guard.
    pub doubt: Option<Finding>,
}

impl Plan {
    pub fn new(
        settings: &Settings,
        found: &Memory,
        listening: bool,
        network: &Network,
        cluster: &Cluster,
    ) -> Result<Self, Error> {
        let underlay = cni::underlay(network, cluster);
        let mut own: Vec<_> = found.ranges.own.iter().copied().collect();
        let (pods, range_doubt) = if let Some(given) = &settings.pod_cidrs {
            let pods: Vec<_> = given.iter().map(Cidr::net).collect();
            if let Some(evidence) = pods.iter().find_map(|net| covers(net, &underlay)) {
                let message = format!("guard.podCIDRs was refused: {evidence} List only the ranges that pods use.");
                return Err(Error::refused(GuardReason::CoversUnderlay, message));
            }
            own.extend(gateways(network, &pods));
            (pods, None)
        } else {
            discovered(&found.ranges, &underlay)
        };
        let (ports, port_doubt) = match &settings.excluded_ports {
            Some(given) => (given.iter().map(Port::get).collect(), None),
            None => (found.ports.clone(), (!listening).then(|| no_ports(&found.ports))),
        };
        Ok(Self {
            pods: IpNet::aggregate(&pods),
            own: IpNet::aggregate(&own),
            ports,
            doubt: range_doubt.or(port_doubt),
        })
    }

    /// Whether an address belongs to a pod, or to the pod network, of another node.
    pub fn is_remote_pod(&self, address: IpAddr) -> bool {
        self.pods.iter().any(|net| net.contains(&address)) && !self.own.iter().any(|net| net.contains(&address))
    }

    /// The table to enforce, if there is anything to put in it.
    pub fn table(&self) -> Option<Table> {
        (!self.pods.is_empty() && !self.ports.is_empty()).then(|| ruleset::table(&self.pods, &self.own, &self.ports))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A longer list changes as nodes come and go, and each change would make every node write its status.
        let ranges =
            if self.pods.len() <= 5 { few(&self.pods) } else { "the ranges in its sets pods4 and pods6".into() };
        write!(f, "UDP port {} off {ranges}", few(&self.ports))
    }
}

fn covers(net: &IpNet, underlay: &[(IpAddr, String)]) -> Option<String> {
    let (address, place) = underlay.iter().find(|(address, _)| net.contains(address))?;
    Some(format!("{net} covers {address}, {place}, so the guard would cut the VPN's underlay path."))
}

fn discovered(ranges: &cni::PodRanges, underlay: &[(IpAddr, String)]) -> (Vec<IpNet>, Option<Finding>) {
    let all = || ranges.own.iter().chain(&ranges.remote);
    let pods = IpNet::aggregate(&all().filter(|net| covers(net, underlay).is_none()).copied().collect());
    let unknown = |why: &str| Finding::new(GuardReason::NoPodRanges, format!("{why} Set guard.podCIDRs."));
    if pods.len() > MAX_RANGES {
        return (Vec::new(), Some(unknown(&format!("This node's routes show over {MAX_RANGES} separate pod ranges."))));
    }
    // Some CNIs copy the node's address onto a link of their own, which is no pod range at all.
    let wide = all().filter(|net| net.prefix_len() < net.max_prefix_len());
    let doubt = if let Some(evidence) = wide.into_iter().find_map(|net| covers(net, underlay)) {
        let message = format!("A discovered range was left out: {evidence} Set guard.podCIDRs.");
        Some(Finding::new(GuardReason::CoversUnderlay, message))
    } else if let Some(own) = ranges.own.iter().find(|own| !ranges.knows_remote_like(own)) {
        Some(unknown(&format!("Pods here use {own}, but no link or route shows where other nodes' pods are.")))
    } else {
        (!ranges.is_complete()).then(|| unknown("No link or route of flannel, Cilium or Calico was found."))
    };
    (pods, doubt)
}

/// This node's share of given ranges, where the CNI is not one that we know.
fn gateways(network: &Network, pods: &[IpNet]) -> Vec<IpNet> {
    let inside = network.addresses.iter().filter(|address| pods.iter().any(|net| net.contains(&address.net.addr())));
    let share = |net: IpNet| {
        // Some CNIs put the whole cluster on one link. Calling all of that ours would guard nothing.
        if pods.iter().any(|all| net.contains(all)) { net.addr().into() } else { net.trunc() }
    };
    inside.map(|address| share(address.net)).collect()
}

fn no_ports(remembered: &BTreeSet<u16>) -> Finding {
    let kept = if remembered.is_empty() { String::new() } else { format!(" Port {} stays guarded.", few(remembered)) };
    let message = format!("No VPN is listening on this node.{kept} Start it, or set guard.excludedPorts.");
    Finding::new(GuardReason::NoPorts, message)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const FLANNEL: [&str; 3] = ["addr eth0 10.77.0.11/24", "addr cni0 10.42.1.1/24", "route 10.42.2.0/24 flannel.1"];

    fn plan(settings: Value, lines: &[&str], ports: &[u16], cluster: &Cluster) -> Result<Plan, Error> {
        let network = Network::sketch(lines);
        let memory = Memory { ranges: cni::discover(&network, cluster), ports: ports.iter().copied().collect() };
        Plan::new(&serde_json::from_value(settings).unwrap(), &memory, !ports.is_empty(), &network, cluster)
    }

    fn doubt(settings: Value, lines: &[&str], ports: &[u16]) -> Option<&'static str> {
        plan(settings, lines, ports, &Cluster::default()).unwrap().doubt.map(|finding| finding.reason.name)
    }

    #[test]
    fn no_range_or_no_port_is_never_a_guard() {
        assert_eq!(doubt(json!({}), &FLANNEL, &[41641]), None);
        assert_eq!(doubt(json!({}), &FLANNEL, &[]), Some("NoPorts"));
        assert_eq!(doubt(json!({}), &FLANNEL[..2], &[41641]), Some("NoPodRanges"));
        assert_eq!(doubt(json!({}), &FLANNEL[..1], &[41641]), Some("NoPodRanges"));
    }

    #[test]
    fn given_lists_replace_discovery() {
        let settings = json!({"podCIDRs": ["10.42.0.0/16"], "excludedPorts": [5]});
        let plan = plan(settings, &FLANNEL, &[41641], &Cluster::default()).unwrap();
        assert_eq!(plan.to_string(), "UDP port 5 off 10.42.0.0/16");
        assert_eq!(few(&plan.own), "10.42.1.0/24");
    }

    #[test]
    fn a_range_over_this_or_another_nodes_address_is_refused() {
        let other = Cluster { underlay: vec!["10.88.0.12".parse().unwrap()], ..Cluster::default() };
        for (range, named) in
            [("10.0.0.0/8", "10.77.0.11, this node's address on eth0"), ("10.88.0.0/16", "10.88.0.12")]
        {
            let Err(Error::Refused(finding)) = plan(json!({"podCIDRs": [range]}), &FLANNEL, &[1], &other) else {
                panic!("{range} was accepted");
            };
            assert!(finding.message.contains(named), "{}", finding.message);
        }
    }

    #[test]
    fn a_discovered_range_over_the_underlay_is_left_out_and_reported() {
        let lines = [&FLANNEL[..], &["route 10.77.0.0/16 flannel.1"]].concat();
        let plan = plan(json!({}), &lines, &[1], &Cluster::default()).unwrap();
        assert_eq!(few(&plan.pods), "10.42.1.0/24, 10.42.2.0/24");
        assert_eq!(plan.doubt.unwrap().reason.name, "CoversUnderlay");
    }

    #[test]
    fn a_link_that_spans_the_cluster_does_not_exempt_it() {
        let plan = plan(json!({"podCIDRs": ["10.32.0.0/12"]}), &["addr weave 10.32.0.1/12"], &[1], &Cluster::default());
        assert_eq!(few(&plan.unwrap().own), "10.32.0.1/32");
    }
}
