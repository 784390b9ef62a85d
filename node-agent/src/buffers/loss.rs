//! What the VPN's sockets drop, and what that costs TCP.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use meshpath_telemetry::metrics::float;

const WINDOW: Duration = Duration::from_mins(1);
/// TCP's payload in the tunnel's default MTU.
const MSS_BITS: f64 = 1240.0 * 8.0;

#[derive(Debug, Default)]
pub struct Meter {
    /// Each socket's own count, by inode.
    last: BTreeMap<u32, u32>,
    /// Over every socket that was seen, so that it does not fall when one closes.
    pub dropped: u64,
    /// The time, the drops and the datagrams received.
    readings: VecDeque<(Instant, u64, u64)>,
}

impl Meter {
    /// Takes a reading, and returns the share of datagrams that were dropped over the window, once there is one.
    pub fn read(&mut self, drops: BTreeMap<u32, u32>, received: u64, now: Instant) -> Option<f64> {
        let new = drops.iter().map(|(inode, count)| count.wrapping_sub(self.last.get(inode).copied().unwrap_or(0)));
        self.dropped += new.map(u64::from).sum::<u64>();
        self.last = drops;
        self.readings.retain(|(at, ..)| now.duration_since(*at) <= WINDOW);
        let oldest = self.readings.front().copied();
        self.readings.push_back((now, self.dropped, received));
        oldest.map(|(_, dropped, before)| share(self.dropped - dropped, received.saturating_sub(before)))
    }

    /// What a smaller buffer dropped says nothing about the new one.
    pub fn restart(&mut self) {
        self.readings.clear();
    }
}

pub fn share(dropped: u64, received: u64) -> f64 {
    float(dropped) / float((dropped + received).max(1))
}

/// The most that one TCP stream can carry, in Mbit/s, by Mathis's formula.
pub fn ceiling(loss: f64, round_trip: Duration) -> f64 {
    MSS_BITS / round_trip.as_secs_f64() / loss.sqrt() / 1e6
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loss_is_measured_over_the_window_and_across_a_new_socket() {
        let (mut meter, start) = (Meter::default(), Instant::now());
        assert_eq!(meter.read([(1, 500)].into(), 1000, start), None);
        assert_eq!(meter.read([(2, 20)].into(), 1980, start + WINDOW), Some(0.02));
        assert_eq!(meter.read([(2, 20)].into(), 5000, start + WINDOW * 2), Some(0.0));
        assert_eq!(meter.dropped, 520);
    }

    #[test]
    fn one_percent_at_ten_milliseconds_allows_ten_megabits() {
        assert!((ceiling(0.01, Duration::from_millis(10)) - 9.92).abs() < 1e-9);
    }
}
