//! The guard's table. For each address family, in `nft`'s words:
//!
//! ```text
//! output: udp sport @ports ip daddr @pods4 ip daddr != @own4 @th,64,32 != 0x04000000 counter name sent drop
//! input:  udp dport @ports ip saddr @pods4 ip saddr != @own4 @th,64,32 != 0x04000000 counter name received drop
//! ```
//!
//! It drops whatever opens or keeps a path, and lets WireGuard data drain. The VPN then leaves the pod path by itself,
//! and loses nothing on the way.

use std::{collections::BTreeSet, ffi::CStr};

use ipnet::IpNet;

use crate::kernel::nftables::{
    Chain, Expr, Key, Set, Table,
    rules::{self, End, FAMILIES, Family},
};

pub const TABLE: &CStr = c"meshpath";
pub const COUNTERS: [&CStr; 2] = [c"sent", c"received"];

/// Ahead of the filter table, so that the counters see every packet.
const PRIORITY: i32 = -10;
const UDP_HEADER: u32 = 8;
const WIREGUARD_DATA: [u8; 4] = [4, 0, 0, 0];

pub fn table(pods: &[IpNet], own: &[IpNet], ports: &BTreeSet<u16>) -> Table {
    let mut table = Table::default();
    table.sets.insert(c"ports".into(), Set::new(Key::Port, ports.iter().map(|&port| port.into()..=port.into())));
    for family in &FAMILIES {
        table.sets.insert(family.set_name("pods"), family.set(pods));
        table.sets.insert(family.set_name("own"), family.set(own));
    }
    for (name, hook, counter) in [(c"output", Chain::OUTPUT, COUNTERS[0]), (c"input", Chain::INPUT, COUNTERS[1])] {
        let rules = FAMILIES.iter().map(|family| rule(family, hook == Chain::OUTPUT, counter));
        table.chains.insert(name.into(), Chain::filter(hook, PRIORITY, rules.collect()));
    }
    table
}

fn rule(family: &Family, outgoing: bool, counter: &CStr) -> Vec<Expr> {
    let (near, far) = if outgoing { (End::Source, End::Destination) } else { (End::Destination, End::Source) };
    [
        rules::udp_port(near),
        vec![Expr::InSet(c"ports".into())],
        family.test(),
        vec![family.address(far), Expr::InSet(family.set_name("pods"))],
        vec![family.address(far), Expr::NotInSet(family.set_name("own"))],
        vec![rules::transport(UDP_HEADER, 4), Expr::Differs(WIREGUARD_DATA.into())],
        vec![Expr::Count(counter.into()), Expr::Drop],
    ]
    .concat()
}
