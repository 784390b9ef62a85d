//! `splitHorizon`: merges every policy's rules into one snippet for CoreDNS, and a proof for the agents to check.

mod corefile;
mod merge;
mod pattern;
mod snippet;

use std::collections::{BTreeMap, BTreeSet};

use meshpath_crds::{
    Assignment, Mode, Reason,
    resolve::Candidate,
    split_horizon::{ClusterDns, Proof},
};
use serde_json::json;

use crate::{
    Config,
    plan::Write,
    world::{Service, World},
};

pub const NAMESPACE: &str = "kube-system";
/// The ConfigMap that holds the Corefile.
pub const COREDNS: &str = "coredns";
/// The ConfigMap that the Corefile of k3s and AKS imports.
pub const CUSTOM: &str = "coredns-custom";
/// Imports are read in order of name, and the first template that matches wins.
const KEY: &str = "00-meshpath.override";

#[derive(Debug, Default)]
pub struct DnsPlan {
    /// A policy with rules cannot be read, so everything stays as it is.
    pub frozen: bool,
    /// What every node is given.
    pub assignment: Option<Assignment>,
    pub servers: ClusterDns,
    /// The policies that have a host in the assignment.
    pub served: BTreeSet<String>,
    /// For each policy, the first rule that is not served.
    pub refusals: BTreeMap<String, (Reason, String)>,
    /// For each policy, those that it lost a host to.
    pub lost: BTreeMap<String, BTreeSet<String>>,
    pub writes: Vec<Write>,
}

pub fn plan(world: &World, config: &Config, ranked: &[Candidate]) -> DnsPlan {
    let key = |name: &str, key: &str| world.config_maps.get(&format!("{NAMESPACE}/{name}"))?.data.get(key);
    let found_domain = key(COREDNS, "Corefile").and_then(|corefile| corefile::cluster_domain(corefile));
    let domain = config.cluster_domain.clone().or(found_domain);
    let merged = merge::merge(ranked, &world.services, domain.as_deref().unwrap_or("cluster.local"));

    let mut plan = DnsPlan {
        frozen: world.policies.values().any(|p| p.has_split_horizon && p.spec.is_err() && p.deleted_at.is_none()),
        served: merged.entries.iter().map(|entry| entry.policy.clone()).collect(),
        refusals: merged.refusals,
        lost: merged.lost,
        ..DnsPlan::default()
    };
    if let Some(Service::ClusterIps(addresses)) = world.services.get(&format!("{NAMESPACE}/{}", config.dns_service)) {
        plan.servers.service.clone_from(addresses);
    }

    let mut wanted = None;
    if let Some(first) = ranked.iter().find(|candidate| plan.served.contains(candidate.name)) {
        let (revision, text) = snippet::render(&merged.entries);
        let proof = Proof { revision, checks: merged.entries.into_iter().filter_map(|entry| entry.check).collect() };
        plan.assignment = Some(Assignment::new(first.name, first.spec.mode, json!(proof)));
        wanted = (first.spec.mode == Mode::Enforce).then_some(text);
    }
    if !plan.frozen && key(CUSTOM, KEY) != wanted.as_ref() {
        plan.writes.push(Write::Key { config_map: format!("{NAMESPACE}/{CUSTOM}"), key: KEY, value: wanted });
    }
    plan
}

#[cfg(test)]
mod tests;
