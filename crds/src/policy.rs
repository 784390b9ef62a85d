//! `MeshPathPolicy`: what users write.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Condition, Section,
    buffers::Buffers,
    cilium::Cilium,
    condition::reasons,
    guard::Guard,
    rollout::Rollout,
    selector::Selector,
    split_horizon::SplitHorizon,
    throughput::Throughput,
    tunnel::Tunnel,
    value::{self, Invalid, List},
    wireguard::{self, Link, MAX_LINKS},
};

/// The most nodes that a policy's status lists.
pub const MAX_LISTED_NODES: usize = 20;
/// The most lost sections that a policy's status lists.
pub const MAX_OVERRIDES: usize = 32;

const CLUSTER_WIDE: &str = "must be empty in a policy with splitHorizon, which is cluster-wide";

/// What to keep true on the selected nodes. Every section is optional, and an absent one is left alone.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "meshpath.io",
    version = "v1alpha1",
    kind = "MeshPathPolicy",
    shortname = "mpp",
    category = "meshpath",
    status = "PolicyStatus",
    doc = "Keeps a mesh VPN on the selected nodes fast, and reports what was observed on each.",
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"),
    printcolumn(name = "Priority", type_ = "integer", json_path = ".spec.priority"),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(
        name = "Compliant",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Compliant")].status"#
    ),
    printcolumn(name = "Selected", type_ = "integer", json_path = ".status.selectedNodes"),
    printcolumn(name = "Applied", type_ = "integer", json_path = ".status.appliedNodes"),
    printcolumn(name = "Passing", type_ = "integer", json_path = ".status.compliantNodes"),
    printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].reason"#),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.splitHorizon) || !has(self.nodeSelector) \
             || (!has(self.nodeSelector.matchLabels) || size(self.nodeSelector.matchLabels) == 0) \
             && (!has(self.nodeSelector.matchExpressions) || size(self.nodeSelector.matchExpressions) == 0)",
    "message": CLUSTER_WIDE, "fieldPath": ".nodeSelector",
}]))]
pub struct PolicySpec {
    /// Enforce changes nodes. Audit changes nothing, and says what Enforce would change.
    #[serde(default)]
    pub mode: Mode,
    /// The nodes that the policy applies to. Empty selects every node.
    #[serde(default, skip_serializing_if = "Selector::is_empty")]
    pub node_selector: Selector,
    /// Where two policies give a node the same section: Enforce beats Audit, then the higher priority wins, then the
    /// name that sorts first.
    #[serde(default)]
    #[schemars(range(min = i32::MIN, max = i32::MAX))]
    pub priority: i32,
    #[serde(default)]
    pub rollout: Rollout,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guard: Option<Guard>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub buffers: Option<Buffers>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split_horizon: Option<SplitHorizon>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<Tunnel>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cilium: Option<Cilium>,
    /// Split-tunnel kernel WireGuard links. Where two policies give a node the same interface, one link is lost whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["interface"]))]
    pub wireguard: Option<List<Link, MAX_LINKS>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throughput: Option<Throughput>,
}

impl PolicySpec {
    /// Decodes a spec, and refuses all that the API server would.
    pub fn parse(json: &serde_json::Value) -> Result<Self, Invalid> {
        let spec: Self = value::decode("spec", json)?;
        spec.node_selector.validate()?;
        wireguard::validate(spec.wireguard.as_deref().unwrap_or_default())?;
        if spec.split_horizon.is_some() && !spec.node_selector.is_empty() {
            return Err(Invalid(format!("spec.nodeSelector: {CLUSTER_WIDE}")));
        }
        Ok(spec)
    }
}

// Declared in order of precedence.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Enforce,
    Audit,
}

/// How far the policy has been delivered, and what its nodes observe.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
// Without a status, kstatus would read a new policy as already Current.
#[schemars(extend("default" = {"observedGeneration": -1}))]
pub struct PolicyStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// Ready, Reconciling and Stalled describe delivery. Compliant describes health.
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// How many nodes the selector matches.
    pub selected_nodes: i32,
    /// How many of them have applied this generation or, in Audit mode, reported on it.
    pub applied_nodes: i32,
    /// How many of them report every condition of this policy True.
    pub compliant_nodes: i32,
    /// The sections that this policy lost to others.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_OVERRIDES), extend("x-kubernetes-list-type" = "atomic"))]
    pub overridden: Vec<Overridden>,
    /// The selected nodes, worst first. The list is capped; each MeshPathNode has the full report.
    #[schemars(length(max = MAX_LISTED_NODES), extend("x-kubernetes-list-type" = "atomic"))]
    pub nodes: Vec<NodeSummary>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Overridden {
    /// The section that was lost.
    pub section: Section,
    /// The policy that won it.
    #[schemars(length(max = 253))]
    pub by: String,
    /// On how many nodes.
    pub nodes: i32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeSummary {
    /// The node's name.
    #[schemars(length(max = 253))]
    pub name: String,
    /// Its conditions for the sections that it has from this policy.
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

reasons! {
    /// Reasons of a policy's `Ready`. `Reconciling` and `Stalled` repeat the reason while they are True.
    DeliveryReason {
        /// Every selected node that is up has applied this generation or, in Audit mode, reported on it.
        Applied => True,
        /// Reconciling: the named nodes have yet to apply this generation. If it lasts, look at their agents.
        WaitingForNodes => False,
        /// Reconciling: the operator could not write a cluster object, and will retry. The message has the error.
        WriteFailed => False,
        /// Reconciling: the policy is being deleted, and the named nodes have yet to revert.
        Reverting => False,
        /// Stalled: a node refused a section, and keeps its last good one. The message says why; correct the policy.
        Refused => False,
        /// Stalled: a node lost its connections under the new spec, and went back to its last good one. No other node
        /// is given it. Revert the change.
        RolledBack => False,
        /// Stalled: a WireGuard link names a node that the policy does not select. Widen `nodeSelector`.
        MemberNotSelected => False,
        /// Stalled: the operator cannot read the policy, and nodes keep what they had. Correct the named field, or
        /// upgrade the operator.
        InvalidPolicy => False,
    }
}

reasons! {
    /// Reasons of a policy's `Compliant`.
    ComplianceReason {
        /// Every condition of this policy is True on every selected node.
        AllNodesCompliant => True,
        /// A condition is False on the named nodes. `status.nodes` lists them first.
        NodesNotCompliant => False,
        /// A condition is Unknown on the named nodes. `status.nodes` says why.
        NodesUnknown => Unknown,
        /// The selector matches no node. Check `nodeSelector`.
        NoNodesSelected => Unknown,
        /// The policy has no section, or lost every one to others. See `status.overridden`.
        NothingInForce => Unknown,
    }
}
