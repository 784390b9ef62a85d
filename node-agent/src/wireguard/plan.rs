//! One node's view of its links, and the checks that keep them from cutting it off.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use meshpath_crds::{
    Mode,
    node::Cluster,
    value::overlap,
    wireguard::{Link, Member, NodeLinks, WireGuardReason},
};

use super::{is_ours, keys};
use crate::{
    cni,
    error::Error,
    kernel::{network::Network, wireguard::Key},
};

#[derive(Debug)]
pub struct Plan<'a> {
    pub link: &'a Link,
    pub mode: Mode,
    pub own: &'a Member,
    pub peers: Vec<Peer<'a>>,
}

#[derive(Debug)]
pub struct Peer<'a> {
    pub member: &'a Member,
    /// Nothing, until its node has published one.
    pub key: Option<Key>,
    pub endpoint: Option<SocketAddr>,
    /// One of the two can reach the other, and has a reason to.
    pub should_be_active: bool,
}

impl Peer<'_> {
    pub fn address(&self) -> IpAddr {
        self.member.address.0.addr()
    }
}

impl<'a> Plan<'a> {
    pub fn all(settings: &'a NodeLinks, mode: Mode, cluster: &Cluster) -> Vec<Self> {
        let plan = |link: &'a Link, mode| {
            let own = link.members.iter().find(|member| member.node.as_ref() == Some(&settings.node))?;
            let peer = |member: &'a Member| {
                let published =
                    cluster.peer_keys.iter().find(|known| known.node == member.name()).map(|known| &known.public_key);
                // A member node starts handshakes by itself, and an outside peer only with a keepalive.
                let calls_us =
                    own.endpoint.is_some() && (member.node.is_some() || member.persistent_keepalive.is_some());
                Peer {
                    member,
                    key: member.public_key.as_ref().or(published).and_then(|key| keys::decode(key)),
                    endpoint: link.endpoint_of(member),
                    should_be_active: member.endpoint.is_some() || calls_us,
                }
            };
            Some(Self {
                link,
                mode,
                own,
                peers: link.members.iter().filter(|member| *member != own).map(peer).collect(),
            })
        };
        // Of the two modes, Audit sorts last.
        settings.links.iter().filter_map(|given| plan(&given.link, given.mode.max(mode))).collect()
    }

    pub fn name(&self) -> &str {
        &self.link.interface
    }

    /// All that enters the tunnel.
    pub fn routes(&self) -> BTreeSet<IpNet> {
        self.peers.iter().flat_map(|peer| peer.member.ranges()).collect()
    }
}

/// Refuses links that would harm this node, before anything is changed.
pub fn check(plans: &[Plan], network: &Network, cluster: &Cluster) -> Result<(), Error> {
    let pods = cni::discover(network, cluster);
    let mut spared: Vec<(IpNet, String)> = Vec::new();
    spared.extend(cluster.api_servers.iter().map(|&address| (address.into(), "the API server".into())));
    spared
        .extend(pods.own.iter().chain(&pods.remote).chain(&cluster.pod_cidrs).map(|&net| (net, "a pod range".into())));
    spared.extend(cluster.service_cidrs.iter().map(|&net| (net, "the Service range".into())));
    let foreign = network.addresses.iter().filter(|address| !network.links.get(&address.link).is_some_and(is_ours));
    spared.extend(foreign.map(|a| (a.net.addr().into(), format!("this node's address on {}", network.name(a.link)))));
    let endpoints =
        plans.iter().flat_map(|plan| &plan.peers).filter_map(|peer| Some((peer.endpoint?.ip(), peer.member.name())));
    spared.extend(endpoints.map(|(address, name)| (address.into(), format!("the endpoint of {name}"))));

    for (index, plan) in plans.iter().enumerate() {
        let name = plan.name();
        let taken = |why: String| {
            Err(Error::refused(WireGuardReason::InterfaceTaken, format!("Link {name} was refused: {why}")))
        };
        if network.link(name).is_some_and(|(_, link)| !is_ours(link)) {
            return taken(
                "this node has an interface of that name, which MeshPath did not create. Pick another.".into(),
            );
        }
        if let Some(other) = plans[..index].iter().find(|other| other.link.port() == plan.link.port()) {
            return taken(format!("{} has its listenPort too. Pick another.", other.name()));
        }
        let claimed: Vec<_> = plan.routes().into_iter().chain([plan.own.address.0.addr().into()]).collect();
        if let Some((route, (net, what))) =
            claimed.iter().find_map(|route| Some((route, spared.iter().find(|(net, _)| overlap(route, net))?)))
        {
            let message = format!("Link {name} was refused: {route} would capture {net}, {what}. Narrow it.");
            return Err(Error::refused(WireGuardReason::RouteCaptures, message));
        }
        spared.extend(claimed.into_iter().map(|net| (net, format!("which link {name} has"))));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refusal(interface: &str, node: &str, route: &str) -> Option<String> {
        let members = json!([
            {"node": "gateway", "address": "10.100.0.1/24", "endpoint": "203.0.113.10", "routes": [route]},
            {"node": "worker", "address": "10.100.0.2/24"},
        ]);
        let links =
            json!({"node": node, "links": [{"mode": "Enforce", "link": {"interface": interface, "members": members}}]});
        let cluster = json!({"apiServers": ["172.16.0.1"], "serviceCIDRs": ["10.43.0.0/16"]});
        let (links, cluster) = (serde_json::from_value(links).unwrap(), serde_json::from_value(cluster).unwrap());
        let network = Network::sketch(&["addr eth0 192.168.1.5/24", "route 10.42.2.0/24 flannel.1"]);
        check(&Plan::all(&links, Mode::Enforce, &cluster), &network, &cluster).err().map(|error| error.to_string())
    }

    #[test]
    fn a_route_may_capture_nothing_that_the_node_needs() {
        for (route, what) in [
            ("172.16.0.0/12", "the API server"),
            ("203.0.113.0/24", "the endpoint of gateway"),
            ("10.42.2.128/25", "a pod range"),
            ("10.43.5.0/24", "the Service range"),
            ("192.168.0.0/16", "address on eth0"),
        ] {
            assert!(refusal("wg0", "worker", route).unwrap().contains(what), "{route}");
        }
        assert_eq!(refusal("wg0", "worker", "192.168.50.0/24"), None);
        assert_eq!(refusal("wg0", "gateway", "192.168.1.0/24"), None, "its own routes do not enter the tunnel");
        assert!(refusal("eth0", "worker", "192.168.50.0/24").unwrap().contains("did not create"));
    }
}
