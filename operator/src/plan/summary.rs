//! A policy's status: how far it is delivered, and what its nodes observe.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use meshpath_crds::{
    Condition, ConditionType, PolicyStatus, Reason, Section, Status,
    condition::{NodeReason, clip},
    node::{Delivery, DeliveryState},
    policy::{ComplianceReason, DeliveryReason, MAX_LISTED_NODES, MAX_OVERRIDES, NodeSummary, Overridden},
    resolve::{Candidate, Links},
    value::few,
};

use super::{
    nodes::View,
    silence::{DOWN, NO_AGENT},
    status::delivery_conditions,
};
use crate::{split_horizon::DnsPlan, world::Policy};

/// With this much for `status.nodes`, the whole status stays under 64 KiB.
const LISTED_BYTES: usize = 44 << 10;

pub struct Subject<'a> {
    pub name: &'a str,
    pub policy: &'a Policy,
    /// Nothing, where the spec cannot be read.
    pub candidate: Option<&'a Candidate<'a>>,
    pub dns: &'a DnsPlan,
    pub links: &'a Links<'a>,
    /// The first part of it that the operator itself refuses.
    pub refusal: Option<(Reason, String)>,
    pub unwritten: Option<Unwritten<'a>>,
}

/// A cluster object that has yet to be written for a policy.
pub struct Unwritten<'a> {
    pub target: String,
    /// Why the last try failed.
    pub error: Option<&'a String>,
}

#[derive(Default)]
struct Tally<'a> {
    selected: Vec<(Option<Status>, &'a View<'a>)>,
    applied: usize,
    waiting: Vec<&'a str>,
    refusals: Vec<(&'a str, &'a Delivery)>,
    lost: BTreeMap<(Section, &'a str), usize>,
}

