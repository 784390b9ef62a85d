//! Reads the pod network off a host's links and routes.
//!
//! | CNI | This node's pods | Other nodes' pods |
//! |---|---|---|
//! | flannel | the subnet of `cni0` | routes through `flannel*` |
//! | Cilium | the route through `cilium_host` that holds its address | its other routes |
//! | Calico | its blackhole routes, and those to `cali*` | routes through its tunnels, or to blocks of the same size |

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use meshpath_crds::node::Cluster;
use serde::{Deserialize, Serialize};

use crate::kernel::network::{Address, MAIN_TABLE, Network, Route};

const OVERLAYS: &[&str] =
    &["flannel", "cilium_", "tunl0", "vxlan.calico", "vxlan-v6.calico", "wireguard.cali", "wg-v6.cali"];
const POD_BRIDGES: &[&str] = &["cni0", "cbr0", "kube-bridge"];
/// Links that are neither underlay nor read for ranges: other CNIs' gateways, Service addresses and the VPN.
const OTHER_VIRTUAL: &[&str] = &["antrea-", "ovn", "weave", "kube-ipvs", "nodelocaldns", "tailscale"];
/// The route protocols of BIRD and of Felix.
const CALICO_PROTOCOLS: [u8; 2] = [12, 80];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PodRanges {
    pub own: BTreeSet<IpNet>,
    /// The other nodes' ranges, or a range that holds the whole cluster's.
    pub remote: BTreeSet<IpNet>,
}

impl PodRanges {
    pub fn knows_remote_like(&self, net: &IpNet) -> bool {
        self.remote.iter().any(|remote| same_family(remote, net))
    }

    /// Whether other nodes' ranges are known, for every address family that pods here use.
    pub fn is_complete(&self) -> bool {
        !self.remote.is_empty() && self.own.iter().all(|own| self.knows_remote_like(own))
    }
}

pub fn same_family(a: &IpNet, b: &IpNet) -> bool {
    a.addr().is_ipv4() == b.addr().is_ipv4()
}

pub fn is_overlay(link: &str) -> bool {
    OVERLAYS.iter().any(|prefix| link.starts_with(prefix))
}

pub fn is_pod_link(link: &str) -> bool {
    is_overlay(link) || POD_BRIDGES.contains(&link)
}

pub fn discover(network: &Network, cluster: &Cluster) -> PodRanges {
    let mut own = BTreeSet::new();
    for address in &network.addresses {
        match network.name(address.link) {
            link if POD_BRIDGES.contains(&link) => own.insert(address.net.trunc()),
            link if is_overlay(link) => own.insert(address.net.addr().into()),
            _ => false,
        };
    }

    let routes = || network.routes.iter().filter(|route| route.table == MAIN_TABLE && route.to.prefix_len() >= 8);
    let by_calico = |route: &&Route| CALICO_PROTOCOLS.contains(&route.protocol);
    let calico = network.links.values().any(|link| link.name.contains("cali") || link.name == "tunl0");
    let blocks: Vec<_> = routes().filter(by_calico).filter(|r| calico && r.blackhole).map(|r| r.to).collect();
    let block_sized = |to: &IpNet| blocks.iter().any(|b| same_family(b, to) && b.prefix_len() == to.prefix_len());

    let mut remote = BTreeSet::new();
    for route in routes() {
        let link = network.name(route.link);
        let holds_own = || own.iter().any(|own| route.to.contains(own));
        if blocks.contains(&route.to) || link.starts_with("cali") || (link == "cilium_host" && holds_own()) {
            own.insert(route.to);
        } else if is_overlay(link) || (by_calico(&route) && block_sized(&route.to)) {
            remote.insert(route.to);
        }
    }

    // Calico and Cilium often ignore the ranges on Node objects, so those count only once pods here are seen in them.
    for assigned in &cluster.node_pod_cidrs {
        let used = network.addresses.iter().any(|a| assigned.contains(&a.net) && !carries_default(network, a.link));
        if used || own.iter().any(|own| assigned.contains(own)) {
            own.insert(*assigned);
            remote.retain(|net| !assigned.contains(net));
            remote.extend(cluster.pod_cidrs.iter().filter(|all| all.contains(assigned)));
        }
    }
    // A kernel route to an address of our own is not another node.
    remote.retain(|net| !own.contains(net) || cluster.pod_cidrs.contains(net));
    PodRanges { own: IpNet::aggregate(&own.into_iter().collect()).into_iter().collect(), remote }
}

fn carries_default(network: &Network, link: u32) -> bool {
    network.default_routes().any(|route| route.link == Some(link))
}

