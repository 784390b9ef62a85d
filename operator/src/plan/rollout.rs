//! Decides which nodes get a change now, and which keep what they have.
//!
//! Nothing is counted between passes. A node holds a slot of a policy while its spec has a [`Wave`] of that policy
//! which its status has not settled. So a node that a change has silenced keeps its slot, and a node that is away is
//! given nothing that it could be blamed for.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use meshpath_crds::{
    Mode, Section,
    node::DeliveryState,
    rollout::{Budget, Wave},
    value::stored_time,
};
use strum::IntoEnumIterator;

use super::View;
use crate::world::World;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Done,
    UnderWay,
    /// The node is safe on its last good spec, and holds no slot.
    Failed,
}

impl<'a> View<'a> {
    /// Each section's last change, and what became of it.
    pub fn waves(&self) -> impl Iterator<Item = (Section, &'a Wave, Progress)> {
        self.given().into_iter().flat_map(|given| &given.waves).filter_map(|wave| {
            let section = wave.section.parse().ok()?;
            let progress = match (self.given()?.get(section), self.status().map(|status| status.delivery(section))) {
                (None, Some(None)) => Progress::Done,
                (Some(given), Some(Some(held))) if held.hash == given.hash && held.state.is_failure() => {
                    Progress::Failed
                }
                (Some(given), Some(Some(held))) if held.hash == given.hash && held.state == DeliveryState::Applied => {
                    Progress::Done
                }
                _ => Progress::UnderWay,
            };
            Some((section, wave, progress))
        })
    }

    pub fn holds_slot_of(&self, policy: &str) -> bool {
        self.waves().any(|(_, wave, progress)| wave.policy == policy && !wave.free && progress == Progress::UnderWay)
    }

    /// The policy whose rollout a section's change belongs to. Nothing, where the host would stay as it is.
    fn change(&self, section: Section) -> Option<String> {
        let (given, wanted) = (self.given().and_then(|given| given.get(section)), self.wanted.get(section));
        let enforced = [given, wanted].iter().flatten().any(|assignment| assignment.mode == Mode::Enforce);
        let differs = given.map(|given| &given.hash) != wanted.map(|wanted| &wanted.hash);
        (section.is_rolled_out() && enforced && differs).then(|| Some(wanted.or(given)?.policy.clone()))?
    }
}

/// How one policy's rollout stands.
struct Slots {
    generation: i64,
    budget: Budget,
    nodes: usize,
    holders: BTreeSet<usize>,
    under_way: BTreeSet<Section>,
    /// A first node has confirmed this generation's change.
    proven: BTreeSet<Section>,
    halted: BTreeSet<Section>,
}

impl Slots {
    fn of(policy: &str, world: &World, views: &[View]) -> Self {
        // A policy that is gone still reverts a few nodes at a time.
        let known = world.policies.get(policy);
        let spec = known.and_then(|known| known.spec.as_ref().ok());
        let mut slots = Self {
            generation: known.map_or(0, |known| known.generation),
            budget: spec.map(|spec| spec.rollout).unwrap_or_default().max_unavailable,
            nodes: 0,
            holders: BTreeSet::new(),
            under_way: BTreeSet::new(),
            proven: BTreeSet::new(),
            halted: BTreeSet::new(),
        };
        for (index, view) in views.iter().enumerate() {
            let selected = spec.is_some_and(|spec| spec.node_selector.matches(&view.node.labels));
            let waves = || view.waves().filter(|(_, wave, _)| wave.policy == policy);
            slots.nodes += usize::from(selected || waves().next().is_some());
            for (section, wave, progress) in waves() {
                let latest = wave.generation == slots.generation;
                match progress {
                    // Someone who pauses a node in the middle of a rollout has a reason, which later ones do not share.
                    Progress::UnderWay if !wave.free && (latest || !view.is_paused()) => {
                        slots.holders.insert(index);
                        slots.under_way.insert(section);
                    }
                    Progress::Done if latest && view.alive && !wave.free => drop(slots.proven.insert(section)),
                    Progress::Failed if view.change(section).is_none() => drop(slots.halted.insert(section)),
                    _ => {}
                }
            }
        }
        slots
    }

    fn admits(&self, node: usize, section: Section) -> bool {
        let room = self.holders.contains(&node) || self.holders.len() < self.budget.of(self.nodes);
        let its_turn = self.proven.contains(&section) || !self.under_way.contains(&section);
        !self.halted.contains(&section) && (self.budget == Budget::ALL || (room && its_turn))
    }
}

/// Marks the sections that each node must wait for, and records the changes that go out.
pub fn pace(world: &World, views: &mut [View], now: Timestamp) {
    let changes: Vec<Vec<_>> =
        views.iter().map(|view| Section::iter().filter_map(|s| Some((s, view.change(s)?))).collect()).collect();
    let policies: BTreeSet<_> = changes.iter().flatten().map(|(_, policy)| policy.as_str()).collect();
    let mut rollouts: BTreeMap<_, _> =
        policies.into_iter().map(|policy| (policy, Slots::of(policy, world, views))).collect();

    // Nodes that have a spec to be replaced go first, since they count against the others.
    let unsettled =
        |view: &View, section| view.waves().any(|(s, _, progress)| s == section && progress != Progress::Done);
    let mut order: Vec<_> = (0..views.len()).filter(|&index| !changes[index].is_empty()).collect();
    order.sort_by_cached_key(|&index| !changes[index].iter().any(|&(section, _)| unsettled(&views[index], section)));

    for index in order {
        let view = &mut views[index];
        let is_new = |policy: &str| {
            view.object.is_none() && world.policies.get(policy).is_some_and(|p| view.node.created > p.created)
        };
        let goes = |(section, policy): &&(Section, String)| {
            is_new(policy)
                || unsettled(view, *section)
                || (view.is_available() && rollouts[policy.as_str()].admits(index, *section))
        };
        let (mut going, mut waiting): (Vec<_>, Vec<_>) = changes[index].iter().partition(goes);
        // To an agent that has lost its object, a spec with a section missing would be an order to revert.
        if view.object.is_none() && !waiting.is_empty() {
            waiting.append(&mut going);
        }
        let going: Vec<_> = going
            .into_iter()
            .map(|(section, policy)| (*section, policy, is_new(policy) || !view.is_available()))
            .collect();
        view.withheld = waiting.into_iter().map(|&(section, _)| section).collect();
        for (section, policy, free) in going {
            let Some(slots) = rollouts.get_mut(policy.as_str()) else { continue };
            if !free {
                slots.holders.insert(index);
                slots.under_way.insert(section);
            }
            view.wanted.waves.retain(|wave| wave.section != section.name());
            let since = stored_time(now);
            view.wanted.waves.push(Wave {
                section: section.to_string(),
                policy: policy.clone(),
                generation: slots.generation,
                since,
                free,
            });
        }
    }
}

#[cfg(test)]
mod tests;
