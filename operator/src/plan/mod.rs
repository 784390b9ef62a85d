//! Decides every write, as a pure function of the world and the time.

mod cluster;
mod leaving;
mod nodes;
mod rollout;
mod silence;
mod summary;

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use meshpath_crds::{Condition, NodeSpec, PolicyStatus, resolve};
use meshpath_telemetry::events::Notice;

pub use self::nodes::View;
use crate::{
    Config, cilium, split_horizon, throughput, wireguard,
    world::{FINALIZER, World},
};

#[derive(Debug, Default)]
pub struct Plan {
    pub writes: Vec<Write>,
    /// When a deadline passes, and the same world needs a different plan.
    pub again_at: Option<Timestamp>,
}

impl Plan {
    pub fn wake_at(&mut self, time: Timestamp) {
        self.again_at = Some(self.again_at.map_or(time, |earlier| earlier.min(time)));
    }
}

#[derive(Debug, PartialEq)]
pub enum Write {
    NodeSpec {
        name: String,
        spec: Box<NodeSpec>,
    },
    NodeConditions {
        name: String,
        conditions: Vec<Condition>,
    },
    RemoveNode {
        name: String,
    },
    /// It is urgent when a condition or the generation changed, and not only a count.
    PolicyStatus {
        name: String,
        status: PolicyStatus,
        urgent: bool,
        notices: Vec<Notice>,
    },
    Finalizers {
        name: String,
        finalizers: Vec<String>,
        notices: Vec<Notice>,
    },
    /// Writes to the ConfigMap `namespace/name`. With `over`, only if that is still its resource version.
    Keys {
        config_map: String,
        keys: Keys,
        over: Option<String>,
    },
    /// Each of these three is named `namespace/name`.
    Pin {
        name: String,
        pin: cilium::Pin,
    },
    RemovePin {
        name: String,
    },
    RestartCilium {
        name: String,
        uid: String,
    },
}

/// The keys to set, and those to remove.
pub type Keys = BTreeMap<&'static str, Option<String>>;

impl Write {
    pub fn name(&self) -> &str {
        match self {
            Self::NodeSpec { name, .. }
            | Self::NodeConditions { name, .. }
            | Self::RemoveNode { name }
            | Self::PolicyStatus { name, .. }
            | Self::Finalizers { name, .. }
            | Self::Pin { name, .. }
            | Self::RemovePin { name }
            | Self::RestartCilium { name, .. }
            | Self::Keys { config_map: name, .. } => name,
        }
    }

    /// What is written, in words.
    pub fn target(&self) -> String {
        let kind = match self {
            Self::NodeSpec { .. } | Self::RemoveNode { .. } => "MeshPathNode",
            Self::NodeConditions { .. } => "the status of MeshPathNode",
            Self::PolicyStatus { .. } => "the status of",
            Self::Finalizers { .. } => "the finalizer of",
            Self::Keys { .. } => "ConfigMap",
            Self::Pin { .. } | Self::RemovePin { .. } => "CiliumNodeConfig",
            Self::RestartCilium { .. } => "Pod",
        };
        format!("{kind} {}", self.name())
    }

    /// The Events to publish on the policy once the write is made.
    pub fn notices(&self) -> &[Notice] {
        match self {
            Self::PolicyStatus { notices, .. } | Self::Finalizers { notices, .. } => notices,
            _ => &[],
        }
    }
}

/// `errors` holds why earlier writes failed, by their target.
pub fn plan(world: &World, config: &Config, errors: &BTreeMap<String, String>, now: Timestamp) -> Plan {
    let live = world.policies.iter().filter(|(_, policy)| policy.deleted_at.is_none());
    let ranked = resolve::rank(live.filter_map(|(name, policy)| Some((name.as_str(), policy.spec.as_ref().ok()?))));
    let dns = split_horizon::plan(world, config, &ranked, now);
    let links = resolve::Links::of(&ranked);
    let mut views = nodes::views(world, config, &ranked, &dns, &links);
    rollout::pace(world, &mut views, now);
    let pins = cilium::plan(world, config, &mut views);

    let again_at = [dns.again_at, throughput::schedule(world, &mut views, now)].into_iter().flatten().min();
    let mut plan = Plan { again_at, ..Plan::default() };
    for (name, policy) in &world.policies {
        let held = policy.finalizers.iter().any(|finalizer| finalizer == FINALIZER);
        let pin = pins.iter().find(|(owner, _)| owner.as_ref() == Some(name)).map(|(_, write)| write);
        let unwritten = dns.writes.first().filter(|_| policy.has_split_horizon).or(pin);
        let unwritten = unwritten.map(|write| (write.target(), errors.get(&write.target())));
        let unwritten = unwritten.as_ref();
        match (policy.deleted_at, held) {
            (None, false) => {
                let finalizers = [policy.finalizers.clone(), vec![FINALIZER.to_owned()]].concat();
                plan.writes.push(Write::Finalizers { name: name.clone(), finalizers, notices: Vec::new() });
            }
            (None, true) => {
                let candidate = ranked.iter().find(|candidate| candidate.name == name);
                let refusal = dns.refusals.get(name).cloned().or_else(|| wireguard::refusal(world, &links, name));
                let subject =
                    summary::Subject { name, policy, candidate, dns: &dns, links: &links, refusal, unwritten };
                plan.writes.extend(summary::write(name, policy, subject.status(&views, now)));
            }
            (Some(deleted_at), true) => {
                // The deadline is for one node. A rollout that keeps moving may take longer.
                let waves = views.iter().flat_map(|view| &view.wanted.waves).filter(|wave| wave.policy == *name);
                let moved = waves.map(|wave| wave.since.0).fold(deleted_at, Timestamp::max);
                let deadline = moved.saturating_add(config.revert_deadline).unwrap_or(Timestamp::MAX);
                let mut waiting = leaving::holdouts(name, policy, &views);
                waiting.extend(unwritten.map(|(target, _)| target.as_str()));
                plan.writes.extend(leaving::next(name, policy, &waiting, now >= deadline, now));
                if now < deadline {
                    plan.wake_at(deadline);
                }
            }
            (Some(_), false) => {}
        }
    }
    for view in &views {
        silence::mark(world, config, view, now, &mut plan);
    }
    plan.writes.extend(dns.writes.into_iter().chain(dns.record).chain(pins.into_iter().map(|(_, write)| write)));
    plan.writes.extend(views.into_iter().filter_map(nodes::View::into_write));
    let orphans = world.mesh_nodes.keys().filter(|name| !world.nodes.contains_key(*name));
    plan.writes.extend(orphans.map(|name| Write::RemoveNode { name: name.clone() }));
    plan
}

#[cfg(test)]
mod tests;