/// Whether peers may reach the node at this address. An unknown link counts, so that a doubt refuses a range.
pub fn is_underlay(network: &Network, cluster: &Cluster, address: &Address) -> bool {
    let Some(link) = network.links.get(&address.link) else { return false };
    let is_virtual = is_pod_link(&link.name) || OTHER_VIRTUAL.iter().any(|prefix| link.name.starts_with(prefix));
    // CNIs without a bridge put the pods' gateway on each veth, as a lone address.
    let is_gateway = (link.kind == "veth" && address.net.prefix_len() == address.net.max_prefix_len())
        || cluster.node_pod_cidrs.iter().any(|assigned| assigned.contains(&address.net));
    !is_virtual && (!is_gateway || carries_default(network, address.link))
}

/// The addresses that no pod range may cover, each with where it was seen.
pub fn underlay(network: &Network, cluster: &Cluster) -> Vec<(IpAddr, String)> {
    let local = network.addresses.iter().filter(|address| is_underlay(network, cluster, address));
    let local =
        local.map(|address| (address.net.addr(), format!("this node's address on {}", network.name(address.link))));
    local.chain(cluster.underlay.iter().map(|&address| (address, "a node's own address".to_owned()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const UPLINK: [&str; 2] = ["addr eth0 192.168.1.11/24", "route 0.0.0.0/0 eth0"];

    fn found(lines: &[&str], cluster: &Cluster) -> (String, String, bool) {
        let ranges = discover(&Network::sketch(&[&UPLINK, lines].concat()), cluster);
        let shown = |nets: &BTreeSet<IpNet>| meshpath_crds::value::few(nets);
        (shown(&ranges.own), shown(&ranges.remote), ranges.is_complete())
    }

    fn assigned(own: &str, all: &str) -> Cluster {
        Cluster {
            node_pod_cidrs: vec![own.parse().unwrap()],
            pod_cidrs: vec![all.parse().unwrap()],
            ..Cluster::default()
        }
    }

    #[test]
    fn flannel_is_read_from_its_bridge_and_overlay() {
        let lines = ["addr cni0 10.42.1.1/24", "addr flannel.1 10.42.1.0/32", "route 10.42.2.0/24 flannel.1"];
        assert_eq!(found(&lines, &Cluster::default()), ("10.42.1.0/24".into(), "10.42.2.0/24".into(), true));
    }

    #[test]
    fn cilium_is_read_from_its_routes_whatever_the_node_object_says() {
        let lines = ["addr cilium_host 10.0.1.7/32", "route 10.0.1.0/24 cilium_host", "route 10.0.2.0/24 cilium_host"];
        let unused = assigned("10.244.1.0/24", "10.244.0.0/22");
        assert_eq!(found(&lines, &unused), ("10.0.1.0/24".into(), "10.0.2.0/24".into(), true));
    }

    #[test]
    fn calico_is_read_from_its_blocks_and_other_bgp_routes_are_left_out() {
        let lines = [
            "route 172.16.5.0/26 blackhole 12",
            "route 172.16.5.9/32 cali12ab",
            "route 172.16.7.64/26 tunl0 12",
            "route 172.16.9.0/26 eth0 12",
            "route 10.9.0.0/16 eth0 12",
        ];
        let expected = ("172.16.5.0/26".into(), "172.16.7.64/26, 172.16.9.0/26".into(), true);
        assert_eq!(found(&lines, &Cluster::default()), expected);
    }

    #[test]
    fn a_bgp_router_without_calico_has_no_pod_ranges() {
        let lines = ["route 10.1.0.0/24 blackhole 12", "route 10.2.0.0/24 eth0 12"];
        assert_eq!(found(&lines, &Cluster::default()), (String::new(), String::new(), false));
    }

    #[test]
    fn plain_routes_need_the_ranges_of_the_node_objects() {
        let host_gw = ["addr cni0 10.42.1.1/24", "route 10.42.2.0/24 eth0"];
        assert!(!found(&host_gw, &Cluster::default()).2);
        assert_eq!(found(&host_gw, &assigned("10.42.1.0/24", "10.42.0.0/22")).1, "10.42.0.0/22");
        assert!(found(&host_gw, &assigned("10.42.1.0/24", "10.42.1.0/24")).2, "a cluster of one node");
    }

    #[test]
    fn one_family_does_not_vouch_for_the_other() {
        let lines = ["addr cni0 10.42.1.1/24", "addr cni0 fd42:0:0:1::1/64", "route 10.42.2.0/24 flannel.1"];
        assert!(!found(&lines, &Cluster::default()).2);
    }
}
