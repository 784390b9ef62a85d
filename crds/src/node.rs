//! `MeshPathNode`: what the operator tells one agent, and what that agent reports.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use ipnet::IpNet;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use crate::{
    Condition, Mode, Section,
    cilium::CiliumState,
    rollout::{Soak, Wave},
    split_horizon::{ClusterDns, MAX_HOSTS},
    throughput::{Measured, Run},
    value::{self, addresses},
    wireguard::{MAX_LINKS, MAX_MEMBERS, NodeKey, PublicKey},
};

/// The most entries in [`Cluster::underlay`].
pub const MAX_UNDERLAY: usize = 16;
pub const MAX_SERVICE_CIDRS: usize = 16;

/// The sections that this node was given. The operator writes it; edit a MeshPathPolicy instead.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "meshpath.io",
    version = "v1alpha1",
    kind = "MeshPathNode",
    shortname = "mpn",
    category = "meshpath",
    status = "NodeStatus",
    doc = "One node's share of all policies, and what its agent observes. It is named after the node.",
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(
        name = "Guard",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="GuardEnforced")].reason"#
    ),
    printcolumn(name = "Paths", type_ = "string", json_path = r#".status.conditions[?(@.type=="PathsClean")].reason"#),
    printcolumn(
        name = "Buffers",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="BuffersSized")].reason"#
    ),
    printcolumn(
        name = "DNS",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="SplitHorizonServed")].reason"#
    ),
    printcolumn(
        name = "Tunnel",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="TunnelTuned")].reason"#
    ),
    printcolumn(
        name = "CNI",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="CNICompatible")].reason"#
    ),
    printcolumn(
        name = "WireGuard",
        type_ = "string",
        priority = 1,
        json_path = r#".status.conditions[?(@.type=="WireGuardConnected")].reason"#
    ),
    printcolumn(
        name = "Throughput",
        type_ = "string",
        priority = 1,
        json_path = r#".status.conditions[?(@.type=="ThroughputMet")].reason"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct NodeSpec {
    /// What the operator knows about the cluster. It changes without a policy changing.
    #[serde(default)]
    pub cluster: Cluster,
    /// The operator's record of the rollout. The agent does not read it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "atomic"))]
    pub waves: Vec<Wave>,
    // Keyed by name and left undecoded, so that one section from a newer version cannot hide the others.
    #[serde(flatten)]
    #[schemars(schema_with = "sections")]
    pub sections: BTreeMap<String, Assignment>,
}

impl NodeSpec {
    pub fn get(&self, section: Section) -> Option<&Assignment> {
        self.sections.get(section.name())
    }

    /// A section's settings, if it is given and can be read.
    pub fn settings<T: serde::de::DeserializeOwned>(&self, section: Section) -> Option<T> {
        T::deserialize(&*self.get(section)?.settings).ok()
    }

    pub fn set(&mut self, section: Section, assignment: Option<Assignment>) {
        match assignment {
            Some(assignment) => self.sections.insert(section.to_string(), assignment),
            None => self.sections.remove(section.name()),
        };
    }
}

fn sections(generator: &mut SchemaGenerator) -> Schema {
    let properties = Section::iter().map(|section| {
        let mut schema = generator.subschema_for::<Assignment>().to_value();
        schema["description"] = json!(format!("The {section} section, and the policy that it came from."));
        schema["properties"]["settings"] = section.node_schema(generator).to_value();
        (section.name(), schema)
    });
    schemars::json_schema!({"type": "object", "properties": properties.collect::<BTreeMap<_, _>>()})
}

/// One section, as given to one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Assignment {
    /// The policy that won the section.
    #[schemars(length(max = 253))]
    pub policy: String,
    /// That policy's mode.
    pub mode: Mode,
    /// The other policies that have a part in it, where a section is merged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_HOSTS), inner(length(max = 253)), extend("x-kubernetes-list-type" = "atomic"))]
    pub also: Vec<String>,
    /// The hash of the mode and the settings, which the agent reports back.
    #[schemars(length(max = 16))]
    pub hash: String,
    /// How long the agent runs it before it confirms it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soak: Option<Soak>,
    pub settings: Arc<Value>,
}

