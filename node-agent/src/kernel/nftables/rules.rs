//! The tests that our rules are made of.

use std::net::IpAddr;

use ipnet::IpNet;
use netlink_bindings::nftables::{MetaKeys, PayloadBase};

use super::{Expr, Key, Set};
use crate::kernel::netlink::{AF_INET, AF_INET6, UDP};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Source,
    Destination,
}

pub struct Family {
    pub number: u8,
    /// For the names of sets.
    pub digit: u8,
    key: Key,
    source_offset: u32,
    address_len: u32,
}

pub const FAMILIES: [Family; 2] = [
    Family { number: AF_INET, digit: 4, key: Key::Ipv4, source_offset: 12, address_len: 4 },
    Family { number: AF_INET6, digit: 6, key: Key::Ipv6, source_offset: 8, address_len: 16 },
];

impl Family {
    pub fn has(&self, net: &IpNet) -> bool {
        u32::from(net.max_prefix_len()) == 8 * self.address_len
    }

    /// Those of `nets` that are of this family.
    pub fn set(&self, nets: &[IpNet]) -> Set {
        let number = |address| match address {
            IpAddr::V4(v4) => v4.to_bits().into(),
            IpAddr::V6(v6) => v6.to_bits(),
        };
        Set::new(
            self.key,
            nets.iter().filter(|net| self.has(net)).map(|net| number(net.network())..=number(net.broadcast())),
        )
    }

    pub fn set_name(&self, stem: &str) -> std::ffi::CString {
        std::ffi::CString::new(format!("{stem}{}", self.digit)).unwrap_or_default()
    }

    pub fn test(&self) -> Vec<Expr> {
        vec![Expr::LoadMeta(MetaKeys::Nfproto as u32), Expr::Equals(vec![self.number])]
    }

    pub fn address(&self, end: End) -> Expr {
        let offset = self.source_offset + if end == End::Destination { self.address_len } else { 0 };
        Expr::LoadPayload { base: PayloadBase::NetworkHeader as u32, offset, len: self.address_len }
    }
}

pub fn transport(offset: u32, len: u32) -> Expr {
    Expr::LoadPayload { base: PayloadBase::TransportHeader as u32, offset, len }
}

/// Tests for UDP, and loads one of its ports.
pub fn udp_port(end: End) -> Vec<Expr> {
    vec![
        Expr::LoadMeta(MetaKeys::L4Proto as u32),
        Expr::Equals(vec![UDP]),
        transport(if end == End::Source { 0 } else { 2 }, 2),
    ]
}

/// Tests the link that a packet came in by or will leave by, with `Expr::Equals` or `Expr::Differs`.
pub fn link(end: End, test: fn(Vec<u8>) -> Expr, name: &str) -> Vec<Expr> {
    let key = if end == End::Source { MetaKeys::Iifname } else { MetaKeys::Oifname };
    vec![Expr::LoadMeta(key as u32), test(format!("{name:\0<16}").into_bytes())]
}
