//! Worlds for tests, and a stand-in for the API server and the agents that acts on them.

use clap::Parser;
use meshpath_crds::{
    Condition, ConditionType, Section, Status,
    guard::GuardReason,
    node::{Delivery, DeliveryState},
};
use serde_json::Value;

use super::*;
use crate::{
    Config,
    plan::{self, Write},
};

impl World {
    pub fn with_nodes(count: usize) -> Self {
        let node = |number| (format!("n{number}"), Node { uid: format!("uid{number}"), ..Node::default() });
        Self { nodes: (1..=count).map(node).collect(), ..Self::default() }
    }

    pub fn apply(&mut self, name: &str, spec: &Value) {
        let old = self.policies.remove(name);
        let policy = Policy {
            uid: name.into(),
            version: String::new(),
            generation: old.as_ref().map_or(1, |old| old.generation + 1),
            deleted_at: None,
            created: Timestamp::UNIX_EPOCH,
            measure_now: String::new(),
            finalizers: vec![FINALIZER.into()],
            spec: PolicySpec::parse(spec),
            has_split_horizon: spec["splitHorizon"].is_object(),
            status: old.map(|old| old.status).unwrap_or_default(),
        };
        self.policies.insert(name.into(), policy);
    }

    /// Plans and makes writes until there are none, and returns the notes of the Events.
    pub fn settle(&mut self, second: i64) -> Vec<String> {
        let mut notes = Vec::new();
        for _ in 0..10 {
            let now = Timestamp::from_second(second).unwrap();
            let writes = plan::plan(self, &Config::parse_from(["test"]), &BTreeMap::new(), now).writes;
            if writes.is_empty() {
                return notes;
            }
            for write in writes {
                notes.extend(write.notices().iter().map(|notice| notice.note.clone()));
                self.make(write);
            }
        }
        panic!("the plan never settles");
    }

    fn make(&mut self, write: Write) {
        match write {
            Write::NodeSpec { name, spec } => {
                let mesh_node = self.mesh_nodes.entry(name.clone()).or_default();
                mesh_node.owner.clone_from(&self.nodes[&name].uid);
                mesh_node.generation += 1;
                mesh_node.spec = Some(*spec);
            }
            Write::NodeConditions { name, conditions } => {
                self.mesh_nodes.get_mut(&name).unwrap().status.as_mut().unwrap().conditions = conditions;
            }
            Write::RemoveNode { name } => drop(self.mesh_nodes.remove(&name)),
            Write::PolicyStatus { name, status, .. } => self.policies.get_mut(&name).unwrap().status = status,
            Write::Finalizers { name, .. } => drop(self.policies.remove(&name)),
            Write::Pin { name, pin } => drop(self.cilium_pins.insert(name, pin)),
            Write::RemovePin { name } => drop(self.cilium_pins.remove(&name)),
            Write::RestartCilium { name, .. } => drop(self.cilium_pods.remove(&name)),
            Write::Keys { config_map, keys, .. } => {
                let data = &mut self.config_maps.entry(config_map).or_default().data;
                data.retain(|key, _| !keys.contains_key(key.as_str()));
                data.extend(keys.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
            }
        }
    }

    /// Has a node's agent report on its current spec.
    pub fn report(&mut self, node: &str, state: DeliveryState, health: Status) {
        let mesh_node = self.mesh_nodes.get_mut(node).unwrap();
        let mut status = NodeStatus { observed_generation: mesh_node.generation, ..NodeStatus::default() };
        for (name, given) in &mesh_node.spec.as_ref().unwrap().sections {
            let (policy, hash) = (given.policy.clone(), given.hash.clone());
            status.sections.push(Delivery { name: name.clone(), policy, hash, state, message: Some("why".into()) });
            for &kind in name.parse::<Section>().unwrap().conditions() {
                let condition = Condition::new(kind, GuardReason::Enforced, &"x".repeat(999), Timestamp::UNIX_EPOCH);
                status.conditions.push(Condition { status: health, ..condition });
            }
        }
        mesh_node.status = Some(status);
    }

    pub fn all_report_well(&mut self) {
        for node in self.mesh_nodes.keys().cloned().collect::<Vec<_>>() {
            self.report(&node, DeliveryState::Applied, Status::True);
        }
    }

    /// Lets every agent apply whatever it is given, until the rollout is over.
    pub fn converge(&mut self, second: i64) {
        for _ in 0..=self.nodes.len().min(12) {
            self.settle(second);
            self.all_report_well();
        }
        self.settle(second);
    }

    pub fn reason(&self, policy: &str, kind: ConditionType) -> &str {
        self.policies[policy].status.conditions.iter().find(|c| c.is(kind)).map_or("absent", |c| &c.reason)
    }

    pub fn source(&self, node: &str, section: Section) -> Option<&str> {
        Some(&self.mesh_nodes[node].spec.as_ref()?.get(section)?.policy)
    }
}
