//! Decides every write, as a pure function of the world and the time.

mod cluster;
mod leaving;
mod nodes;
mod rollout;
mod silence;
mod status;
mod summary;
mod writes;

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use meshpath_crds::resolve;

pub use self::{
    nodes::View,
    writes::{Keys, Write},
};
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
        let unwritten =
            unwritten.map(|write| summary::Unwritten { target: write.target(), error: errors.get(&write.target()) });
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
                plan.writes.extend(status::write(name, policy, subject.status(&views, now)));
            }
            (Some(deleted_at), true) => {
                let deadline = leaving::deadline(name, deleted_at, &views, config.revert_deadline);
                let mut waiting = leaving::holdouts(name, policy, &views);
                waiting.extend(unwritten.as_ref().map(|unwritten| unwritten.target.as_str()));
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
