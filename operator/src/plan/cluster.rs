//! The facts about the cluster that each node is given.

use std::net::IpAddr;

use ipnet::IpNet;
use meshpath_crds::{
    PolicySpec,
    node::{Cluster, MAX_SERVICE_CIDRS, MAX_UNDERLAY},
    split_horizon::ClusterDns,
};

use crate::world::{Node, Service, World};

/// For each family, the smallest range that holds every Node's pod range.
///
/// Unlike a list it hardly ever changes, so a node that joins does not cause a write for every other.
fn pod_cidrs(world: &World) -> Vec<IpNet> {
    let family = |ipv4: bool, surely_one_pool: u8| {
        let nets = world.nodes.values().flat_map(|node| &node.pod_cidrs).filter(|net| net.addr().is_ipv4() == ipv4);
        let nets: Vec<_> = nets.collect();
        let mut all = **nets.first()?;
        for net in &nets {
            while !all.contains(*net) {
                all = all.supernet()?;
            }
        }
        // Ranges from separate pools can have anything between them.
        let share: f64 = nets.iter().map(|net| 0.5f64.powi((net.prefix_len() - all.prefix_len()).into())).sum();
        let covers_a_node = world.nodes.values().flat_map(|node| &node.addresses).any(|address| all.contains(address));
        ((all.prefix_len() >= surely_one_pool || share >= 0.25) && !covers_a_node).then_some(all)
    };
    [family(true, 16), family(false, 48)].into_iter().flatten().collect()
}

/// A few node addresses that a policy's own `podCIDRs` cover. One is enough for every node to refuse them.
pub fn covered_addresses(world: &World, spec: &PolicySpec) -> Vec<IpAddr> {
    let Some(ranges) = spec.guard.as_ref().and_then(|guard| guard.pod_cidrs.as_ref()) else { return Vec::new() };
    let addresses = world.nodes.values().flat_map(|node| &node.addresses);
    addresses.filter(|address| ranges.iter().any(|range| range.net().contains(*address))).take(2).copied().collect()
}

/// The facts that are the same for every node.
pub fn shared(world: &World) -> Cluster {
    let mut service_cidrs: Vec<_> = world.service_cidrs.values().flatten().take(MAX_SERVICE_CIDRS).copied().collect();
    // Before Kubernetes 1.33 the range cannot be read, but it starts with the API server's own address.
    if let (true, Some(Service::ClusterIps(first))) =
        (service_cidrs.is_empty(), world.services.get("default/kubernetes"))
    {
        service_cidrs.extend(first.iter().map(|&address| IpNet::from(address)));
    }
    Cluster { pod_cidrs: pod_cidrs(world), service_cidrs, ..Cluster::default() }
}

pub fn facts(shared: &Cluster, node: &Node, covered: &[IpAddr], dns: Option<&ClusterDns>) -> Cluster {
    let others = covered.iter().filter(|address| !node.addresses.contains(address));
    Cluster {
        node_pod_cidrs: node.pod_cidrs.clone(),
        underlay: others.chain(&node.addresses).take(MAX_UNDERLAY).copied().collect(),
        dns: dns.cloned(),
        paused: node.paused,
        ..shared.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covering(ranges: [&str; 2], address: &str) -> String {
        let mut world = World::with_nodes(2);
        for (node, range) in world.nodes.values_mut().zip(ranges) {
            (node.pod_cidrs, node.addresses) = (vec![range.parse().unwrap()], vec![address.parse().unwrap()]);
        }
        meshpath_crds::value::few(pod_cidrs(&world))
    }

    #[test]
    fn one_pool_is_covered_and_a_guess_is_not_made() {
        assert_eq!(covering(["10.42.1.0/24", "10.42.2.0/24"], "192.168.1.1"), "10.42.0.0/22");
        assert_eq!(covering(["10.4.0.0/24", "10.90.0.0/24"], "192.168.1.1"), "");
        assert_eq!(covering(["10.42.1.0/24", "10.42.3.0/24"], "10.42.2.9"), "");
    }
}
