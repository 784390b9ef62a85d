//! The guard's table. For each address family, in `nft`'s words:
//!
//! ```text
//! output: udp sport @ports ip daddr @pods4 ip daddr != @own4 @th,64,32 != 0x04000000 counter name sent drop
//! input:  udp dport @ports ip saddr @pods4 ip saddr != @own4 @th,64,32 != 0x04000000 counter name received drop
//! ```
//!
//! It drops whatever opens or keeps a path, and lets WireGuard data drain. The VPN then leaves the pod path by itself,
//! and loses nothing on the way.

use std::{collections::BTreeSet, ffi::CStr, net::IpAddr};

use ipnet::IpNet;
use netlink_bindings::nftables::{MetaKeys, PayloadBase};

use crate::kernel::nftables::{Chain, Expr, Key, Set, Table};

pub const TABLE: &CStr = c"meshpath";
pub const COUNTERS: [&CStr; 2] = [c"sent", c"received"];

/// Ahead of the filter table, so that the counters see every packet.
const PRIORITY: i32 = -10;
const UDP: u8 = 17;
const UDP_HEADER: u32 = 8;
const WIREGUARD_DATA: [u8; 4] = [4, 0, 0, 0];

struct Family {
    number: u8,
    key: Key,
    source_offset: u32,
    address_len: u32,
    pods: &'static CStr,
    own: &'static CStr,
}

const FAMILIES: [Family; 2] = [
    Family { number: 2, key: Key::Ipv4, source_offset: 12, address_len: 4, pods: c"pods4", own: c"own4" },
    Family { number: 10, key: Key::Ipv6, source_offset: 8, address_len: 16, pods: c"pods6", own: c"own6" },
];

pub fn table(pods: &[IpNet], own: &[IpNet], ports: &BTreeSet<u16>) -> Table {
    let mut table = Table::default();
    table.sets.insert(c"ports".into(), Set::new(Key::Port, ports.iter().map(|&port| port.into()..=port.into())));
    for family in &FAMILIES {
        table.sets.insert(family.pods.into(), family.set(pods));
        table.sets.insert(family.own.into(), family.set(own));
    }
    for (name, hook, counter) in [(c"output", Chain::OUTPUT, COUNTERS[0]), (c"input", Chain::INPUT, COUNTERS[1])] {
        let rules = FAMILIES.iter().map(|family| family.rule(hook == Chain::OUTPUT, counter));
        table.chains.insert(name.into(), Chain::filter(hook, PRIORITY, rules.collect()));
    }
    table
}

impl Family {
    fn set(&self, nets: &[IpNet]) -> Set {
        let number = |address| match address {
            IpAddr::V4(v4) => v4.to_bits().into(),
            IpAddr::V6(v6) => v6.to_bits(),
        };
        let ours = nets.iter().filter(|net| u32::from(net.max_prefix_len()) == 8 * self.address_len);
        Set::new(self.key, ours.map(|net| number(net.network())..=number(net.broadcast())))
    }

    fn rule(&self, outgoing: bool, counter: &CStr) -> Vec<Expr> {
        let udp = |offset, len| Expr::LoadPayload { base: PayloadBase::TransportHeader as u32, offset, len };
        let far_address = Expr::LoadPayload {
            base: PayloadBase::NetworkHeader as u32,
            offset: self.source_offset + if outgoing { self.address_len } else { 0 },
            len: self.address_len,
        };
        vec![
            Expr::LoadMeta(MetaKeys::L4Proto as u32),
            Expr::Equals(vec![UDP]),
            udp(if outgoing { 0 } else { 2 }, 2),
            Expr::InSet(c"ports".into()),
            Expr::LoadMeta(MetaKeys::Nfproto as u32),
            Expr::Equals(vec![self.number]),
            far_address.clone(),
            Expr::InSet(self.pods.into()),
            far_address,
            Expr::NotInSet(self.own.into()),
            udp(UDP_HEADER, 4),
            Expr::Differs(WIREGUARD_DATA.into()),
            Expr::Count(counter.into()),
            Expr::Drop,
        ]
    }
}