impl<'a> Subject<'a> {
    pub fn status(&self, views: &'a [View<'a>], now: Timestamp) -> PolicyStatus {
        let mut tally = Tally::default();
        for view in views {
            self.count(view, &mut tally);
        }
        tally.selected.sort_by_key(|(health, view)| (health.is_none(), *health, view.name));

        let (reason, message) = self.delivery(&tally);
        let mut conditions = delivery_conditions(reason, &message, now);
        let (reason, message) = compliance(&tally);
        conditions.push(Condition::new(ConditionType::Compliant, reason, &message, now));
        let overridden = tally.lost.iter().take(MAX_OVERRIDES);
        PolicyStatus {
            observed_generation: self.policy.generation,
            conditions,
            selected_nodes: count(tally.selected.len()),
            applied_nodes: count(tally.applied),
            compliant_nodes: count(tally.with_health(Status::True).count()),
            overridden: overridden
                .map(|(&(section, by), &n)| Overridden { section, by: by.into(), nodes: count(n) })
                .collect(),
            nodes: self.listing(&tally, now),
        }
    }

    fn selects(&self, view: &View) -> bool {
        self.candidate.is_some_and(|candidate| candidate.spec.node_selector.matches(&view.node.labels))
    }

    fn sections(&self) -> impl Iterator<Item = Section> {
        self.candidate.into_iter().flat_map(|candidate| candidate.sections.keys().copied())
    }

    /// The sections that a node should have from this policy.
    fn held(&self, view: &View) -> impl Iterator<Item = Section> {
        self.sections().filter(|&section| view.wanted.get(section).is_some_and(|wanted| wanted.is_from(self.name)))
    }

    /// The policies to which this one lost a section, or a part of it, on a node.
    fn winners(&self, section: Section, view: &'a View) -> BTreeSet<&'a str> {
        match section {
            Section::SplitHorizon => self.dns.lost.get(self.name).into_iter().flatten().map(String::as_str).collect(),
            Section::Wireguard => {
                let lost = self
                    .links
                    .lost
                    .iter()
                    .filter(|(loser, link, _)| *loser == self.name && link.nodes().any(|n| n == view.name));
                lost.map(|(.., by)| *by).collect()
            }
            _ => view
                .wanted
                .get(section)
                .map(|won| won.policy.as_str())
                .filter(|by| *by != self.name)
                .into_iter()
                .collect(),
        }
    }

    fn count(&self, view: &'a View<'a>, tally: &mut Tally<'a>) {
        let leftover = view.has_leftover_of(self.name);
        // A node that went away after it was given the change may have gone because of it.
        let excused = view.is_paused() || (view.node.down_since.is_some() && !view.holds_slot_of(self.name));
        if !self.selects(view) {
            tally.waiting.extend((leftover && !excused).then_some(view.name));
            return;
        }
        for section in self.sections() {
            for by in self.winners(section, view) {
                *tally.lost.entry((section, by)).or_default() += 1;
            }
        }

        let deliveries: Vec<_> = self.held(view).map(|section| view.current(section)).collect();
        let applied =
            deliveries.iter().all(|found| found.is_some_and(|delivery| delivery.state == DeliveryState::Applied));
        tally
            .refusals
            .extend(deliveries.into_iter().flatten().filter(|d| d.state.is_failure()).map(|d| (view.name, d)));
        if view.alive && applied && !leftover {
            tally.applied += 1;
        } else if !excused {
            tally.waiting.push(view.name);
        }
        tally.selected.push((self.evidence(view).map(|(_, found)| found.status()).min(), view));
    }

    fn evidence(&self, view: &'a View) -> impl Iterator<Item = (ConditionType, Evidence<'a>)> {
        let refused = self.dns.refusals.get(self.name);
        let dns = refused.map(|(reason, why)| (ConditionType::SplitHorizonServed, Evidence::Ours(*reason, why)));
        let kinds = self.held(view).flat_map(|section| section.conditions().iter().map(move |&kind| (kind, section)));
        // A condition that several sections share appears once.
        let kinds: BTreeMap<_, _> = kinds.filter(|(kind, _)| dns.as_ref().is_none_or(|(dns, _)| dns != kind)).collect();
        let reported = kinds.into_iter().map(move |(kind, section)| {
            let found = view.current(section).and(view.status()).and_then(|s| s.conditions.iter().find(|c| c.is(kind)));
            let evidence = match found {
                _ if view.node.down_since.is_some() => Evidence::Ours(NodeReason::AgentUnavailable.into(), DOWN),
                _ if !view.alive => Evidence::Ours(NodeReason::AgentUnavailable.into(), NO_AGENT),
                _ if view.is_paused() => Evidence::Ours(NodeReason::Paused.into(), PAUSED),
                Some(condition) => Evidence::Reported(condition),
                None => Evidence::Ours(NodeReason::NotObserved.into(), NOT_YET),
            };
            (kind, evidence)
        });
        reported.chain(dns)
    }

    fn delivery(&self, tally: &Tally) -> (Reason, String) {
        if let Err(error) = &self.policy.spec {
            (DeliveryReason::InvalidPolicy.into(), format!("{error}. Nodes keep what they had from this policy."))
        } else if let Some((reason, why)) = &self.refusal {
            (*reason, why.clone())
        } else if let Some((_, Delivery { name: section, state, message, .. })) = tally.refusals.first() {
            let nodes = few(tally.refusals.iter().map(|(node, _)| node));
            let reason =
                if *state == DeliveryState::RolledBack { DeliveryReason::RolledBack } else { DeliveryReason::Refused };
            (reason.into(), format!("{nodes} did not take {section}: {}", message.as_deref().unwrap_or_default()))
        } else if let Some(Unwritten { target, error: Some(error) }) = &self.unwritten {
            (DeliveryReason::WriteFailed.into(), format!("Cannot write {target}: {error}"))
        } else if !tally.waiting.is_empty() || self.unwritten.is_some() {
            let waiting =
                tally.waiting.iter().copied().chain(self.unwritten.as_ref().map(|unwritten| unwritten.target.as_str()));
            (DeliveryReason::WaitingForNodes.into(), format!("Waiting for {}.", few(waiting)))
        } else {
            (
                DeliveryReason::Applied.into(),
                format!("Applied on {} of {} selected nodes.", tally.applied, tally.selected.len()),
            )
        }
    }

    fn listing(&self, tally: &Tally<'a>, now: Timestamp) -> Vec<NodeSummary> {
        let summary = |view: &'a View| {
            let earlier = self.policy.status.nodes.iter().find(|node| node.name == view.name);
            let conditions = self.evidence(view).map(|(kind, evidence)| match evidence {
                Evidence::Reported(found) => Condition { message: clip(&found.message), ..found.clone() },
                Evidence::Ours(reason, why) => {
                    Condition::new(kind, reason, why, now).following(earlier.map_or(&[], |node| &node.conditions))
                }
            });
            NodeSummary { name: view.name.to_owned(), conditions: conditions.collect() }
        };
        let mut bytes = 0;
        let fits = |node: &NodeSummary| {
            bytes += serde_json::to_vec(node).map_or(LISTED_BYTES, |json| json.len());
            bytes <= LISTED_BYTES
        };
        tally.selected.iter().take(MAX_LISTED_NODES).map(|(_, view)| summary(view)).take_while(fits).collect()
    }
}

const PAUSED: &str = "Enforcement is paused on this node.";
const NOT_YET: &str = "The agent has not reported on the current spec yet.";

enum Evidence<'a> {
    Reported(&'a Condition),
    /// What the operator says in the agent's place.
    Ours(Reason, &'a str),
}

impl Evidence<'_> {
    fn status(&self) -> Status {
        match self {
            Self::Reported(condition) => condition.status,
            Self::Ours(reason, _) => reason.status,
        }
    }
}

impl Tally<'_> {
    fn with_health(&self, status: Status) -> impl Iterator<Item = &str> {
        self.selected.iter().filter(move |(health, _)| *health == Some(status)).map(|(_, view)| view.name)
    }
}

fn count(number: usize) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

fn compliance(tally: &Tally) -> (ComplianceReason, String) {
    let Some((worst, _)) = tally.selected.first() else {
        return (ComplianceReason::NoNodesSelected, "No node is selected.".into());
    };
    let on = |status| format!("A condition is {status} on {}.", few(tally.with_health(status)));
    match worst {
        None => (ComplianceReason::NothingInForce, "No section of this policy is in force on any node.".into()),
        Some(Status::False) => (ComplianceReason::NodesNotCompliant, on(Status::False)),
        Some(Status::Unknown) => (ComplianceReason::NodesUnknown, on(Status::Unknown)),
        Some(Status::True) => (ComplianceReason::AllNodesCompliant, "Every condition is True on every node.".into()),
    }
}
