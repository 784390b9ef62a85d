//! The `splitHorizon` section: the rules that users write, and the proof that agents are asked for.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    condition::reasons,
    value::{DnsLabel, List, Set, addresses, text},
};

/// The TXT record through which CoreDNS tells which revision it has loaded.
pub const REVISION_NAME: &str = "revision.meshpath.internal";

/// The most host patterns, over all policies, that are served at once.
pub const MAX_HOSTS: usize = 256;

/// Answers the cluster's own public names with a Service, so that pods do not reach them through the tunnel.
/// It is cluster-wide, so the policy must leave nodeSelector empty.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SplitHorizon {
    /// The rules. They merge with those of other enforcing policies, and the most specific pattern takes a name.
    pub rules: List<Rule, 32>,
    /// Where the Corefile does not import coredns-custom, as on kubeadm, lets MeshPath keep a marked block in the
    /// Corefile itself. It never edits one that Flux, Argo CD or Helm owns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub edit_corefile: bool,
}

/// Sends A and AAAA lookups of some names to one Service. Other record types still go upstream.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Exact names, or patterns: "*." stands for one label and "**." for one or more.
    pub hosts: Set<HostPattern, 32>,
    /// Names or patterns that no wildcard takes, in this rule or any other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub except: Option<Set<HostPattern, 64>>,
    /// The Service that answers. It must exist and have a cluster IP.
    pub service: ServiceRef,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServiceRef {
    /// The Service's namespace.
    pub namespace: DnsLabel,
    /// The Service's name.
    pub name: DnsLabel,
}

impl std::fmt::Display for ServiceRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

text!(
    /// A host name or a wildcard. Its alphabet holds nothing that a Corefile, a template or a regex gives meaning to,
    /// apart from the dot and the leading stars.
    HostPattern, 253,
    r"^(\*\*?\.)?([a-z0-9_]([-a-z0-9_]{0,61}[a-z0-9_])?\.)*[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$",
    "a lower-case host name, with an optional leading \"*.\" or \"**.\""
);

/// How many labels a pattern adds to its zone. Ordered from most to least specific.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Exact,
    OneLabel,
    Any,
}

impl HostPattern {
    pub fn depth(&self) -> Depth {
        match self.split_once('.') {
            Some(("**", _)) => Depth::Any,
            Some(("*", _)) => Depth::OneLabel,
            _ => Depth::Exact,
        }
    }

    /// The name without its wildcard.
    pub fn zone(&self) -> &str {
        self.trim_start_matches(['*', '.'])
    }

    /// Whether it takes `name`, given in lower case without a final dot.
    pub fn matches(&self, name: &str) -> bool {
        match self.depth() {
            Depth::Exact => name == self.zone(),
            Depth::OneLabel => below(name, self.zone()).is_some_and(|labels| !labels.contains('.')),
            Depth::Any => below(name, self.zone()).is_some(),
        }
    }
}

/// The labels of `name` that lie below `zone`, if it is strictly inside it.
pub fn below<'a>(name: &'a str, zone: &str) -> Option<&'a str> {
    name.strip_suffix(zone)?.strip_suffix('.')
}

/// What the agent asks cluster DNS, and the answers that it expects.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    /// The hash of the snippet, which CoreDNS serves as a TXT record once it has loaded it.
    #[schemars(length(max = 16))]
    pub revision: String,
    /// One sample name for each served pattern.
    #[schemars(length(max = MAX_HOSTS), extend("x-kubernetes-list-type" = "atomic"))]
    pub checks: Vec<Check>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// The name to look up.
    pub name: HostPattern,
    /// The Service's name in cluster DNS, which an alias in the answer may lead to.
    #[schemars(length(max = 400))]
    pub target: String,
    /// The Service's cluster IPs.
    #[schemars(schema_with = "addresses::<2>")]
    pub addresses: Vec<IpAddr>,
}

