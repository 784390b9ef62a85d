//! Each fault, as a function of what was seen.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use meshpath_crds::{
    cilium::Cilium,
    neighbours::CniReason,
    node::Cluster,
    value::{few, overlap},
};

use crate::{
    cni,
    engine::Finding,
    kernel::network::{Link, MAIN_TABLE, Network},
    vpn::tailscale::{CGNAT, is_tailnet},
};

pub struct Scene<'a> {
    pub network: &'a Network,
    pub cluster: &'a Cluster,
    pub tunnel: Option<(u32, &'a Link)>,
    /// An overlay link, a link that carries it, and whether over IPv6.
    pub carriers: BTreeSet<(u32, u32, bool)>,
    pub guarded: bool,
    pub cilium_programs: Vec<String>,
    pub cilium: Cilium,
    /// The link by which the kernel really reaches an address, policy rules included.
    pub link_to: &'a dyn Fn(IpAddr) -> Option<u32>,
}

impl Scene<'_> {
    pub fn faults(&self) -> impl Iterator<Item = Finding> {
        [
            self.looped(),
            self.shadowed(),
            self.in_cgnat(),
            self.oversized(),
            self.cilium_mtu().or(self.cilium_attached()),
        ]
        .into_iter()
        .flatten()
    }

    fn looped(&self) -> Option<Finding> {
        let (index, tunnel) = self.tunnel.filter(|_| !self.guarded)?;
        // Cilium's link has no remotes to read. It sends to the other nodes' IPs, which are of the same kind as ours.
        let on_tunnel = |address: &IpAddr| self.network.addresses_on(index).any(|net| net.addr() == *address);
        let by_node_ip = !self.cluster.underlay.is_empty() && self.cluster.underlay.iter().all(on_tunnel);
        let cilium =
            ["cilium_vxlan", "cilium_geneve"].into_iter().find(|name| by_node_ip && self.network.link(name).is_some());
        let carried = self.carriers.iter().find(|(_, carrier, _)| *carrier == index);
        let overlay = carried.map(|(overlay, ..)| self.network.name(*overlay)).or(cilium)?;
        let evidence = format!("{overlay} runs over {}, which can pick {overlay} as its own path.", tunnel.name);
        Some(Finding::new(CniReason::OverlayLoop, format!("{evidence} Enforce the guard.")))
    }

    fn shadowed(&self) -> Option<Finding> {
        let (index, _) = self.tunnel?;
        // Other nodes' pods count only where the main table leads to them. k3s's vpn-auth leaves that to the tailnet.
        let main = self.network.routes.iter().filter(|route| route.table == MAIN_TABLE && route.link != Some(index));
        let pods = main.filter(|route| {
            cni::is_pod_link(self.network.name(route.link))
                || self.cluster.pod_cidrs.iter().any(|all| all.contains(&route.to))
        });
        let local = self
            .network
            .addresses
            .iter()
            .filter(|address| address.link != index && cni::is_underlay(self.network, self.cluster, address));
        let ranges: Vec<_> = (pods.map(|route| ("pod", route.to)))
            .chain(self.cluster.service_cidrs.iter().map(|net| ("Service", *net)))
            .chain(local.map(|address| ("local", address.net.trunc())))
            .collect();

        // An exit node's default route is meant to take everything.
        let mut offered = self
            .network
            .routes
            .iter()
            .filter(|r| r.link == Some(index) && r.to.prefix_len() > 0 && !is_tailnet(r.to.addr()));
        offered.find_map(|route| {
            let taken = |range: &IpNet| {
                let shared = if range.contains(&route.to) { route.to } else { *range };
                overlap(range, &route.to)
                    && shared.hosts().take(4).any(|address| (self.link_to)(address) == Some(index))
            };
            let (kind, range) = ranges.iter().find(|(_, range)| taken(range))?;
            let evidence = format!("The tailnet's route to {} takes traffic for the {kind} range {range}.", route.to);
            Some(Finding::new(
                CniReason::RouteShadowed,
                format!("{evidence} Stop advertising it, or turn off --accept-routes here."),
            ))
        })
    }

    fn in_cgnat(&self) -> Option<Finding> {
        self.tunnel.filter(|(_, tunnel)| !tunnel.is_wireguard())?;
        let found = cni::discover(self.network, self.cluster);
        let pods = found.own.iter().chain(&found.remote).map(|net| ("pod", net));
        let (kind, range) = pods
            .chain(self.cluster.service_cidrs.iter().map(|net| ("Service", net)))
            .find(|(_, net)| overlap(net, &CGNAT))?;
        let evidence = format!(
            "The {kind} range {range} lies in {CGNAT}, which tailscaled drops unless it comes from the tunnel."
        );
        Some(Finding::new(
            CniReason::CGNATOverlap,
            format!("{evidence} Move it, or set the node attribute disable-linux-cgnat-drop-rule."),
        ))
    }

    fn oversized(&self) -> Option<Finding> {
        self.carriers.iter().find_map(|&(overlay, carrier, ipv6)| {
            let (overlay, carrier) = (self.network.links.get(&overlay)?, self.network.links.get(&carrier)?);
            let overhead = if overlay.kind == "ipip" { 0 } else { 30 } + if ipv6 { 40 } else { 20 };
            let fits = carrier.mtu.saturating_sub(overhead);
            (overlay.mtu > fits).then(|| {
                let evidence = format!(
                    "{} has MTU {}, but {} carries only {}.",
                    overlay.name, overlay.mtu, carrier.name, carrier.mtu
                );
                Finding::new(CniReason::OverlayMTU, format!("{evidence} Lower the CNI's MTU to {fits}."))
            })
        })
    }

    fn cilium_mtu(&self) -> Option<Finding> {
        let ((index, tunnel), (_, cilium)) = (self.tunnel?, self.network.link("cilium_net")?);
        let uplinks = self.network.default_routes().filter_map(|route| self.network.links.get(&route.link?));
        let uplink = uplinks.map(|link| link.mtu).min()?;
        // Where the nodes talk over the tunnel, or the policy asks for it, its MTU is the right one.
        let meant = self.network.addresses_on(index).any(|net| self.cluster.underlay.contains(&net.addr()))
            || self.cilium.mtu.is_some_and(|mtu| u32::from(mtu.get()) == cilium.mtu);
        (cilium.mtu == tunnel.mtu && cilium.mtu < uplink && !meant).then(|| {
            let evidence = format!(
                "Cilium has taken the MTU of {}, {}, though the uplink carries {uplink}.",
                tunnel.name, tunnel.mtu
            );
            Finding::new(
                CniReason::CiliumTookMTU,
                format!("{evidence} Set cilium.mtu: {uplink}, and restart its agent."),
            )
        })
    }

    /// With the MTU pinned, or the tunnel listed on purpose, the programs do no harm and serve NodePorts to the tailnet.
    fn cilium_attached(&self) -> Option<Finding> {
        let (_, tunnel) = self.tunnel.filter(|_| !self.cilium_programs.is_empty())?;
        let meant = match &self.cilium.devices {
            Some(devices) => devices.iter().any(|device| device.matches(&tunnel.name)),
            None => self.cilium.mtu.is_some(),
        };
        let evidence = format!("Cilium has attached {} to {}.", few(&self.cilium_programs), tunnel.name);
        (!meant).then(|| {
            Finding::new(
                CniReason::CiliumOnTunnel,
                format!("{evidence} Set cilium.mtu or cilium.devices, and restart its agent."),
            )
        })
    }
}
