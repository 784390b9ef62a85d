//! The `buffers` section.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    condition::reasons,
    value::{Invalid, schema},
};

/// Floors for the kernel's socket buffer limits. A node that is already tuned higher keeps its values.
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

schema!(Bytes, {
    "x-kubernetes-int-or-string": true, "maxLength": 20, "pattern": crate::value::QUANTITY,
    "x-kubernetes-validations": [{
        "rule": "isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('4Ki')) \
                 && !quantity(string(self)).isGreaterThan(quantity('1Gi'))",
        "message": "must be a size from 4Ki to 1Gi, such as 7500000 or 8Mi",
    }],
});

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
        /// The limits were read back at or above their floors.
        Sized => True,
        /// A limit is below its floor. In Audit mode this says what Enforce would raise.
        BelowFloor => False,
        /// A limit is below its floor, or hidden, and this node is a container. Set it on the container's host.
        SetOnHost => False,
    }
}