/// Where cluster DNS answers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterDns {
    /// The cluster IPs of the DNS Service.
    #[schemars(schema_with = "addresses::<2>")]
    pub service: Vec<IpAddr>,
    /// The addresses of its ready pods.
    #[schemars(schema_with = "addresses::<MAX_REPLICAS>")]
    pub replicas: Vec<IpAddr>,
    /// The Corefile neither imports the snippet nor holds it.
    pub not_imported: bool,
    /// The tool that owns the Corefile, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub corefile_owner: Option<String>,
    /// The parts of CoreDNS's configuration that take a name before the snippet can.
    #[schemars(length(max = MAX_SHADOWS), extend("x-kubernetes-list-type" = "atomic"))]
    pub shadows: Vec<Shadow>,
}

pub const MAX_REPLICAS: usize = 16;
pub const MAX_SHADOWS: usize = 16;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Shadow {
    /// A server block for the zone, or else a rewrite that mentions it.
    pub server: bool,
    /// The zone.
    #[schemars(length(max = 253))]
    pub zone: String,
    /// The ConfigMap and key that hold it.
    #[schemars(length(max = 300))]
    pub place: String,
}

reasons! {
    /// Reasons of `SplitHorizonServed`.
    DnsReason {
        /// Every CoreDNS replica, asked from this node, gave the current revision and the right answer for every pattern.
        Served => True,
        /// In Audit mode: a name is not answered with its Service, and Enforce would change that.
        NotServed => False,
        /// A replica has not loaded the current revision. Kubelet and CoreDNS's `reload` take up to three minutes.
        /// Without `reload` in the Corefile, restart CoreDNS.
        NotLoaded => False,
        /// The Corefile does not import `coredns-custom`. Set `editCorefile`, or add the import and its mount.
        NoImport => False,
        /// There is no import, and Flux, Argo CD or Helm owns the Corefile. Copy the snippet from the ConfigMap
        /// `meshpath-dns` into Git.
        CorefileManaged => False,
        /// A `rewrite` takes the name first. Remove it from the place that the message names.
        ShadowedByRewrite => False,
        /// A server block for the name's zone bypasses the main one. Remove it, or import the snippet in it.
        ShadowedByServerBlock => False,
        /// CoreDNS is right, but this node's DNS cache sends the name upstream. Forward the zone to cluster DNS in the
        /// cache's Corefile.
        BypassedByNodeLocal => False,
        /// The revision is loaded, but an answer is wrong. The message shows it; look for a clashing CoreDNS plugin.
        WrongAnswer => False,
        /// Cluster DNS, or one replica, did not answer this node. Check CoreDNS, and any NetworkPolicy in front of it.
        Unreachable => Unknown,
    }
}

impl DnsReason {
    /// The reasons that an agent gives only once it has seen the current revision.
    pub const LOADED: [Self; 5] = [
        Self::Served,
        Self::ShadowedByRewrite,
        Self::ShadowedByServerBlock,
        Self::BypassedByNodeLocal,
        Self::WrongAnswer,
    ];
}

reasons! {
    /// Why the operator does not serve a rule. The policy is Stalled, and its other rules are served.
    RuleReason {
        /// The rule's Service does not exist, so its names go upstream. Create it, or correct the rule.
        ServiceMissing => False,
        /// The Service has no cluster IP, so its ports would not be mapped. Name one that has.
        ServiceHeadless => False,
        /// The Service is an alias, which can send CoreDNS into an endless loop. Name one that has a cluster IP.
        ServiceExternalName => False,
        /// The pattern would take names of the cluster's own domain. Narrow it.
        CoversClusterDomain => False,
        /// `except` leaves the pattern no name at all. Narrow the exclusion, or list exact hosts.
        FullyExcluded => False,
        /// There are more patterns or exclusions than CoreDNS can be given. Use wildcards for them.
        TooLarge => False,
        /// CoreDNS did not load the new rules in time, so the last ones that it did load are back. Read its log. They
        /// are tried again when they, the Corefile or another key of `coredns-custom` changes.
        RevisionRolledBack => False,
    }
}
