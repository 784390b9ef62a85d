//! What a plan can ask for.

use std::collections::BTreeMap;

use meshpath_crds::{Condition, NodeSpec, PolicyStatus};
use meshpath_telemetry::events::Notice;

use crate::cilium;

#[derive(Debug, PartialEq)]
pub enum Write {
    NodeSpec {
        name: String,
        spec: Box<NodeSpec>,
    },
    NodeConditions {
        name: String,
        conditions: Vec<Condition>,
    },
    RemoveNode {
        name: String,
    },
    /// It is urgent when a condition or the generation changed, and not only a count.
    PolicyStatus {
        name: String,
        status: PolicyStatus,
        urgent: bool,
        notices: Vec<Notice>,
    },
    Finalizers {
        name: String,
        finalizers: Vec<String>,
        notices: Vec<Notice>,
    },
    /// Writes to the ConfigMap `namespace/name`. With `over`, only if that is still its resource version.
    Keys {
        config_map: String,
        keys: Keys,
        over: Option<String>,
    },
    /// Each of these three is named `namespace/name`.
    Pin {
        name: String,
        pin: cilium::Pin,
    },
    RemovePin {
        name: String,
    },
    RestartCilium {
        name: String,
        uid: String,
    },
}

/// The keys to set, and those to remove.
pub type Keys = BTreeMap<&'static str, Option<String>>;

impl Write {
    pub fn name(&self) -> &str {
        match self {
            Self::NodeSpec { name, .. }
            | Self::NodeConditions { name, .. }
            | Self::RemoveNode { name }
            | Self::PolicyStatus { name, .. }
            | Self::Finalizers { name, .. }
            | Self::Pin { name, .. }
            | Self::RemovePin { name }
            | Self::RestartCilium { name, .. }
            | Self::Keys { config_map: name, .. } => name,
        }
    }

    /// What is written, in words.
    pub fn target(&self) -> String {
        let kind = match self {
            Self::NodeSpec { .. } | Self::RemoveNode { .. } => "MeshPathNode",
            Self::NodeConditions { .. } => "the status of MeshPathNode",
            Self::PolicyStatus { .. } => "the status of",
            Self::Finalizers { .. } => "the finalizer of",
            Self::Keys { .. } => "ConfigMap",
            Self::Pin { .. } | Self::RemovePin { .. } => "CiliumNodeConfig",
            Self::RestartCilium { .. } => "Pod",
        };
        format!("{kind} {}", self.name())
    }

    /// The Events to publish on the policy once the write is made.
    pub fn notices(&self) -> &[Notice] {
        match self {
            Self::PolicyStatus { notices, .. } | Self::Finalizers { notices, .. } => notices,
            _ => &[],
        }
    }
}
