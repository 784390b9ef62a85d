//! Takes back a revision that CoreDNS does not load.
//!
//! A running CoreDNS keeps its old configuration and stays healthy, and the next pod to start crashes. So a revision that
//! has not loaded is a delayed outage. CoreDNS's own metric shows the new hash even then, so the agents' answers decide.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use meshpath_crds::{ConditionType, Reason, Section, split_horizon::DnsReason};
use serde::{Deserialize, Serialize};

use super::{merge::Entry, snippet};
use crate::world::{Service, World};

/// What the operator remembers, in a ConfigMap so that its successor does too.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// The last rules that were seen loaded.
    good: Vec<Entry>,
    trial: Option<Trial>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Trial {
    revision: String,
    /// The rest of CoreDNS's configuration. When that changes, the revision gets another try.
    context: String,
    since: Timestamp,
    rejected: bool,
}

impl Ledger {
    /// Notes what became of the wanted rules, and returns when to look again if nothing else happens.
    pub fn follow(
        &mut self,
        wanted: &[Entry],
        context: String,
        world: &World,
        patience: Duration,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let revision = snippet::render(wanted).revision;
        let loaded = is_loaded(&revision, world);
        self.trial.take_if(|trial| (&trial.revision, &trial.context) != (&revision, &context));
        if self.rejected().is_none() && (loaded == Some(true) || snippet::render(&self.good).revision == revision) {
            *self = Self { good: wanted.to_vec(), trial: None };
            return None;
        }
        let trial = self.trial.get_or_insert(Trial { revision, context, since: now, rejected: false });
        let deadline = trial.since.saturating_add(patience).unwrap_or(Timestamp::MAX);
        trial.rejected |= now >= deadline && loaded == Some(false);
        (now < deadline).then_some(deadline)
    }

    pub fn rejected(&self) -> Option<&str> {
        self.trial.as_ref().filter(|trial| trial.rejected).map(|trial| trial.revision.as_str())
    }

    /// The last good rules, less any that has since been withdrawn or whose Service would now be refused.
    pub fn fallback(&self, wanted: &[Entry], world: &World) -> Vec<Entry> {
        let still_valid = |good: &Entry| {
            let policy = wanted.iter().find(|entry| entry.host == good.host)?.policy.clone();
            let Service::ClusterIps(addresses) = world.services.get(&good.service)? else { return None };
            let mut entry = Entry { policy, ..good.clone() };
            entry.check.iter_mut().for_each(|check| check.addresses.clone_from(addresses));
            Some(entry)
        };
        self.good.iter().filter_map(still_valid).collect()
    }
}

/// What the agents say. One that has seen the revision outweighs any that have not, and silence decides nothing.
fn is_loaded(revision: &str, world: &World) -> Option<bool> {
    let no_replicas = world.dns_replicas.values().all(Vec::is_empty);
    let verdicts = world.mesh_nodes.values().filter_map(|node| {
        let (given, status) = (node.spec.as_ref()?.get(Section::SplitHorizon)?, node.status.as_ref()?);
        status
            .delivery(Section::SplitHorizon)
            .filter(|d| d.hash == given.hash && given.settings["revision"] == revision)?;
        let found = status.conditions.iter().find(|condition| condition.is(ConditionType::SplitHorizonServed))?;
        let is = |reasons: &[DnsReason]| reasons.iter().any(|&reason| Reason::from(reason).name == found.reason);
        if is(&[DnsReason::NotLoaded]) || (is(&[DnsReason::Unreachable]) && no_replicas) {
            return Some(false);
        }
        is(&DnsReason::LOADED).then_some(true).filter(|_| given.mode == meshpath_crds::Mode::Enforce)
    });
    verdicts.max()
}
