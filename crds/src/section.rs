//! The list of sections.

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::{Display, EnumIter, EnumString, IntoStaticStr};

use crate::{
    ConditionType, PolicySpec, buffers::Buffers, cilium::Cilium, guard::Guard, split_horizon::Proof,
    throughput::Throughput, tunnel::Tunnel, wireguard::NodeLinks,
};

/// A part of a policy that is won, delivered and reverted as a whole.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    EnumIter,
    EnumString,
    IntoStaticStr,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Section {
    Guard,
    Buffers,
    SplitHorizon,
    Tunnel,
    Cilium,
    Wireguard,
    Throughput,
}

impl Section {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The conditions that a node reports while it has this section. The first is the section's own.
    pub fn conditions(self) -> &'static [ConditionType] {
        match self {
            Self::Guard => &[ConditionType::GuardEnforced, ConditionType::PathsClean, ConditionType::CNICompatible],
            Self::Buffers => &[ConditionType::BuffersSized],
            Self::SplitHorizon => &[ConditionType::SplitHorizonServed],
            Self::Tunnel => &[ConditionType::TunnelTuned, ConditionType::CNICompatible],
            Self::Cilium => &[ConditionType::CNICompatible],
            Self::Wireguard => &[ConditionType::WireGuardConnected],
            Self::Throughput => &[ConditionType::ThroughputMet],
        }
    }

    pub fn own_condition(self) -> ConditionType {
        self.conditions()[0]
    }

    /// Whether a change to it goes node by node, and soaks. The others change nothing on the host.
    pub fn is_rolled_out(self) -> bool {
        !matches!(self, Self::SplitHorizon | Self::Throughput)
    }

    /// Whether the section means nothing to an agent that runs from a file.
    pub fn needs_cluster(self) -> bool {
        matches!(self, Self::SplitHorizon | Self::Cilium | Self::Throughput)
    }

    /// What a policy says for this section, if it has it.
    pub fn of(self, spec: &PolicySpec) -> Option<Value> {
        let settings = match self {
            Self::Guard => json!(spec.guard),
            Self::Buffers => json!(spec.buffers),
            Self::SplitHorizon => json!(spec.split_horizon),
            Self::Tunnel => json!(spec.tunnel),
            Self::Cilium => json!(spec.cilium),
            Self::Wireguard => json!(spec.wireguard),
            Self::Throughput => json!(spec.throughput),
        };
        (!settings.is_null()).then_some(settings)
    }

    /// The schema of the settings that a node is given.
    pub(crate) fn node_schema(self, generator: &mut SchemaGenerator) -> Schema {
        match self {
            Self::Guard => generator.subschema_for::<Guard>(),
            Self::Buffers => generator.subschema_for::<Buffers>(),
            Self::SplitHorizon => generator.subschema_for::<Proof>(),
            Self::Tunnel => generator.subschema_for::<Tunnel>(),
            Self::Cilium => generator.subschema_for::<Cilium>(),
            Self::Wireguard => generator.subschema_for::<NodeLinks>(),
            Self::Throughput => generator.subschema_for::<Throughput>(),
        }
    }
}
