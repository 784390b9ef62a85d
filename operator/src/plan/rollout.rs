//! Decides which nodes get a change now, and which keep what they have.
//!
//! Nothing is counted between passes. A node holds a slot of a policy while its spec has a [`Wave`] of that policy
//! which its status has not settled. So a node that a change has silenced keeps its slot, and a node that is away is
//! given nothing that it could be blamed for.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use meshpath_crds::{
    Mode, Section,
    cilium::{Cilium, CiliumState},
    node::DeliveryState,
    rollout::{Budget, Rollout, Wave},
    value,
};
use serde_json::json;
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
            let (given, held) = (self.given()?.get(section), self.status().map(|status| status.delivery(section)));
            let state =
                held.flatten().filter(|held| given.is_some_and(|given| given.hash == held.hash)).map(|held| held.state);
            let progress = match state {
                Some(state) if state.is_failure() => Progress::Failed,
                Some(DeliveryState::Applied) if section != Section::Cilium || !self.awaits_cilium() => Progress::Done,
                None if given.is_none() && held == Some(None) => Progress::Done,
                _ => Progress::UnderWay,
            };
            Some((section, wave, progress))
        })
    }

    pub fn holds_slot_of(&self, policy: &str) -> bool {
        self.waves().any(|(_, wave, progress)| wave.policy == policy && !wave.free && progress == Progress::UnderWay)
    }

    /// Cilium's agent has yet to restart and come back, so the change has not been tried.
    fn awaits_cilium(&self) -> bool {
        let Some(given) =
            self.given().filter(|given| given.get(Section::Cilium).is_some_and(|a| a.mode == Mode::Enforce))
        else {
            return false;
        };
        given.settings::<Cilium>(Section::Cilium).is_some_and(|settings| settings.restart_agents && settings.pins())
            && !matches!(given.cluster.cilium, Some(CiliumState::Current | CiliumState::Absent))
    }

    /// Nothing, where the host would stay as it is. `links` stands for every policy's WireGuard links.
    fn change(&self, section: Section, links: &str) -> Option<Change> {
        let (given, wanted) = (self.given().and_then(|given| given.get(section)), self.wanted.get(section));
        let enforced = [given, wanted].iter().flatten().any(|assignment| assignment.mode == Mode::Enforce);
        let differs = given.map(|given| &given.hash) != wanted.map(|wanted| &wanted.hash);
        let source = wanted.or(given).filter(|_| section.is_rolled_out() && enforced && differs)?;
        // Each member of a link has a hash of its own.
        let target = wanted.map_or("", |wanted| if section == Section::Wireguard { links } else { &wanted.hash });
        Some(Change { policy: source.policy.clone(), step: (section, target.to_owned()) })
    }
}

/// A section, and what it is changed to. Each has a first node of its own.
type Step = (Section, String);

struct Change {
    /// Whose rollout it belongs to.
    policy: String,
    step: Step,
}

/// How one policy's rollout stands.
#[derive(Default)]
struct Slots {
    rollout: Rollout,
    nodes: usize,
    holders: BTreeSet<usize>,
    under_way: BTreeSet<Step>,
    /// A first node has confirmed it.
    proven: BTreeSet<Step>,
    halted: BTreeSet<Step>,
}

impl Slots {
    fn of(policy: &str, world: &World, views: &[View]) -> Self {
        // A policy that is gone still reverts a few nodes at a time.
        let spec = world.policies.get(policy).and_then(|known| known.spec.as_ref().ok());
        let mut slots = Self { rollout: spec.map(|spec| spec.rollout).unwrap_or_default(), ..Self::default() };
        for (index, view) in views.iter().enumerate() {
            let selected = spec.is_some_and(|spec| spec.node_selector.matches(&view.node.labels));
            let waves = || view.waves().filter(|(_, wave, _)| wave.policy == policy);
            slots.nodes += usize::from(selected || waves().next().is_some());
            for (section, wave, progress) in waves() {
                let steps = match progress {
                    Progress::Failed => &mut slots.halted,
                    _ if wave.free => continue,
                    // Whoever pauses or reverts a node that has this change has a reason.
                    Progress::UnderWay if view.is_paused() => &mut slots.halted,
                    Progress::UnderWay => {
                        slots.holders.insert(index);
                        &mut slots.under_way
                    }
                    Progress::Done if view.alive => &mut slots.proven,
                    Progress::Done => continue,
                };
                steps.insert((section, wave.target.clone()));
            }
        }
        slots
    }

    fn admits(&self, node: usize, step: &Step) -> bool {
        let budget = self.rollout.max_unavailable;
        let room = self.holders.contains(&node) || self.holders.len() < budget.of(self.nodes);
        let its_turn = self.proven.contains(step) || !self.under_way.contains(step);
        !self.halted.contains(step) && (budget == Budget::ALL || (room && its_turn))
    }
}

/// Marks the sections that each node must wait for, and records the changes that go out.
pub fn pace(world: &World, views: &mut [View], now: Timestamp) {
    let specs = world.policies.values().filter_map(|policy| policy.spec.as_ref().ok());
    let links = value::hash(&specs.filter_map(|spec| Some(json!([spec.mode, spec.wireguard.as_ref()?]))).collect());
    let changes: Vec<Vec<_>> =
        views.iter().map(|view| Section::iter().filter_map(|s| view.change(s, &links)).collect()).collect();
    let policies: BTreeSet<_> = changes.iter().flatten().map(|change| change.policy.as_str()).collect();
    let mut rollouts: BTreeMap<_, _> =
        policies.into_iter().map(|policy| (policy, Slots::of(policy, world, views))).collect();

    // Nodes that have a spec to be replaced go first, since they count against the others.
    let replaces = |view: &View, change: &Change| {
        view.waves().any(|(s, _, progress)| s == change.step.0 && progress != Progress::Done)
    };
    let mut order: Vec<_> = (0..views.len()).filter(|&index| !changes[index].is_empty()).collect();
    order.sort_by_cached_key(|&index| !changes[index].iter().any(|change| replaces(&views[index], change)));

    for index in order {
        let view = &mut views[index];
        let (unborn, created, available) = (view.object.is_none(), view.node.created, view.is_available());
        let is_new = |change: &Change| {
            unborn && world.policies.get(&change.policy).is_some_and(|policy| created > policy.created)
        };
        let goes = |change: &&Change| {
            is_new(change)
                || replaces(view, change)
                || (available && rollouts[change.policy.as_str()].admits(index, &change.step))
        };
        let (mut going, mut waiting): (Vec<_>, Vec<_>) = changes[index].iter().partition(goes);
        // To an agent that has lost its object, a spec with a section missing would be an order to revert.
        if unborn && !waiting.is_empty() {
            waiting.append(&mut going);
        }
        view.withheld = waiting.into_iter().map(|change| change.step.0).collect();
        for change in going {
            let free = is_new(change) || !available;
            if let Some(slots) = rollouts.get_mut(change.policy.as_str()).filter(|_| !free) {
                slots.holders.insert(index);
                slots.under_way.insert(change.step.clone());
            }
            let (section, target) = (change.step.0.to_string(), change.step.1.clone());
            view.wanted.waves.retain(|wave| wave.section != section);
            view.wanted.waves.push(Wave {
                section,
                policy: change.policy.clone(),
                target,
                since: value::stored_time(now),
                free,
            });
        }
    }
}

#[cfg(test)]
mod tests;
