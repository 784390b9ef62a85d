//! A link's features, as `ethtool -k` shows them.

use std::{collections::BTreeSet, ffi::CStr, io};

use netlink_bindings::ethtool::{IterableBitset, Request};

use super::netlink::{command, query, text};

// The bindings misnumber these two commands: theirs are the ones for ring sizes.
const FEATURES_GET: u8 = 11;
const FEATURES_SET: u8 = 12;

#[derive(Debug, Default)]
pub struct Features {
    pub changeable: BTreeSet<String>,
    pub active: BTreeSet<String>,
}

pub fn read(link: u32) -> io::Result<Features> {
    let mut request = Request::new().op_features_get_do();
    request.header_mut().cmd = FEATURES_GET;
    request.encode().nested_header().push_dev_index(link);
    let features = query(&request, |reply| {
        Some(Features { changeable: names(&reply.get_hw().ok()?), active: names(&reply.get_active().ok()?) })
    });
    match features {
        // Before Linux 5.7, ethtool does not speak netlink.
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::Unsupported) => {
            Ok(Features::default())
        }
        other => Ok(other?.pop().unwrap_or_default()),
    }
}

/// The bits that are set. A set without a mask lists only those.
fn names(set: &IterableBitset<'_>) -> BTreeSet<String> {
    let bits = set.get_bits().into_iter().flat_map(|bits| bits.get_bit());
    bits.filter(|bit| set.get_nomask().is_ok() || bit.get_value().is_ok())
        .filter_map(|bit| bit.get_name().map(text).ok())
        .collect()
}

/// Sets all of them in one step.
pub fn write(link: u32, features: &[(&CStr, bool)]) -> io::Result<()> {
    let mut request = Request::new().op_features_set_do();
    request.header_mut().cmd = FEATURES_SET;
    let mut bits = request.encode().nested_header().push_dev_index(link).end_nested().nested_wanted().nested_bits();
    for &(name, on) in features {
        let bit = bits.nested_bit().push_name(name);
        bits = if on { bit.push_value(()) } else { bit }.end_nested();
    }
    drop(bits);
    command(&request)
}
