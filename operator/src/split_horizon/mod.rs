//! `splitHorizon`: merges every policy's rules into one snippet for CoreDNS, and a proof for the agents to check.

mod coredns;
mod corefile;
mod merge;
mod pattern;
mod rollback;
mod snippet;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use meshpath_crds::{
    Assignment, Mode, Reason,
    resolve::Candidate,
    split_horizon::{ClusterDns, Proof, RuleReason},
};
use serde_json::json;

pub use self::coredns::{COREDNS, CUSTOM, NAMESPACE};
use self::{coredns::CoreDns, merge::Entry, rollback::Ledger};
use crate::{Config, plan::Write, world::World};

/// The ConfigMap, in our own namespace, that publishes the snippet and holds the [`Ledger`].
pub const OURS: &str = "meshpath-dns";

#[derive(Debug, Default)]
pub struct DnsPlan {
    /// A policy with rules cannot be read, so everything stays as it is.
    pub frozen: bool,
    /// What every node is given.
    pub assignment: Option<Assignment>,
    pub servers: ClusterDns,
    /// For each policy, the first rule that is not served.
    pub refusals: BTreeMap<String, (Reason, String)>,
    /// For each policy, those that it lost a host to.
    pub lost: BTreeMap<String, BTreeSet<String>>,
    /// To CoreDNS.
    pub writes: Vec<Write>,
    /// To our own ConfigMap, which no policy waits for.
    pub record: Option<Write>,
    pub again_at: Option<Timestamp>,
}

pub fn plan(world: &World, config: &Config, ranked: &[Candidate], now: Timestamp) -> DnsPlan {
    let coredns = CoreDns::of(world);
    let domain = config.cluster_domain.clone().or_else(|| coredns.corefile.cluster_domain());
    let merged = merge::merge(ranked, &world.services, domain.as_deref().unwrap_or("cluster.local"));
    let mut plan = DnsPlan {
        frozen: world.policies.values().any(|p| p.has_split_horizon && p.spec.is_err() && p.deleted_at.is_none()),
        refusals: merged.refusals,
        lost: merged.lost,
        ..DnsPlan::default()
    };
    let enforcing =
        || ranked.iter().filter(|c| c.spec.mode == Mode::Enforce).filter_map(|c| c.spec.split_horizon.as_ref());
    let enforced = enforcing().next().is_some() && !merged.entries.is_empty();
    let inline = coredns.takes_block() && enforcing().any(|section| section.edit_corefile);
    plan.servers = coredns.facts(world, config, inline, &merged.entries);

    let ours = format!("{}/{OURS}", config.namespace);
    let stored = |key| world.config_maps.get(&ours).and_then(|config_map| config_map.data.get(key));
    let mut ledger: Ledger = stored("ledger").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let published = enforced.then(|| snippet::render(&merged.entries).text);
    let mut entries = merged.entries;
    if enforced && !plan.servers.not_imported && coredns.corefile.reloads() {
        plan.again_at = ledger.follow(&entries, coredns.context(), world, config.dns_load_deadline, now);
        if let Some(revision) = ledger.rejected() {
            let kept = ledger.fallback(&entries, world);
            plan.refuse_all_but(&kept, &entries, revision);
            entries = kept;
        }
    } else {
        ledger = Ledger::default();
    }

    let snippet::Snippet { revision, text } = snippet::render(&entries);
    let sources =
        ranked.iter().filter(|c| entries.iter().any(|entry| entry.policy == c.name)).map(|c| (c.name, c.spec.mode));
    let proof = Proof { revision, checks: entries.iter().filter_map(|entry| entry.check.clone()).collect() };
    plan.assignment = Assignment::merged(sources, json!(proof));
    let served = (enforced && plan.assignment.is_some()).then_some(text);
    if !plan.frozen {
        plan.writes = coredns.writes(served, inline);
        let keys = [("snippet", published), ("ledger", enforced.then(|| json!(ledger).to_string()))];
        if keys.iter().any(|(key, value)| stored(key) != value.as_ref()) {
            plan.record = Some(Write::Keys { config_map: ours, keys: keys.into(), over: None });
        }
    }
    plan
}

impl DnsPlan {
    fn refuse_all_but(&mut self, kept: &[Entry], wanted: &[Entry], revision: &str) {
        for entry in wanted.iter().filter(|entry| !kept.contains(entry)) {
            let message = format!(
                "CoreDNS did not load revision {revision}, so the change to {} was rolled back. CoreDNS's log says why; a \
                 bad key of someone else's in {CUSTOM} blocks ours too.",
                entry.host
            );
            self.refusals.entry(entry.policy.clone()).or_insert((RuleReason::RevisionRolledBack.into(), message));
        }
    }
}

#[cfg(test)]
mod tests;
