//! The `buffers` section.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    condition::reasons,
    value::{Invalid, schema},
};

/// Sizes the VPN's live sockets, to each floor or to the 7 MiB that tailscaled asks for if that is less, and raises the
/// kernel's limits to the floors. A node that is already tuned higher keeps its values.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Buffers {
    /// The floor for net.core.rmem_max, as bytes or a quantity such as 8Mi, from 4Ki to 1Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rmem_max: Option<Bytes>,
    /// The floor for net.core.wmem_max, in the same form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wmem_max: Option<Bytes>,
}

/// A buffer size.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct Bytes(pub u64);

impl TryFrom<serde_json::Value> for Bytes {
    type Error = Invalid;

    fn try_from(json: serde_json::Value) -> Result<Self, Invalid> {
        crate::value::quantity(&json)
            .filter(|bytes| (4 << 10..=1 << 30).contains(bytes))
            .map(Self)
            .ok_or_else(|| Invalid(format!("{json} is not a size from 4Ki to 1Gi, such as 7500000 or 8Mi")))
    }
}

schema!(Bytes, crate::value::quantity_schema("4Ki", "1Gi", "must be a size from 4Ki to 1Gi, such as 7500000 or 8Mi"));

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            bytes if bytes % (1 << 20) == 0 => write!(f, "{} MiB", bytes >> 20),
            bytes if bytes % (1 << 10) == 0 => write!(f, "{} KiB", bytes >> 10),
            bytes => write!(f, "{bytes} bytes"),
        }
    }
}

reasons! {
    /// Reasons of `BuffersSized`.
    BuffersReason {
        /// The VPN's live sockets have the size that they should, and drop under 1% of what arrives.
        Sized => True,
        /// A live socket is too small. Raising the sysctl does not resize it. Enforce does, where the kernel allows.
        SocketClamped => False,
        /// The limits are high enough, but the live socket could be neither resized nor reopened. Restart tailscaled.
        RestartNeeded => False,
        /// The socket is large enough, and still drops over 1%. The daemon cannot keep up: give it more CPU.
        Dropping => False,
        /// A limit is below its floor, and no VPN socket is open. Enforce raises it.
        BelowFloor => False,
        /// The same on a node that is a container. Set the limit on the container's host.
        SetOnHost => False,
        /// The limits are met, but no VPN socket is open to judge. Kernel WireGuard has none, and needs no `buffers`.
        NoVpnSocket => Unknown,
    }
}
