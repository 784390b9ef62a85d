//! Conditions, and the reasons that they give.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoStaticStr};

/// Ordered from worst to best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize, JsonSchema)]
pub enum Status {
    False,
    Unknown,
    True,
}

/// The conditions of a node and of a policy, in the order in which they are shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumIter, EnumString, IntoStaticStr)]
pub enum ConditionType {
    Ready,
    Compliant,
    Reconciling,
    Stalled,
    GuardEnforced,
    PathsClean,
    BuffersSized,
    SplitHorizonServed,
    TunnelTuned,
    CNICompatible,
    WireGuardConnected,
    ThroughputMet,
}

/// One cause of a condition's status. A reason always gives the same status.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reason {
    pub name: &'static str,
    pub status: Status,
    /// Its meaning and remedy, for the manual.
    pub help: &'static str,
}

/// Declares a group of reasons. The doc comments become `docs/reasons.md`.
macro_rules! reasons {
    ($(#[$doc:meta])* $group:ident { $($(#[doc = $help:literal])+ $name:ident => $status:ident,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $group {
            $($(#[doc = $help])+ $name,)+
        }

        impl $group {
            pub const ALL: &[$crate::Reason] = &[$($crate::Reason {
                name: stringify!($name),
                status: $crate::Status::$status,
                help: concat!($($help),+),
            },)+];
        }

        impl From<$group> for $crate::Reason {
            fn from(reason: $group) -> Self {
                $group::ALL[reason as usize]
            }
        }
    };
}
pub(crate) use reasons;

reasons! {
    /// Reasons that any condition of a node can give.
    NodeReason {
        /// Every other condition of the node is True. Given by `Ready`.
        AllObserved => True,
        /// No policy gives this node a section, so there is nothing to check. Given by `Ready`.
        NothingAssigned => True,
        /// A condition of the node is False. The message names it. Given by `Ready`.
        NotCompliant => False,
        /// The agent has not finished looking, or a condition is Unknown. Wait, or read that condition.
        NotObserved => Unknown,
        /// The agent cannot read its spec, and keeps the last good one. Correct the named field, or upgrade the agent.
        InvalidSpec => False,
        /// Under the new spec the node lost the API server or a peer, and got it back under the old. Change the policy;
        /// the same spec is not tried again.
        RolledBack => False,
        /// Enforcement is stopped here. Remove the Node's annotation `meshpath.io/paused`, or the file
        /// `/var/lib/meshpath/paused`. Given by `Ready`.
        Paused => Unknown,
        /// A call to the kernel or a write of the state file failed, and will be retried. The message has the error.
        HostError => Unknown,
        /// The node is down or its agent is not running, so its last report is out of date. Look at the agent's pod.
        AgentUnavailable => Unknown,
    }
}

/// The longest message, in bytes.
const MAX_MESSAGE: usize = 1024;

/// One observed aspect of a node or a policy.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What was checked.
    #[serde(rename = "type")]
    #[schemars(length(max = 63))]
    pub kind: String,
    /// True only when the effect was observed. What cannot be observed is Unknown.
    pub status: Status,
    /// The cause, in one word.
    #[schemars(length(max = 63))]
    pub reason: String,
    /// The evidence and, for a failure, what to do next.
    #[schemars(length(max = MAX_MESSAGE))]
    pub message: String,
    /// When the status last changed.
    #[schemars(length(max = 35))]
    pub last_transition_time: Time,
}

impl Condition {
    pub fn new(kind: ConditionType, reason: impl Into<Reason>, message: &str, now: Timestamp) -> Self {
        let reason = reason.into();
        Self {
            kind: kind.to_string(),
            status: reason.status,
            reason: reason.name.to_owned(),
            message: clip(message),
            last_transition_time: crate::value::stored_time(now),
        }
    }

    pub fn is(&self, kind: ConditionType) -> bool {
        self.kind == <&str>::from(kind)
    }

    /// Keeps the earlier transition time where the status has not changed.
    #[must_use]
    pub fn following(mut self, earlier: &[Self]) -> Self {
        if let Some(same) = earlier.iter().find(|old| old.kind == self.kind && old.status == self.status) {
            self.last_transition_time = same.last_transition_time.clone();
        }
        self
    }

    /// The `Ready` condition of a node that has these other conditions.
    pub fn summary(conditions: &[Self], now: Timestamp) -> Self {
        let worst = conditions.iter().map(|condition| condition.status).min();
        let named = conditions.iter().filter(|condition| Some(condition.status) == worst);
        let named = crate::value::few(named.map(|condition| format!("{} ({})", condition.kind, condition.reason)));
        let (reason, message) = match worst {
            None => (NodeReason::NothingAssigned, "No policy applies to this node.".to_owned()),
            Some(Status::True) => (NodeReason::AllObserved, "Every effect was observed.".to_owned()),
            Some(Status::Unknown) => (NodeReason::NotObserved, format!("Unknown: {named}.")),
            Some(Status::False) => (NodeReason::NotCompliant, format!("False: {named}.")),
        };
        Self::new(ConditionType::Ready, reason, &message, now)
    }
}

/// Fits a message to the schema. Messages quote process and peer names, so control characters are blanked.
pub fn clip(message: &str) -> String {
    let mut message = message.replace(char::is_control, " ");
    if message.len() > MAX_MESSAGE {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE - 3));
        message.push('…');
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(reason: NodeReason, second: i64) -> Condition {
        Condition::new(ConditionType::GuardEnforced, reason, "", Timestamp::from_second(second).unwrap())
    }

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let earlier = [at(NodeReason::NotObserved, 1)];
        assert_eq!(at(NodeReason::HostError, 9).following(&earlier).last_transition_time.0.as_second(), 1);
        assert_eq!(at(NodeReason::InvalidSpec, 9).following(&earlier).last_transition_time.0.as_second(), 9);
    }

    #[test]
    fn the_summary_takes_the_worst_status() {
        let summary = |reasons: &[NodeReason]| {
            Condition::summary(&reasons.iter().map(|&r| at(r, 0)).collect::<Vec<_>>(), Timestamp::UNIX_EPOCH).status
        };
        assert_eq!(summary(&[NodeReason::AllObserved]), Status::True);
        assert_eq!(summary(&[NodeReason::AllObserved, NodeReason::HostError]), Status::Unknown);
        assert_eq!(summary(&[NodeReason::InvalidSpec, NodeReason::HostError]), Status::False);
    }

    #[test]
    fn a_message_fits_the_schema_and_holds_no_terminal_codes() {
        assert!(clip(&"é".repeat(900)).len() <= MAX_MESSAGE);
        assert_eq!(clip("a\u{1b}[2J\nb"), "a [2J b");
    }
}
