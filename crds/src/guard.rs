//! The `guard` section.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    condition::reasons,
    value::{Cidr, Port, Set},
};

/// Keeps the VPN from choosing a path over the pod network. A list that is left out is discovered.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Guard {
    /// The cluster's pod ranges, IPv4 and IPv6. Replaces discovery from the node's links and routes.
    #[serde(rename = "podCIDRs", skip_serializing_if = "Option::is_none")]
    pub pod_cidrs: Option<Set<Cidr, 64>>,
    /// The VPN's UDP listen ports, which are kept off the pod network. Replaces discovery from its sockets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excluded_ports: Option<Set<Port, 32>>,
}

reasons! {
    /// Reasons of `GuardEnforced`.
    GuardReason {
        /// The kernel's copy of table `inet meshpath` was read back, and matches.
        Enforced => True,
        /// The table is absent or differs. In Audit mode this says what Enforce would install.
        NotEnforced => False,
        /// A pod range covers a node's own address, and would block the VPN's good path. The spec was refused, and the
        /// last good one is kept. Narrow `podCIDRs`.
        CoversUnderlay => False,
        /// The other nodes' pod ranges cannot be told from this node's links and routes. Set `podCIDRs`.
        NoPodRanges => Unknown,
        /// No VPN is listening on this node. Start it, or set `excludedPorts`. A guard already in place stays.
        NoPorts => Unknown,
    }
}
