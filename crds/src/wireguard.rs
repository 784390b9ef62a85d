//! The `wireguard` section: links as users write them, and as one node is given them.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Mode,
    condition::reasons,
    value::{Cidr, Interface, Invalid, List, ObjectName, Port, Set, Within, overlap, parse_prefix, schema, text},
};

pub const MAX_LINKS: usize = 8;
pub const MAX_MEMBERS: usize = 64;
const DEFAULT_PORT: u16 = 51820;
const WHO: &str = "give either node, or name and publicKey";
const RESTRICTED: &str = "needs an endpoint on every member";

/// One kernel WireGuard network, described once for every end. Only its members' addresses and routes enter it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.restrictPort) || !self.restrictPort || self.members.all(m, has(m.endpoint))",
    "message": RESTRICTED, "fieldPath": ".restrictPort",
}]))]
pub struct Link {
    /// The interface to create on each member node.
    pub interface: Interface,
    /// The UDP port on each member node; 51820 if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listen_port: Option<Port>,
    /// Drops packets to that port unless they come from a member's endpoint.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restrict_port: bool,
    /// The entry of the Secret meshpath-wireguard that holds a preshared key for every pair.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preshared_key: Option<SecretEntry>,
    /// Every end of the link.
    pub members: List<Member, MAX_MEMBERS>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.node) != has(self.name) && has(self.name) == has(self.publicKey)", "message": WHO,
}]))]
pub struct Member {
    /// A node, which the policy must select. It makes its own key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<ObjectName>,
    /// A name for a peer outside the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<ObjectName>,
    /// That peer's public key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_key: Option<PublicKey>,
    /// Its address inside the tunnel, such as 10.100.0.1/24.
    pub address: Address,
    /// The IP address at which the others reach it, with a port if that is not listenPort.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
    /// The ranges behind it. A node forwards and masquerades for these alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routes: Option<Set<Cidr, 16>>,
    /// The seconds between the keepalives that it sends, if it is behind NAT.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persistent_keepalive: Option<Within<1, 65535>>,
}

text!(PublicKey, 44, "^[A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]=$", "a public key, as `wg pubkey` prints it");
text!(SecretEntry, 63, "^[A-Za-z0-9][-A-Za-z0-9_.]*$", "the name of an entry in a Secret");

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(pub IpNet);

impl TryFrom<String> for Address {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        parse_prefix(&text).map(Self)
    }
}

schema!(Address, {
    "type": "string", "maxLength": 43,
    "x-kubernetes-validations": [{"rule": "isCIDR(self)", "message": "must be an address with its prefix, such as 10.100.0.1/24"}],
});

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, try_from = "String")]
pub enum Endpoint {
    Address(IpAddr),
    WithPort(SocketAddr),
}

impl TryFrom<String> for Endpoint {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let with_port = text.parse().ok().filter(|socket: &SocketAddr| socket.port() != 0).map(Self::WithPort);
        with_port
            .or(text.parse().ok().map(Self::Address))
            .ok_or_else(|| Invalid(format!("{text:?} is not an IP address, with an optional port")))
    }
}

schema!(Endpoint, {
    "type": "string", "maxLength": 53,
    "pattern": r"^([0-9]{1,3}(\.[0-9]{1,3}){3}(:[1-9][0-9]{0,4})?|[0-9A-Fa-f]*:[0-9A-Fa-f:]+|\[[0-9A-Fa-f:]+\]:[1-9][0-9]{0,4})$",
});

impl Member {
    pub fn name(&self) -> &str {
        self.node.as_deref().or(self.name.as_deref()).unwrap_or_default()
    }

    pub fn routes(&self) -> impl Iterator<Item = IpNet> {
        self.routes.iter().flat_map(|routes| routes.iter().map(Cidr::net))
    }

    /// All that the others send to it: its own address, and its routes.
    pub fn ranges(&self) -> impl Iterator<Item = IpNet> {
        std::iter::once(self.address.0.addr().into()).chain(self.routes())
    }
}

impl Link {
    pub fn port(&self) -> u16 {
        self.listen_port.map_or(DEFAULT_PORT, |port| port.get())
    }

