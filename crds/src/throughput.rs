//! The `throughput` section: what users ask for, the runs that the operator schedules, and their results.

use std::{fmt, net::IpAddr, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    condition::reasons,
    value::{Interface, Invalid, Port, Span, address, schema},
};

/// Any new value of this annotation on a policy asks for a round now.
pub const MEASURE_NOW: &str = "meshpath.io/measure-now";

/// Measures the bandwidth between pairs of the selected nodes, in both modes. Each run fills their links for a moment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Throughput {
    /// How often each node is measured, from 1m to 720h.
    pub interval: Span<60, 2_592_000>,
    /// How long each of a run's four transfers lasts, from 1s to 30s.
    pub duration: Span<1, 30>,
    /// The least rate through the tunnel in each direction, in bit/s, as a number or a quantity such as 2G.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub minimum: Option<Rate>,
    /// The VPN's interface.
    pub interface: Interface,
    /// The TCP port that is open during a run.
    pub port: Port,
}

impl Default for Throughput {
    fn default() -> Self {
        Self {
            interval: Span(6 * 3600),
            duration: Span(3),
            minimum: None,
            interface: Interface::tailscale(),
            port: Port::of(9588),
        }
    }
}

impl Throughput {
    /// By then every step of a run has either finished or timed out.
    pub fn longest_run(&self) -> Duration {
        self.duration.get() * 4 + Duration::from_mins(1)
    }
}

/// Bits per second.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct Rate(pub u64);

impl TryFrom<serde_json::Value> for Rate {
    type Error = Invalid;

    fn try_from(json: serde_json::Value) -> Result<Self, Invalid> {
        let rate = crate::value::quantity(&json).filter(|rate| (1000..=1_000_000_000_000).contains(rate));
        rate.map(Self).ok_or_else(|| Invalid(format!("{json} is not a rate from 1k to 1000G, such as 500M")))
    }
}

schema!(Rate, crate::value::quantity_schema("1k", "1000G", "must be a rate from 1k to 1000G, such as 500M"));

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{} Mbit/s", self.0 / 1_000_000, self.0 / 100_000 % 10)
    }
}

/// The last run that the operator scheduled for this node. Both ends are given the same.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    /// Tells it from every other run.
    #[schemars(length(max = 16))]
    pub id: String,
    /// When it was scheduled.
    #[schemars(length(max = 35))]
    pub started: Time,
    /// A hash of the policy's meshpath.io/measure-now at that time.
    #[schemars(length(max = 16))]
    pub request: String,
    /// It was scheduled only to confirm the one before.
    pub confirming: bool,
    /// The end that connects.
    pub client: End,
    /// The end that listens.
    pub server: End,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct End {
    /// Its name.
    #[schemars(length(max = 253))]
    pub node: String,
    /// Its address inside the tunnel.
    #[schemars(schema_with = "address")]
    pub tunnel: IpAddr,
    /// Its own address, for the baseline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "address")]
    pub outside: Option<IpAddr>,
}

/// What the agent has measured.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Measured {
    /// This node's address inside the tunnel. Without one it is not scheduled.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "address")]
    pub tunnel_address: Option<IpAddr>,
    /// The last run failed or differs from the verdict, so another is wanted soon.
    pub unconfirmed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_run: Option<Outcome>,
}

/// The result of one run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    /// That of the run.
    #[schemars(length(max = 16))]
    pub id: String,
    /// When it ended.
    #[schemars(length(max = 35))]
    pub finished: Time,
    /// The other node.
    #[schemars(length(max = 253))]
    pub peer: String,
    /// Why the tunnel could not be measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub error: Option<String>,
    /// Each direction, through the tunnel and, where the peer's own address can be reached, outside it.
    #[serde(default)]
    #[schemars(length(max = 4), extend("x-kubernetes-list-type" = "atomic"))]
    pub transfers: Vec<Transfer>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Transfer {
    /// The sender's path: Outside for the baseline, and else the one that the tunnel took.
    pub path: Path,
    /// Whether this node was the sender.
    pub sent: bool,
    /// The rate at the receiver.
    pub bits_per_second: u64,
    /// The smallest round trip that TCP saw.
    pub round_trip_micros: u64,
    /// The segments that were sent again.
    pub retransmits: u64,
    /// The packets that the receiver's VPN sockets dropped.
    pub socket_drops: u64,
    /// The IP fragments that the sender made.
    pub fragments: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Path {
    Direct,
    Pod,
    Relay,
    #[default]
    Unknown,
    Outside,
}

reasons! {
    /// Reasons of `ThroughputMet`.
    ThroughputReason {
        /// Both directions reached the minimum, and neither was four times slower than the other.
        Met => True,
        /// Two runs in a row were below the minimum. The message names the likely cause.
        BelowMinimum => False,
        /// In two runs in a row, one direction was four times slower than the other. The message names the likely cause.
        Asymmetric => False,
        /// The first run was slow. Another follows at once to confirm it.
        Unconfirmed => Unknown,
        /// The last run could not finish. Check the peer's agent, and that the tailnet's rules allow the TCP `port`.
        RunFailed => Unknown,
        /// There is no run from the last two intervals. It needs two selected nodes that both have the tunnel.
        NotMeasured => Unknown,
    }
}
