//! Decides which Service takes each pattern, and which rules cannot be served.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use meshpath_crds::{
    Reason,
    resolve::Candidate,
    split_horizon::{Check, Depth, HostPattern, MAX_HOSTS, Rule, RuleReason, below},
};
use serde::{Deserialize, Serialize};

use super::pattern;
use crate::world::Service;

/// CoreDNS 1.14 refuses to start with a regex of over 10,000 characters.
const MAX_REGEX: usize = 10_000;
/// Each regex is written twice, and the ConfigMap's 1 MiB is shared with other keys.
const MAX_ALL_REGEXES: usize = 128 << 10;

/// One pattern that is served.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub policy: String,
    pub host: HostPattern,
    pub regexes: Vec<String>,
    /// As `namespace/name`.
    pub service: String,
    pub target: String,
    /// Nothing, in the rare case that more specific patterns take every name that we try.
    pub check: Option<Check>,
}

#[derive(Debug, Default)]
pub struct Merged {
    /// Most specific first, which is the order in which CoreDNS must try them.
    pub entries: Vec<Entry>,
    pub refusals: BTreeMap<String, (Reason, String)>,
    pub lost: BTreeMap<String, BTreeSet<String>>,
}

struct Claim<'a> {
    policy: &'a str,
    index: usize,
    rule: &'a Rule,
    host: &'a HostPattern,
}

pub fn merge(ranked: &[Candidate], services: &BTreeMap<String, Service>, domain: &str) -> Merged {
    let mut merged = Merged::default();
    let (mut claims, mut except) = (BTreeMap::<&HostPattern, Claim>::new(), Vec::new());
    let mut contenders = ranked.iter().filter_map(|c| Some((c, c.spec.split_horizon.as_ref()?))).peekable();
    let Some(&(first, _)) = contenders.peek() else { return merged };
    for (candidate, section) in contenders {
        let mut lose_to = |by: &str| merged.lost.entry(candidate.name.to_owned()).or_default().insert(by.to_owned());
        if candidate.spec.mode != first.spec.mode {
            lose_to(first.name);
            continue;
        }
        for (index, rule) in section.rules.iter().enumerate() {
            except.extend(rule.except.iter().flat_map(|patterns| patterns.iter()));
            for host in rule.hosts.iter() {
                let holder = claims.entry(host).or_insert(Claim { policy: candidate.name, index, rule, host }).policy;
                if holder != candidate.name {
                    lose_to(holder);
                }
            }
        }
    }

    let mut claims: Vec<_> = claims.into_values().collect();
    claims.sort_by_key(|c| (c.host.depth() != Depth::Exact, Reverse(c.host.zone().split('.').count()), c.host.depth()));
    for claim in &claims {
        match claim.serve(services, domain, &except, &merged.entries) {
            Ok(entry) => merged.entries.push(entry),
            Err((reason, why)) => {
                // Its names are to go upstream, and not to a wider wildcard further down.
                except.extend((reason != RuleReason::CoversClusterDomain).then_some(claim.host));
                let message = format!("splitHorizon.rules[{}] is not served for {}: {why}", claim.index, claim.host);
                merged.refusals.entry(claim.policy.to_owned()).or_insert((reason.into(), message));
            }
        }
    }
    merged
}

impl Claim<'_> {
    fn serve(
        &self,
        services: &BTreeMap<String, Service>,
        domain: &str,
        except: &[&HostPattern],
        earlier: &[Entry],
    ) -> Result<Entry, (RuleReason, String)> {
        let Self { host, rule: Rule { service, .. }, .. } = *self;
        if host.matches(domain) || host.zone() == domain || below(host.zone(), domain).is_some() {
            let why = format!("it covers the cluster domain, {domain}, and CoreDNS could loop. Narrow it.");
            return Err((RuleReason::CoversClusterDomain, why));
        }
        let refuse = |reason, what: &str| Err((reason, format!("Service {service} {what}")));
        let addresses = match services.get(&service.to_string()) {
            Some(Service::ClusterIps(addresses)) => addresses.clone(),
            Some(Service::Headless) => {
                return refuse(RuleReason::ServiceHeadless, "is headless. Name one with a cluster IP.");
            }
            Some(Service::ExternalName) => {
                return refuse(RuleReason::ServiceExternalName, "is an ExternalName. Name one with a cluster IP.");
            }
            None => return refuse(RuleReason::ServiceMissing, "does not exist. Create it, or correct the rule."),
        };

        let samples = pattern::samples(host, except);
        if samples.is_empty() {
            return Err((RuleReason::FullyExcluded, "`except` leaves it no name. Narrow the exclusion.".into()));
        }
        let regexes = pattern::regexes(host, except);
        let total: usize = earlier.iter().flat_map(|entry| &entry.regexes).chain(&regexes).map(String::len).sum();
        if earlier.len() == MAX_HOSTS || total > MAX_ALL_REGEXES || regexes.iter().any(|regex| regex.len() > MAX_REGEX)
        {
            let why = format!("there are over {MAX_HOSTS} patterns, or too many exclusions. Use wildcards for them.");
            return Err((RuleReason::TooLarge, why));
        }

        let target = format!("{}.{}.svc.{domain}", service.name, service.namespace);
        let name = samples.into_iter().find(|name| !earlier.iter().any(|entry| entry.host.matches(name)));
        let check = name.map(|name| Check { name, target: target.clone(), addresses });
        Ok(Entry {
            policy: self.policy.to_owned(),
            host: host.clone(),
            regexes,
            service: service.to_string(),
            target,
            check,
        })
    }
}
