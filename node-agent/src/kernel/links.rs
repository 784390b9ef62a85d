//! One link's settings.

use std::{
    ffi::{CStr, CString},
    io,
    net::IpAddr,
};

use ipnet::IpNet;
use netlink_bindings::{
    rt_addr, rt_link, rt_neigh,
    traits::{NetlinkRequest, Protocol},
};

use super::{
    netlink::{command, family, query},
    network::IFF_UP,
};

const AF_BRIDGE: u8 = 7;
const NETLINK_ROUTE: u16 = 0;
const NLM_F_DUMP: u16 = 0x300;
const RTM_GETNEIGH: u16 = 30;
const IFA_F_NODAD: u32 = 0x02;
const IFA_F_NOPREFIXROUTE: u32 = 0x200;

fn header(link: u32) -> rt_link::Ifinfomsg {
    rt_link::Ifinfomsg { ifi_index: link.cast_signed(), ..Default::default() }
}

pub fn set_mtu(link: u32, mtu: u32) -> io::Result<()> {
    let mut request = rt_link::Request::new().op_setlink_do(&header(link));
    request.encode().push_mtu(mtu);
    command(&request)
}

pub fn create(name: &str, kind: &CStr, group: u32) -> io::Result<()> {
    let mut request = rt_link::Request::new().set_create().set_excl().op_newlink_do(&header(0));
    request.encode().push_ifname(&CString::new(name)?).push_group(group).nested_linkinfo().push_kind(kind);
    command(&request)
}

pub fn delete(link: u32) -> io::Result<()> {
    command(&rt_link::Request::new().op_dellink_do(&header(link)))
}

pub fn bring_up(link: u32) -> io::Result<()> {
    command(&rt_link::Request::new().op_setlink_do(&rt_link::Ifinfomsg {
        ifi_flags: IFF_UP,
        ifi_change: IFF_UP,
        ..header(link)
    }))
}

fn address_header(link: u32, net: IpNet) -> rt_addr::Ifaddrmsg {
    rt_addr::Ifaddrmsg {
        ifa_family: family(net.addr()),
        ifa_prefixlen: net.prefix_len(),
        ifa_index: link,
        ..Default::default()
    }
}

/// Adds an address, and no route for its prefix.
pub fn add_address(link: u32, net: IpNet) -> io::Result<()> {
    let mut request = rt_addr::Request::new().set_create().set_replace().op_newaddr_do(&address_header(link, net));
    request.encode().push_local(net.addr()).push_flags(IFA_F_NOPREFIXROUTE | IFA_F_NODAD);
    command(&request)
}

pub fn delete_address(link: u32, net: IpNet) -> io::Result<()> {
    let mut request = rt_addr::Request::new().op_deladdr_do(&address_header(link, net));
    request.encode().push_local(net.addr());
    command(&request)
}

/// The addresses to which a VXLAN link sends its packets.
pub fn vxlan_remotes(link: u32) -> io::Result<Vec<IpAddr>> {
    query(&ForwardingEntries(rt_link::Ifinfomsg { ifi_family: AF_BRIDGE, ..header(link) }), |(_, attrs)| {
        attrs.get_dst().ok()
    })
}

/// A dump of one link's entries. The kernel filters only under a link's header: with the bindings' own, it dumps every
/// port of every bridge, which takes milliseconds on a full node.
struct ForwardingEntries(rt_link::Ifinfomsg);

impl NetlinkRequest for ForwardingEntries {
    type ReplyType<'buf> = (rt_neigh::Ndmsg, rt_neigh::IterableNeighbourAttrs<'buf>);

    fn protocol(&self) -> Protocol {
        Protocol::Raw { protonum: NETLINK_ROUTE, request_type: RTM_GETNEIGH }
    }

    fn flags(&self) -> u16 {
        NLM_F_DUMP
    }

    fn payload(&self) -> &[u8] {
        self.0.as_slice()
    }

    fn decode_reply(buf: &[u8]) -> Self::ReplyType<'_> {
        rt_neigh::OpGetneighDump::decode_reply(buf)
    }
}
