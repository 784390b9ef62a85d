//! Single routes.

use std::{io, net::IpAddr};

use ipnet::IpNet;
use netlink_bindings::rt_route::{Request, Rtmsg};

use super::{
    netlink::{command, family, query},
    network::{MAIN_TABLE, RTN_UNICAST},
};

const RTPROT_STATIC: u8 = 4;
const SCOPE_LINK: u8 = 253;
/// In a deletion, this matches any scope.
const SCOPE_NOWHERE: u8 = 255;

/// How the kernel would send a packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hop {
    pub link: u32,
    /// Set on the route, or learnt from the path.
    pub mtu: Option<u32>,
}

/// Nothing, where there is no way there.
pub fn lookup(address: IpAddr, mark: u32) -> Option<Hop> {
    let mut request = Request::new().op_getroute_do(&header(address.into()));
    request.encode().push_dst(address).push_mark(mark);
    let hops = query(&request, |(_, route)| {
        Some(Hop { link: route.get_oif().ok()?, mtu: route.get_metrics().and_then(|metrics| metrics.get_mtu()).ok() })
    });
    hops.ok()?.pop()
}

fn header(to: IpNet) -> Rtmsg {
    Rtmsg { rtm_family: family(to.addr()), rtm_dst_len: to.prefix_len(), ..Rtmsg::default() }
}

/// Adds a route behind any other for the same range, which it must not take over.
pub fn add(to: IpNet, link: u32) -> io::Result<()> {
    let header = Rtmsg { rtm_protocol: RTPROT_STATIC, rtm_scope: SCOPE_LINK, rtm_type: RTN_UNICAST, ..header(to) };
    let mut request = Request::new().set_create().set_append().op_newroute_do(&header);
    request.encode().push_dst(to.addr()).push_oif(link).push_table(MAIN_TABLE);
    command(&request)
}

pub fn delete(to: IpNet, link: u32) -> io::Result<()> {
    let mut request = Request::new().op_delroute_do(&Rtmsg { rtm_scope: SCOPE_NOWHERE, ..header(to) });
    request.encode().push_dst(to.addr()).push_oif(link).push_table(MAIN_TABLE);
    command(&request)
}
