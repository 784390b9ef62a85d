//! Links, addresses and routes.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;
use netlink_bindings::{rt_addr, rt_link, rt_route};

use super::netlink::{AF_INET, AF_INET6, query, text};

pub const MAIN_TABLE: u32 = 254;
pub const IFF_UP: u32 = 1;
pub const RTN_UNICAST: u8 = 1;
const RTN_BLACKHOLE: u8 = 6;
const RTEXT_FILTER_SKIP_STATS: u32 = 1 << 3;

/// The host's network. Link-local routes and IPv6 addresses are left out, since every pod's interface has them.
#[derive(Debug, Clone, Default)]
pub struct Network {
    pub links: BTreeMap<u32, Link>,
    pub addresses: Vec<Address>,
    pub routes: Vec<Route>,
}

#[derive(Debug, Clone, Default)]
pub struct Link {
    pub name: String,
    /// Such as `bridge` or `vxlan`. A physical device has none.
    pub kind: String,
    pub mtu: u32,
    pub up: bool,
    pub group: u32,
    /// The bridge or bond that it is a port of.
    pub master: Option<u32>,
    /// The device that a VLAN is on.
    pub lower: Option<u32>,
}

impl Link {
    pub fn is_wireguard(&self) -> bool {
        self.kind == "wireguard"
    }
}

#[derive(Debug, Clone)]
pub struct Address {
    pub link: u32,
    /// The address with its prefix length, not truncated.
    pub net: IpNet,
}

#[derive(Debug, Clone, Default)]
pub struct Route {
    pub to: IpNet,
    pub table: u32,
    pub link: Option<u32>,
    pub gateway: Option<IpAddr>,
    pub protocol: u8,
    pub blackhole: bool,
}

impl Network {
    pub fn read() -> io::Result<Self> {
        Ok(Self { links: links()?, addresses: addresses()?, routes: [routes(AF_INET)?, routes(AF_INET6)?].concat() })
    }

    /// The link with this name, and its index.
    pub fn link(&self, name: &str) -> Option<(u32, &Link)> {
        self.links.iter().find(|(_, link)| link.name == name).map(|(&index, link)| (index, link))
    }

    pub fn addresses_on(&self, link: u32) -> impl Iterator<Item = IpNet> {
        self.addresses.iter().filter(move |address| address.link == link).map(|address| address.net)
    }

    pub fn default_routes(&self) -> impl Iterator<Item = &Route> {
        self.routes.iter().filter(|route| route.table == MAIN_TABLE && route.to.prefix_len() == 0)
    }

    /// A link's name, or nothing if it is gone.
    pub fn name(&self, link: impl Into<Option<u32>>) -> &str {
        link.into().and_then(|index| self.links.get(&index)).map_or("", |link| &link.name)
    }
}

fn links() -> io::Result<BTreeMap<u32, Link>> {
    let mut request = rt_link::Request::new().op_getlink_dump(&rt_link::Ifinfomsg::new());
    request.encode().push_ext_mask(RTEXT_FILTER_SKIP_STATS);
    let links = query(&request, |(header, attrs)| {
        let kind = attrs.get_linkinfo().and_then(|info| info.get_kind()).map(text).unwrap_or_default();
        let lower = attrs.get_link().ok().filter(|_| kind == "vlan");
        let link = Link {
            name: text(attrs.get_ifname().ok()?),
            kind,
            mtu: attrs.get_mtu().ok()?,
            master: attrs.get_master().ok(),
            lower,
            up: header.ifi_flags & IFF_UP != 0,
            group: attrs.get_group().unwrap_or_default(),
        };
        Some((header.ifi_index.cast_unsigned(), link))
    })?;
    Ok(links.into_iter().collect())
}

fn addresses() -> io::Result<Vec<Address>> {
    query(&rt_addr::Request::new().op_getaddr_dump(&rt_addr::Ifaddrmsg::new()), |(header, attrs)| {
        // On a point-to-point link `address` is the far end.
        let address = attrs
            .get_local()
            .or_else(|_| attrs.get_address())
            .ok()
            .filter(|&ip| routable(ip) || ip.is_ipv4() && !ip.is_loopback())?;
        Some(Address { link: header.ifa_index, net: IpNet::new(address, header.ifa_prefixlen).ok()? })
    })
}

fn routes(family: u8) -> io::Result<Vec<Route>> {
    let header = rt_route::Rtmsg { rtm_family: family, ..Default::default() };
    query(&rt_route::Request::new().op_getroute_dump(&header), |(header, attrs)| {
        let anywhere = if family == AF_INET { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let to = IpNet::new(attrs.get_dst().unwrap_or(anywhere), header.rtm_dst_len).ok()?;
        let wanted = header.rtm_family == family && [RTN_UNICAST, RTN_BLACKHOLE].contains(&header.rtm_type);
        (wanted && routable(to.addr())).then(|| Route {
            to,
            table: attrs.get_table().unwrap_or(header.rtm_table.into()),
            link: attrs.get_oif().ok(),
            gateway: attrs.get_gateway().ok(),
            protocol: header.rtm_protocol,
            blackhole: header.rtm_type == RTN_BLACKHOLE,
        })
    })
}

fn routable(address: IpAddr) -> bool {
    let link_local = match address {
        IpAddr::V4(v4) => v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_unicast_link_local(),
    };
    !(link_local || address.is_loopback() || address.is_multicast())
}

#[cfg(test)]
impl Network {
    /// Builds a network from lines of `addr LINK CIDR` and `route CIDR LINK|blackhole [PROTOCOL]`.
    /// A link whose name starts with `br` or `cni` is a bridge.
    pub fn sketch(lines: &[&str]) -> Self {
        let mut network = Self::default();
        for line in lines {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["addr", link, net] => {
                    let link = network.sketch_link(link);
                    network.addresses.push(Address { link, net: net.parse().unwrap() });
                }
                ["route", to, link, ref protocol @ ..] => {
                    let blackhole = link == "blackhole";
                    let link = (!blackhole).then(|| network.sketch_link(link));
                    let protocol = protocol.first().map_or(3, |number| number.parse().unwrap());
                    let to = to.parse().unwrap();
                    network.routes.push(Route { to, table: MAIN_TABLE, link, gateway: None, protocol, blackhole });
                }
                _ => panic!("cannot sketch {line}"),
            }
        }
        network
    }

    fn sketch_link(&mut self, name: &str) -> u32 {
        let known = self.link(name).map(|(index, _)| index);
        let index = known.unwrap_or(u32::try_from(self.links.len()).unwrap() + 1);
        let kind = if name.starts_with("br") || name.starts_with("cni") { "bridge" } else { "" };
        self.links.insert(index, Link { name: name.into(), kind: kind.into(), mtu: 1500, ..Link::default() });
        index
    }
}
