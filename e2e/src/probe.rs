//! UDP from a chosen port, to see what a firewall does with it.

use serde_json::Value;

use crate::{Daemon, Host, wait};

/// What became of the datagrams.
#[derive(Debug, PartialEq, Eq)]
pub struct Tally {
    /// Let out by the sender's firewall.
    pub passed: u64,
    /// Dropped by it.
    pub blocked: u64,
    /// Echoed by the far end.
    pub answered: u64,
}

/// A stream of datagrams that runs until it is stopped.
pub struct Stream(Daemon);

/// Whether `host` drops a datagram from `port` to `address`.
#[track_caller]
pub fn is_blocked(host: &Host, port: u16, address: &str) -> bool {
    Tally::parse(&host.sh(&format!("probe -port {port} -to {} -count 1", socket(address, 9)))).blocked == 1
}

/// Starts echoing whatever arrives on `port`.
pub fn echo(host: &Host, port: u16) -> Daemon {
    start(host, &format!("probe -port {port}"))
}

/// Sends `count` datagrams from `port` to an [`echo`] on the same port.
#[track_caller]
pub fn exchange(host: &Host, port: u16, address: &str, count: u64) -> Tally {
    Tally::parse(&host.sh(&format!("probe -port {port} -to {} -count {count} -patience 20s", socket(address, port))))
}

impl Stream {
    /// A datagram each millisecond, to catch a moment in which the firewall is open.
    pub fn at_firewall(host: &Host, port: u16, address: &str) -> Self {
        Self(start(host, &format!("probe -port {port} -to {}", socket(address, 9))))
    }

    /// As fine a stream as leaves the machine time for what is being timed.
    pub fn for_timing(host: &Host, port: u16, address: &str) -> Self {
        Self(start(host, &format!("probe -port {port} -to {} -interval 100us", socket(address, 9))))
    }

    /// Stops, and returns each moment at which the firewall opened or closed, in microseconds since the epoch.
    pub fn flips(self) -> Vec<f64> {
        let output = self.0.stop();
        let tally: Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
        tally["flips"].as_array().unwrap().iter().filter_map(Value::as_f64).collect()
    }

    /// A hundred datagrams a second to an [`echo`], few enough for every queue to ride out a busy machine.
    pub fn to_echo(host: &Host, port: u16, address: &str) -> Self {
        Self(start(host, &format!("probe -port {port} -to {} -interval 10ms -patience 10s", socket(address, port))))
    }

    #[track_caller]
    pub fn stop(self) -> Tally {
        Tally::parse(&self.0.stop())
    }
}

impl Tally {
    #[track_caller]
    fn parse(output: &str) -> Self {
        let last = output.lines().last().unwrap_or_default();
        let json: Value = serde_json::from_str(last).unwrap_or_else(|_| panic!("the probe failed: {output}"));
        let count = |field| json[field].as_u64().unwrap();
        Self { passed: count("passed"), blocked: count("blocked"), answered: count("answered") }
    }
}

fn start(host: &Host, command: &str) -> Daemon {
    let daemon = host.spawn(command);
    wait::until("the probe to start", || daemon.log(), |log| log.starts_with("started"));
    daemon
}

fn socket(address: &str, port: u16) -> String {
    format!("'{}'", std::net::SocketAddr::new(address.parse().unwrap(), port))
}
