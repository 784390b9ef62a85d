//! How a change reaches the nodes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::value::{Invalid, Span, schema};

/// On a Node, any value but `false` stops enforcement there.
pub const PAUSED: &str = "meshpath.io/paused";

pub type Soak = Span<0, 3600>;

/// How a change or a revert reaches the nodes: one first, and then a few at a time.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Rollout {
    /// The most nodes that may be trying a change at once, as a number or a percentage, which is rounded down to at
    /// least one. 100% also skips the single first node.
    pub max_unavailable: Budget,
    /// How long a node runs a new spec, from 0s to 1h, before it checks its connections and confirms it.
    pub soak: Soak,
}

impl Default for Rollout {
    fn default() -> Self {
        Self { max_unavailable: Budget::Percent(25), soak: Span(10) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value", into = "serde_json::Value")]
pub enum Budget {
    Nodes(usize),
    Percent(usize),
}

impl Budget {
    pub const ALL: Self = Self::Percent(100);

    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Nodes(count) => count,
            Self::Percent(percent) => (nodes * percent / 100).max(1),
        }
    }
}

impl TryFrom<serde_json::Value> for Budget {
    type Error = Invalid;

    fn try_from(json: serde_json::Value) -> Result<Self, Invalid> {
        let nodes = json.as_u64().and_then(|count| count.try_into().ok()).filter(|&count| count > 0).map(Self::Nodes);
        let percent = (1..=100).find(|percent| json == format!("{percent}%")).map(Self::Percent);
        nodes.or(percent).ok_or_else(|| Invalid(format!("{json} is not {EXPECTED}")))
    }
}

impl From<Budget> for serde_json::Value {
    fn from(budget: Budget) -> Self {
        match budget {
            Budget::Nodes(count) => count.into(),
            Budget::Percent(percent) => format!("{percent}%").into(),
        }
    }
}

const EXPECTED: &str = "a number from 1, or a percentage from 1% to 100%";

schema!(Budget, {
    "x-kubernetes-int-or-string": true, "maxLength": 4, "pattern": "^([1-9][0-9]?|100)%$",
    "x-kubernetes-validations": [{"rule": "type(self) == string || self >= 1", "message": format!("must be {EXPECTED}")}],
});

/// The last change to one section of a node. Until the agent has settled it, the node holds one of the policy's slots.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Wave {
    /// The section.
    #[schemars(length(max = 63))]
    pub section: String,
    /// The policy that gave it, or that took it away.
    #[schemars(length(max = 253))]
    pub policy: String,
    /// A hash of the change, which is the same on every node that gets it. Empty for a revert.
    #[schemars(length(max = 16))]
    pub target: String,
    /// When it was given.
    #[schemars(length(max = 35))]
    pub since: Time,
    /// The node was new or away, so the change took no slot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub free: bool,
}
