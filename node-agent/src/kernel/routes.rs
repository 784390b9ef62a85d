//! Single routes.

use std::net::IpAddr;

use ipnet::IpNet;
use netlink_bindings::rt_route::{Request, Rtmsg};

use super::netlink::{family, query};

/// How the kernel would send a packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hop {
    pub link: u32,
    /// Set on the route, or learnt from the path.
    pub mtu: Option<u32>,
}

/// Nothing, where there is no way there.
pub fn lookup(address: IpAddr, mark: u32) -> Option<Hop> {
    let rtm_dst_len = IpNet::from(address).prefix_len();
    let mut request =
        Request::new().op_getroute_do(&Rtmsg { rtm_family: family(address), rtm_dst_len, ..Rtmsg::default() });
    request.encode().push_dst(address).push_mark(mark);
    let hops = query(&request, |(_, route)| {
        Some(Hop { link: route.get_oif().ok()?, mtu: route.get_metrics().and_then(|metrics| metrics.get_mtu()).ok() })
    });
    hops.ok()?.pop()
}
