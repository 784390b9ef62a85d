//! Bulk TCP, measured by iperf3.

use crate::Host;

/// The rate at the receiver, in Mbit/s, of a transfer from `client` to `server` at `address`.
#[track_caller]
pub fn megabits(client: &Host, server: &Host, address: &str, options: &str) -> f64 {
    let daemon = server.spawn("iperf3 --server");
    server.wait_for("ss -ltn | grep :5201");
    client.wait_for(&format!("ping -c1 -W1 {address}"));
    let result = client.json(&format!("iperf3 --client {address} --json {options}"));
    daemon.stop();
    result["end"]["sum_received"]["bits_per_second"].as_f64().unwrap_or_else(|| panic!("iperf3 failed: {result}")) / 1e6
}
