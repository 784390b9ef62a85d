//! Watching, and provoking, the choice of path between the tailscaled of node 1 and that of node 2.
//!
//! Each choice is a race between the LAN and the pod network. A scenario that left it to chance would be flaky, so it
//! can also take the LAN out of the race.

use std::net::SocketAddr;

use crate::{Host, Lab, wait};

/// The port that tailscaled listens on, on every node.
pub const PORT: u16 = 41641;
pub const LAN: &[&str] = &["eth0"];
pub const OVERLAY: &[&str] = &["flannel.1", "flannel-v6.1"];

pub struct Pair([Host; 2]);

/// How many choices each daemon had logged at some moment.
#[derive(Default)]
pub struct Mark([usize; 2]);

pub fn on_pod_network(address: &SocketAddr) -> bool {
    let address = address.ip().to_string();
    address.starts_with("10.42.") || address.starts_with("2001:db8:42:")
}

impl Pair {
    pub fn of(lab: &Lab) -> Self {
        Self([lab.node(1), lab.node(2)])
    }

    #[track_caller]
    pub fn on_both(&self, commands: &str) {
        for node in &self.0 {
            node.sh(commands);
        }
    }

    /// Makes both daemons forget their path and look for one again. Returns when each has reached the other, through
    /// the relay if need be.
    pub fn choose_again(&self) {
        self.on_both("tailscale debug rebind");
        for (node, peer) in self.0.iter().zip(["100.64.0.2", "100.64.0.1"]) {
            // This is `tailscale ping`, without the second that it sleeps afterwards.
            node.wait_for(&format!(
                "curl -fsS --max-time 2 --unix-socket /run/tailscale/tailscaled.sock -X POST \
                   'http://local-tailscaled.sock/localapi/v0/ping?ip={peer}&type=disco' | grep '\"Err\":\"\"'"
            ));
        }
    }

    /// The direct path that each side is using now, if any.
    pub fn paths(&self) -> [Option<SocketAddr>; 2] {
        [(&self.0[0], "n2"), (&self.0[1], "n1")].map(|(node, peer)| {
            let status = node.json("tailscale status --json");
            let peer = status["Peer"].as_object()?.values().find(|found| found["HostName"] == peer)?;
            peer["CurAddr"].as_str()?.parse().ok()
        })
    }

    /// Lets both choose again until both are on a path that `wanted` accepts.
    #[track_caller]
    pub fn choose_until(&self, what: &str, wanted: impl Fn(&SocketAddr) -> bool) -> [SocketAddr; 2] {
        let choose = || {
            self.choose_again();
            self.paths()
        };
        let both = |paths: &[Option<SocketAddr>; 2]| paths.iter().all(|path| path.as_ref().is_some_and(&wanted));
        wait::until(what, choose, both).map(Option::unwrap)
    }

    /// Runs `action` while the daemons cannot hear each other on these links. The relay and STUN stay in reach.
    pub fn with_links_closed<T>(&self, links: &[&str], action: impl FnOnce() -> T) -> T {
        self.on_both(&format!(
            "nft 'add table inet lab; add chain inet lab input {{ type filter hook input priority 0; }}; \
                  add rule inet lab input iifname {{ {} }} udp sport {PORT} udp dport {PORT} drop'",
            links.iter().map(|link| format!("\"{link}\"")).collect::<Vec<_>>().join(", "),
        ));
        let result = action();
        self.on_both("nft delete table inet lab");
        result
    }

    /// Limits what both nodes send on these links.
    pub fn shape(&self, links: &[&str], megabits: u32) {
        for link in links {
            self.on_both(&format!("tc qdisc replace dev {link} root tbf rate {megabits}mbit burst 128kb latency 30ms"));
        }
    }

    pub fn mark(&self) -> Mark {
        Mark(self.0.each_ref().map(|node| choices(node).len()))
    }

    /// The address of every switch that either daemon has logged since `mark`.
    pub fn choices_since(&self, mark: &Mark) -> Vec<SocketAddr> {
        self.0.iter().zip(mark.0).flat_map(|(node, seen)| choices(node).into_iter().skip(seen)).collect()
    }
}

fn choices(node: &Host) -> Vec<SocketAddr> {
    let log = node.sh(r"sed -n 's/.* now using \([^ ]*\).*/\1/p' $HOME/log/$HOSTNAME-tailscaled.log");
    // A daemon in a pod listens on another port, and rightly has a pod address.
    log.lines().map(|address| address.parse::<SocketAddr>().unwrap()).filter(|address| address.port() == PORT).collect()
}