    pub fn endpoint_of(&self, member: &Member) -> Option<SocketAddr> {
        member.endpoint.map(|endpoint| match endpoint {
            Endpoint::Address(address) => (address, self.port()).into(),
            Endpoint::WithPort(socket) => socket,
        })
    }

    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.members.iter().filter_map(|member| member.node.as_deref())
    }

    /// The faults that are the same on every node. Most cost too much for the API server to check.
    fn validate(&self) -> Result<(), String> {
        if self.restrict_port && self.members.iter().any(|member| member.endpoint.is_none()) {
            return Err(format!("restrictPort: {RESTRICTED}"));
        }
        for (index, member) in self.members.iter().enumerate() {
            if member.node.is_some() == member.name.is_some() || member.name.is_some() != member.public_key.is_some() {
                return Err(format!("members[{index}]: {WHO}"));
            }
            for earlier in &self.members[..index] {
                if earlier.name() == member.name()
                    || (member.public_key.is_some() && earlier.public_key == member.public_key)
                {
                    return Err(format!("members[{index}]: has the name or the key of {}", earlier.name()));
                }
                if let Some(shared) = member.ranges().find(|ours| earlier.ranges().any(|theirs| overlap(ours, &theirs)))
                {
                    return Err(format!(
                        "members[{index}]: {shared} overlaps the address or a route of {}",
                        earlier.name()
                    ));
                }
            }
        }
        Ok(())
    }
}

pub(crate) fn validate(links: &[Link]) -> Result<(), Invalid> {
    links.iter().enumerate().try_for_each(|(index, link)| {
        let repeated = links[..index].iter().any(|earlier| earlier.interface == link.interface);
        let checked =
            if repeated { Err(format!("interface: {} is listed twice", link.interface)) } else { link.validate() };
        checked.map_err(|why| Invalid(format!("spec.wireguard[{index}].{why}")))
    })
}

/// The links that one node is on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeLinks {
    /// Which member this node is.
    pub node: ObjectName,
    /// They may come from several policies.
    pub links: List<NodeLink, MAX_LINKS>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeLink {
    /// The mode of the policy that it came from.
    pub mode: Mode,
    pub link: Link,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeKey {
    /// A node that shares a link with this one.
    #[schemars(length(max = 253))]
    pub node: String,
    /// The key in its status.
    pub public_key: PublicKey,
}

reasons! {
    /// Reasons of `WireGuardConnected`.
    WireGuardReason {
        /// Each peer that should be active has a recent handshake, its ranges route through the tunnel, and a public
        /// address does not.
        Connected => True,
        /// The link is absent or differs. In Audit mode this says what Enforce would create.
        NotConfigured => False,
        /// Nothing comes back from the named peers. Check that they are up, and that UDP reaches their endpoints.
        NoHandshake => False,
        /// The named peers' handshakes arrive and never complete. Their preshared keys differ, or replies are lost.
        HandshakeRejected => False,
        /// The preshared key cannot be read, so the links were refused until it can. Add it to the Secret `meshpath-wireguard`.
        PresharedKeyMissing => False,
        /// This kernel has no WireGuard. Use Linux 5.6 or later, with the module.
        KernelUnsupported => False,
        /// Another route or rule takes a member's range, or sends public traffic into the tunnel. Remove it.
        NotRouted => False,
        /// This member has `routes`, but another firewall's FORWARD policy drops them, or IPv6 forwarding is off. The
        /// message has the command.
        ForwardBlocked => False,
        /// A range would capture the API server, a peer's endpoint, this node's own address, the pod or Service range,
        /// or a range of another link. It was refused. Narrow it.
        RouteCaptures => False,
        /// The interface exists and MeshPath did not create it, or its port is in use. It was refused. Pick another.
        InterfaceTaken => False,
        /// The named peers were only just added, or have no key yet. If it lasts, look at their agents.
        Connecting => Unknown,
        /// No peer has an endpoint or a keepalive that would make it active, so there is nothing to observe.
        NoActivePeer => Unknown,
    }
}
