//! One table of the `inet` family, as a value that can be written whole and read back for comparison.

mod forward;
mod read;
pub mod rules;
mod write;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::CString,
    ops::RangeInclusive,
};

use netlink_bindings::nftables::Nfgenmsg;

pub use self::{
    forward::forward_blocker,
    read::{counters, holds, read},
    write::{delete, replace},
};

const NFPROTO_INET: u8 = 1;
const NFT_SET_ELEM_INTERVAL_END: [u8; 4] = 1u32.to_be_bytes();

/// Whether the kernel has no nftables, as on some NAS models. Sections other than the guard still work there.
pub fn is_unsupported(error: &std::io::Error) -> bool {
    use rustix::io::Errno;
    matches!(Errno::from_io_error(error), Some(Errno::PROTONOSUPPORT | Errno::OPNOTSUPP | Errno::INVAL))
}

fn inet() -> Nfgenmsg {
    Nfgenmsg { nfgen_family: NFPROTO_INET, ..Nfgenmsg::default() }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Table {
    /// Zero, unless someone has made the table dormant.
    pub flags: u32,
    pub sets: BTreeMap<CString, Set>,
    pub chains: BTreeMap<CString, Chain>,
}

/// Packet counts, by the name of the counter.
pub type Counters = BTreeMap<CString, u64>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Chain {
    pub kind: CString,
    pub hook: u32,
    pub priority: i32,
    pub accepts_by_default: bool,
    pub rules: Vec<Vec<Expr>>,
}

impl Chain {
    pub const INPUT: u32 = 1;
    pub const FORWARD: u32 = 2;
    pub const OUTPUT: u32 = 3;
    const POSTROUTING: u32 = 4;

    pub fn filter(hook: u32, priority: i32, rules: Vec<Vec<Expr>>) -> Self {
        Self { kind: c"filter".into(), hook, priority, accepts_by_default: true, rules }
    }

    pub fn source_nat(priority: i32, rules: Vec<Vec<Expr>>) -> Self {
        Self { kind: c"nat".into(), ..Self::filter(Self::POSTROUTING, priority, rules) }
    }
}

/// One step of a rule. Loads fill a single register, and tests read it.
#[derive(Debug, Clone, PartialEq)]
pub enum Expr {
    LoadMeta(u32),
    LoadPayload {
        base: u32,
        offset: u32,
        len: u32,
    },
    LoadConnection(u32),
    Mask(Vec<u8>),
    Equals(Vec<u8>),
    Differs(Vec<u8>),
    InSet(CString),
    NotInSet(CString),
    Count(CString),
    Drop,
    Masquerade,
    /// Anything else that was read from the kernel.
    Foreign,
}

/// A set of intervals.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Set {
    /// The kernel ignores the type, and `nft` prints the keys by it.
    key_type: u32,
    key_len: u32,
    /// Each key at which an interval starts or, with `true`, after which it has ended.
    bounds: BTreeSet<(Vec<u8>, bool)>,
}

#[derive(Debug, Clone, Copy)]
pub enum Key {
    Ipv4,
    Ipv6,
    Port,
}

impl Set {
    pub fn new(key: Key, intervals: impl IntoIterator<Item = RangeInclusive<u128>>) -> Self {
        let (key_type, key_len): (u32, u32) = match key {
            Key::Ipv4 => (7, 4),
            Key::Ipv6 => (8, 16),
            Key::Port => (13, 2),
        };
        let mut intervals: Vec<_> = intervals.into_iter().map(RangeInclusive::into_inner).collect();
        intervals.sort_unstable();
        // The kernel refuses intervals that overlap.
        intervals.dedup_by(|next, kept| {
            let joined = next.0 <= kept.1.saturating_add(1);
            kept.1 = if joined { kept.1.max(next.1) } else { kept.1 };
            joined
        });
        let largest = u128::MAX >> (128 - 8 * key_len);
        let bytes = |number: u128| number.to_be_bytes()[16 - key_len as usize..].to_vec();
        let bounds = intervals
            .into_iter()
            .flat_map(|(first, last)| [Some((bytes(first), false)), (last < largest).then(|| (bytes(last + 1), true))]);
        Self { key_type, key_len, bounds: bounds.flatten().collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn touching_intervals_join_and_the_last_key_needs_no_end() {
        let set = Set::new(Key::Port, [5..=9, 1..=4, 2..=3, 65535..=65535]);
        let bounds: Vec<_> = set.bounds.into_iter().collect();
        assert_eq!(bounds, [(vec![0, 1], false), (vec![0, 10], true), (vec![255, 255], false)]);
    }
}
