//! Tells the causes of a wrong answer apart.

use std::net::IpAddr;

use meshpath_crds::{
    Mode,
    split_horizon::{Check, ClusterDns, DnsReason, Proof, below},
    value::few,
};

use super::probe::Outcome;
use crate::engine::Finding;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Role {
    #[strum(to_string = "CoreDNS replica")]
    Replica,
    #[strum(to_string = "The DNS Service at")]
    Service,
    #[strum(to_string = "This node's DNS cache at")]
    NodeLocal,
}

pub struct Answer<'a> {
    pub role: Role,
    pub server: IpAddr,
    pub outcome: Outcome<'a>,
}

/// Replicas come first in `answers`, so that a cause is blamed on the server nearest to it.
pub fn judge(answers: &[Answer], proof: &Proof, dns: &ClusterDns, mode: Mode) -> Finding {
    let fault = |Answer { role, server, outcome }: &Answer| match outcome {
        Outcome::NotLoaded => {
            Some(not_loaded(&format!("{role} {server} has not loaded revision {}.", proof.revision), dns))
        }
        Outcome::Wrong(check, found) => {
            let (reason, step) = cause(*role, check, dns, mode);
            Some(Finding::new(
                reason,
                format!("{role} {server} answers {} with [{found}], not {}. {step}", check.name, check.target),
            ))
        }
        _ => None,
    };
    let silent = |Answer { role, server, outcome }: &Answer| {
        let Outcome::Silent(error) = outcome else { return None };
        let message = format!("{role} {server} did not answer this node. Check CoreDNS and NetworkPolicies.");
        Some(Finding { figures: format!("({error})"), ..Finding::new(DnsReason::Unreachable, message) })
    };
    answers.iter().find_map(fault).or_else(|| answers.iter().find_map(silent)).unwrap_or_else(|| {
        let names = few(proof.checks.iter().map(|check| format!("{} with {}", check.name, few(&check.addresses))));
        Finding::new(DnsReason::Served, format!("Every replica of cluster DNS answers {names}."))
    })
}

fn not_loaded(evidence: &str, dns: &ClusterDns) -> Finding {
    let no_import = "The Corefile does not import coredns-custom";
    let (reason, step) = match (dns.not_imported, &dns.corefile_owner) {
        (false, _) => (DnsReason::NotLoaded, "Allow three minutes.".to_owned()),
        (true, None) => {
            (DnsReason::NoImport, format!("{no_import}. Set splitHorizon.editCorefile, or add the import."))
        }
        (true, Some(owner)) => (
            DnsReason::CorefileManaged,
            format!("{no_import}, and {owner} owns it. Add the snippet in the ConfigMap meshpath-dns to its source."),
        ),
    };
    Finding::new(reason, format!("{evidence} {step}"))
}

fn cause(role: Role, check: &Check, dns: &ClusterDns, mode: Mode) -> (DnsReason, String) {
    let covering = dns.shadows.iter().filter(|s| *check.name == s.zone || below(&check.name, &s.zone).is_some());
    // A server block is chosen before any plugin runs.
    match (mode, role, covering.max_by_key(|shadow| shadow.server)) {
        (_, Role::Replica | Role::Service, Some(shadow)) if shadow.server => (
            DnsReason::ShadowedByServerBlock,
            format!("The server block for {} takes it first. Remove it from {}.", shadow.zone, shadow.place),
        ),
        (_, Role::Replica | Role::Service, Some(shadow)) => {
            (DnsReason::ShadowedByRewrite, format!("A rewrite takes it first. Remove it from {}.", shadow.place))
        }
        (Mode::Audit, ..) => (DnsReason::NotServed, "Enforce mode changes that.".into()),
        (_, Role::NodeLocal, _) => {
            (DnsReason::BypassedByNodeLocal, "Forward the zone to cluster DNS in NodeLocal DNSCache's Corefile.".into())
        }
        _ => (DnsReason::WrongAnswer, "Look for a clashing plugin in the Corefile.".into()),
    }
}
