//! Keeps what was discovered while a CNI or the VPN restarts.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::cni::PodRanges;

/// How long a range outlives its route, once the CNI is seen to be working.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub ranges: PodRanges,
    pub ports: BTreeSet<u16>,
}

/// The ranges that have gone, and since when.
#[derive(Default)]
pub struct Fading(BTreeMap<IpNet, Instant>);

impl Fading {
    /// Adds to `seen` each range from `before` that may only be missing because the CNI is restarting.
    pub fn merge(&mut self, before: &PodRanges, mut seen: PodRanges, now: Instant) -> PodRanges {
        let earlier = std::mem::take(&mut self.0);
        let mut keep = |net: &&IpNet| {
            if seen.own.contains(net) || seen.remote.contains(net) {
                return false;
            }
            if !seen.knows_remote_like(net) {
                return true;
            }
            let since = *self.0.entry(**net).or_insert(earlier.get(net).copied().unwrap_or(now));
            now.duration_since(since) < GRACE
        };
        let own: Vec<_> = before.own.iter().filter(&mut keep).collect();
        let remote: Vec<_> = before.remote.iter().filter(&mut keep).collect();
        seen.own.extend(own);
        seen.remote.extend(remote);
        seen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(own: &[&str], remote: &[&str]) -> PodRanges {
        let parse = |nets: &[&str]| nets.iter().map(|net| net.parse().unwrap()).collect();
        PodRanges { own: parse(own), remote: parse(remote) }
    }

    #[test]
    fn ranges_outlast_a_cni_that_is_down_for_any_time() {
        let (mut fading, start) = (Fading::default(), Instant::now());
        let before = ranges(&["10.42.1.0/24"], &["10.42.2.0/24"]);
        assert_eq!(fading.merge(&before, PodRanges::default(), start), before);
        assert_eq!(fading.merge(&before, PodRanges::default(), start + GRACE * 100), before);
    }

    #[test]
    fn a_node_that_left_is_dropped_after_the_grace() {
        let (mut fading, start) = (Fading::default(), Instant::now());
        let (before, seen) = (ranges(&[], &["10.42.2.0/24", "10.42.3.0/24"]), ranges(&[], &["10.42.2.0/24"]));
        assert_eq!(fading.merge(&before, seen.clone(), start), before);
        assert_eq!(fading.merge(&before, seen.clone(), start + GRACE), seen);
    }

    #[test]
    fn a_range_that_moved_to_another_node_stops_being_ours_at_once() {
        let seen = ranges(&[], &["10.42.1.0/24"]);
        assert_eq!(Fading::default().merge(&ranges(&["10.42.1.0/24"], &[]), seen.clone(), Instant::now()), seen);
    }
}
