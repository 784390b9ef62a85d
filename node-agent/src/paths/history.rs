//! Each peer's recent switches. The log gives them as they happen, and the status makes up for lines that it lost.

use std::{
    collections::{BTreeMap, VecDeque},
    net::SocketAddr,
    time::{Duration, Instant},
};

pub const WINDOW: Duration = Duration::from_mins(10);
/// For one peer. More would change no verdict.
const MAX_KEPT: usize = 256;

/// By the short form of the peer's key. A peer that never had a direct path takes no room.
#[derive(Debug, Default)]
pub struct History {
    pub peers: BTreeMap<String, Trail>,
    /// The addresses switched to since these were last taken for the metrics.
    pub uncounted: Vec<SocketAddr>,
}

#[derive(Debug)]
pub struct Trail {
    /// The last direct path.
    pub address: SocketAddr,
    pub switches: VecDeque<(Instant, SocketAddr)>,
    pub relayed_since: Option<Instant>,
    /// What the last status showed instead of `address`. That status may have been older than the log.
    unlogged: Option<SocketAddr>,
}

impl History {
    /// Notes a path that the daemon chose. It also logs a path that it merely confirms, which is no switch.
    pub fn chose(&mut self, peer: &str, address: SocketAddr, now: Instant) {
        let first = Trail { address, switches: VecDeque::new(), relayed_since: None, unlogged: None };
        let trail = self.peers.entry(peer.to_owned()).or_insert(first);
        (trail.relayed_since, trail.unlogged) = (None, None);
        if trail.address != address {
            trail.address = address;
            trail.switches.push_back((now, address));
            trail.switches.drain(..trail.switches.len().saturating_sub(MAX_KEPT));
            self.uncounted.push(address);
        }
    }

    /// Notes the path of every peer that the status lists, and whether it is active.
    pub fn polled(&mut self, peers: &BTreeMap<&str, (Option<SocketAddr>, bool)>, now: Instant) {
        self.peers.retain(|peer, _| peers.contains_key(peer.as_str()));
        for (peer, &(path, active)) in peers {
            match (self.peers.get_mut(*peer), path) {
                (Some(trail), Some(path)) if trail.address != path && trail.unlogged != Some(path) => {
                    (trail.relayed_since, trail.unlogged) = (None, Some(path));
                }
                (_, Some(path)) => self.chose(peer, path, now),
                (Some(trail), None) => trail.relayed_since = active.then(|| trail.relayed_since.unwrap_or(now)),
                (None, None) => {}
            }
        }
        for trail in self.peers.values_mut() {
            trail.switches.retain(|(at, _)| now.duration_since(*at) < WINDOW);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(last: u8) -> SocketAddr {
        ([10, 0, 0, last], 1).into()
    }

    fn poll(history: &mut History, last: u8, now: Instant) -> usize {
        history.polled(&[("p", (Some(address(last)), true))].into(), now);
        history.peers["p"].switches.len()
    }

    #[test]
    fn repeats_are_no_switches_and_old_ones_leave_the_window() {
        let (mut history, now) = (History::default(), Instant::now());
        for last in [1, 1, 2, 2, 2, 1] {
            history.chose("p", address(last), now);
        }
        assert_eq!(poll(&mut history, 1, now), 2);
        assert_eq!(poll(&mut history, 1, now + WINDOW), 0);
    }

    #[test]
    fn a_lost_line_is_made_up_for_and_one_stale_status_is_not_believed() {
        let (mut history, now) = (History::default(), Instant::now());
        assert_eq!([1, 2, 1, 2, 2, 2].map(|last| poll(&mut history, last, now)), [0, 0, 0, 0, 1, 1]);
    }

    #[test]
    fn thousands_of_idle_peers_take_no_room() {
        let names: Vec<_> = (0..5000).map(|number| number.to_string()).collect();
        let mut history = History::default();
        history.chose("left", address(1), Instant::now());
        history.polled(&names.iter().map(|name| (name.as_str(), (None, false))).collect(), Instant::now());
        assert!(history.peers.is_empty());
    }
}
