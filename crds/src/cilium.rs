//! The `cilium` section.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::value::{Set, Within, text};

/// Keeps Cilium from taking the tunnel's MTU or attaching to it, through a CiliumNodeConfig for each selected node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Cilium {
    /// The MTU of the physical network. This is the gentler fix: Cilium goes on serving traffic from the tailnet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<Within<1280, 65000>>,
    /// The interfaces that Cilium may use, where a final + matches any ending. They must include the one that holds
    /// the node's IP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub devices: Option<Set<Device, 16>>,
    /// Restarts Cilium's agents to load a change, one node at a time, and stops if one does not come back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restart_agents: bool,
}

impl Cilium {
    pub fn pins(&self) -> bool {
        self.mtu.is_some() || self.devices.is_some()
    }
}

text!(Device, 16, r"^[A-Za-z0-9][-A-Za-z0-9_.]{0,14}\+?$", "an interface name, with an optional final \"+\"");

impl Device {
    pub fn matches(&self, link: &str) -> bool {
        self.strip_suffix('+').map_or(link == &**self, |prefix| link.starts_with(prefix))
    }
}

/// What the operator sees of Cilium on one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CiliumState {
    Absent,
    Unpinned,
    Stale,
    NotReady,
    Current,
}