impl Assignment {
    pub fn new(policy: &str, mode: Mode, settings: Value) -> Self {
        let hash = value::hash(&json!([mode, settings]));
        Self { policy: policy.to_owned(), also: Vec::new(), mode, hash, soak: None, settings: Arc::new(settings) }
    }

    /// One section made of parts from these policies, which come in order of precedence.
    pub fn merged<'a>(policies: impl IntoIterator<Item = (&'a str, Mode)>, settings: Value) -> Option<Self> {
        let mut policies = policies.into_iter();
        let (first, mode) = policies.next()?;
        let mut also: Vec<_> = policies.filter(|(name, _)| *name != first).map(|(name, _)| name.to_owned()).collect();
        also.dedup();
        Some(Self { also, ..Self::new(first, mode, settings) })
    }

    pub fn policies(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.policy).chain(&self.also)
    }

    pub fn is_from(&self, policy: &str) -> bool {
        self.policies().any(|source| source == policy)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Cluster {
    /// The pod ranges on this node's Node object. Not every CNI uses them.
    #[serde(rename = "nodePodCIDRs", skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "addresses::<2>")]
    pub node_pod_cidrs: Vec<IpNet>,
    /// For each address family, the smallest range that holds the pod ranges of all Node objects.
    #[serde(rename = "podCIDRs", skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "addresses::<2>")]
    pub pod_cidrs: Vec<IpNet>,
    /// Addresses that no pod range may cover: this node's, and any other node's that the guard's podCIDRs do cover.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "addresses::<MAX_UNDERLAY>")]
    pub underlay: Vec<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns: Option<ClusterDns>,
    /// The ranges from which Services get their cluster IPs.
    #[serde(rename = "serviceCIDRs", skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "addresses::<MAX_SERVICE_CIDRS>")]
    pub service_cidrs: Vec<IpNet>,
    /// Whether Cilium runs here with the values of the cilium section.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cilium: Option<CiliumState>,
    /// The API server's addresses, which no WireGuard route may capture.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "addresses::<MAX_UNDERLAY>")]
    pub api_servers: Vec<IpAddr>,
    /// The public keys of the nodes that share a WireGuard link with this one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_LINKS * MAX_MEMBERS), extend("x-kubernetes-list-type" = "atomic"))]
    pub peer_keys: Vec<NodeKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Run>,
    /// The Node has the annotation meshpath.io/paused.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
}

/// What the node's agent did with the spec, and what it observes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    /// The generation of the spec that the agent last acted on.
    pub observed_generation: i64,
    /// The pod that wrote this status. Absent when the agent runs outside a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub agent_pod: Option<String>,
    /// Enforcement is stopped, by the annotation or by the file on the host.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// This node's WireGuard public key. The private one never leaves the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_key: Option<PublicKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throughput: Option<Measured>,
    /// Delivery: each section that the agent holds. A section leaves the list once it is reverted.
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub sections: Vec<Delivery>,
    /// Health: one condition for each effect that applies, and the summary Ready.
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl NodeStatus {
    pub fn delivery(&self, section: Section) -> Option<&Delivery> {
        self.sections.iter().find(|delivery| delivery.name == section.name())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    /// The section.
    #[schemars(length(max = 63))]
    pub name: String,
    /// The policy that it came from.
    #[schemars(length(max = 253))]
    pub policy: String,
    /// The hash of the spec that the agent saw.
    #[schemars(length(max = 16))]
    pub hash: String,
    /// Applied: confirmed or, in Audit mode, reported on. Soaking: being tried. Refused or RolledBack: the last good spec
    /// stays in force. Pending: an error on the host is being retried.
    pub state: DeliveryState,
    /// Why it is not Applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub message: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeliveryState {
    Applied,
    Soaking,
    Refused,
    RolledBack,
    Pending,
}

impl DeliveryState {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Refused | Self::RolledBack)
    }
}
