//! The `tunnel` section.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    condition::reasons,
    value::{Interface, Invalid, schema},
};

/// The least that IPv6 allows, and tailscaled's default.
pub const MIN_MTU: u32 = 1280;
const MAX_MTU: u32 = 65000;

/// Tunes the VPN's interface and those that carry it. A field that is left out is left alone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tunnel {
    /// The VPN's interface: a TUN device or a kernel WireGuard link.
    #[serde(default = "Interface::tailscale")]
    pub interface: Interface,
    /// Auto, or a number from 1280 up to what the routes to the peers can carry. A larger one is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<Mtu>,
    /// Turns rx-udp-gro-forwarding on and rx-gro-list off, on the interfaces that carry the tunnel. It helps subnet
    /// routers and exit nodes.
    #[serde(rename = "udpGROForwarding", default, skip_serializing_if = "std::ops::Not::not")]
    pub udp_gro_forwarding: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub enum Mtu {
    Auto,
    #[serde(untagged)]
    Fixed(u32),
}

impl TryFrom<serde_json::Value> for Mtu {
    type Error = Invalid;

    fn try_from(json: serde_json::Value) -> Result<Self, Invalid> {
        let fixed = json.as_u64().and_then(|mtu| mtu.try_into().ok()).filter(|mtu| (MIN_MTU..=MAX_MTU).contains(mtu));
        let auto = (json == "Auto").then_some(Self::Auto);
        auto.or(fixed.map(Self::Fixed))
            .ok_or_else(|| Invalid(format!("{json} is not Auto or a number from {MIN_MTU} to {MAX_MTU}")))
    }
}

schema!(Mtu, {
    "x-kubernetes-int-or-string": true, "maxLength": 8,
    "x-kubernetes-validations": [{
        "rule": format!("type(self) == string ? self == 'Auto' : self >= {MIN_MTU} && self <= {MAX_MTU}"),
        "message": format!("must be Auto or a number from {MIN_MTU} to {MAX_MTU}"),
    }],
});

reasons! {
    /// Reasons of `TunnelTuned`.
    TunnelReason {
        /// The MTU and the offloads were read back as wanted, and the MTU fits the routes to the peers.
        Tuned => True,
        /// The MTU or an offload differs. In Audit mode this says what Enforce would set.
        NotTuned => False,
        /// The policy's `mtu` would fragment, which stops bulk TCP while pings still pass. It was refused, and the
        /// message gives the largest safe value.
        WouldFragment => False,
        /// Someone else has set an MTU that fragments. Set `mtu: Auto`, and remove the script that sets it.
        UnsafeMTU => False,
        /// The named peers answer small packets and not full-size ones, so the MTU was put back. Set a lower `mtu`, or
        /// mend the path. It is tried again after ten minutes.
        PeerCannotTakeMTU => False,
        /// The kernel (before 5.12) or the driver cannot change the offloads. Remove `udpGROForwarding` for this node.
        OffloadUnsupported => False,
        /// `interface` is neither a TUN device nor a WireGuard link, and was refused. Name the VPN's own.
        NotATunnel => False,
        /// The interface is absent or down. Start the VPN; it is tuned as soon as it appears.
        NoInterface => Unknown,
        /// There is no route to a peer and no default route, so what the underlay can carry is not known.
        NoUnderlay => Unknown,
    }
}
