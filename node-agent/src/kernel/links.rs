//! One link's settings.

use std::{io, net::IpAddr};

use netlink_bindings::{rt_link, rt_neigh};

use super::netlink::{command, query};

const AF_BRIDGE: u8 = 7;

fn header(link: u32) -> rt_link::Ifinfomsg {
    rt_link::Ifinfomsg { ifi_index: link.cast_signed(), ..Default::default() }
}

pub fn set_mtu(link: u32, mtu: u32) -> io::Result<()> {
    let mut request = rt_link::Request::new().op_setlink_do(&header(link));
    request.encode().push_mtu(mtu);
    command(&request)
}

/// The addresses to which each VXLAN link sends its packets.
pub fn vxlan_remotes() -> io::Result<Vec<(u32, IpAddr)>> {
    let header = rt_neigh::Ndmsg { ndm_family: AF_BRIDGE, ..Default::default() };
    query(&rt_neigh::Request::new().op_getneigh_dump(&header), |(header, attrs)| {
        Some((header.ndm_ifindex.cast_unsigned(), attrs.get_dst().ok()?))
    })
}
