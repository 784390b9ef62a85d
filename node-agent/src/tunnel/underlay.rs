//! What carries the tunnel, and how large a packet fits.

use std::collections::BTreeSet;

use meshpath_crds::tunnel::MIN_MTU;

use crate::{
    cni,
    kernel::{network::Network, routes::Hop},
};

/// IP, UDP and WireGuard.
const OVERHEAD_V4: u32 = 60;
const OVERHEAD_V6: u32 = 80;

#[derive(Debug, Clone, PartialEq)]
pub struct Underlay {
    /// The narrowest route, in words.
    pub narrowest: String,
    /// The largest MTU that fragments on no route.
    pub limit: u32,
    /// The same with room for IPv6, which a path can come to use at any time.
    pub auto: u32,
    /// The links on which the tunnel's packets arrive.
    pub links: BTreeSet<u32>,
}

impl Underlay {
    /// `hops` lead to the peers that have had a direct path. Any other peer is taken to lie behind the default route.
    pub fn new(network: &Network, tunnel: u32, hops: &[Hop]) -> Option<Self> {
        let defaults = network.default_routes().filter_map(|route| Some(Hop { link: route.link?, mtu: None }));
        let hops = hops.iter().copied().chain(defaults).filter(|hop| hop.link != tunnel);
        let routes: Vec<_> = hops
            .filter_map(|hop| {
                let link = network.links.get(&hop.link)?;
                let has_ipv6 = network.addresses_on(hop.link).any(|net| net.addr().is_ipv6());
                Some((
                    hop.link,
                    hop.mtu.unwrap_or(u32::MAX).min(link.mtu),
                    if has_ipv6 { OVERHEAD_V6 } else { OVERHEAD_V4 },
                ))
            })
            .collect();
        let &(link, mtu, overhead) = routes.iter().min_by_key(|(_, mtu, overhead)| mtu.saturating_sub(*overhead))?;
        let smallest = routes.iter().map(|(_, mtu, _)| *mtu).min()?;
        let real = routes.iter().map(|(link, ..)| *link).filter(|&link| !cni::is_pod_link(network.name(link)));
        Some(Self {
            narrowest: format!("{} carries {mtu} bytes", network.name(link)),
            limit: mtu.saturating_sub(overhead).max(MIN_MTU),
            auto: smallest.saturating_sub(OVERHEAD_V6).max(MIN_MTU),
            links: real.flat_map(|link| with_devices_below(network, link)).collect(),
        })
    }
}

/// Packets are merged on the device that receives them, which for a bridge, a bond or a VLAN is another one.
fn with_devices_below(network: &Network, link: u32) -> Vec<u32> {
    let ports =
        network.links.iter().filter(|(_, port)| port.master == Some(link) && !["veth", "tun"].contains(&&*port.kind));
    let below = ports.map(|(&index, _)| index).chain(network.links.get(&link).and_then(|link| link.lower));
    below.filter(|&lower| lower != link).flat_map(|lower| with_devices_below(network, lower)).chain([link]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(lines: &[&str], route_mtu: Option<u32>) -> Option<(u32, u32)> {
        let hops: Vec<_> = route_mtu.map(|mtu| Hop { link: 1, mtu: Some(mtu) }).into_iter().collect();
        Underlay::new(&Network::sketch(lines), 99, &hops).map(|underlay| (underlay.auto, underlay.limit))
    }

    #[test]
    fn the_narrowest_route_decides_and_1280_is_the_floor() {
        let default = "route 0.0.0.0/0 eth0";
        assert_eq!(sizes(&[default], None), Some((1420, 1440)));
        assert_eq!(sizes(&[default, "addr eth0 2001:db8::1/64"], None), Some((1420, 1420)));
        assert_eq!(sizes(&[default], Some(1492)), Some((1412, 1432)));
        assert_eq!(sizes(&[default], Some(1300)), Some((1280, 1280)));
        assert_eq!(sizes(&["addr eth0 10.0.0.1/24"], None), None);
    }
}
