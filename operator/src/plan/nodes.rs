//! Each node: what it should have, what it was given, and what it reports.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use meshpath_crds::{
    Assignment, NodeSpec, NodeStatus, Section,
    node::{Delivery, MAX_UNDERLAY},
    resolve::{self, Candidate},
    value::stored_time,
};
use strum::IntoEnumIterator;

use super::{Write, cluster};
use crate::{
    Config,
    split_horizon::DnsPlan,
    wireguard,
    world::{MeshNode, Node, World},
};

pub struct View<'a> {
    pub name: &'a str,
    pub node: &'a Node,
    pub wanted: NodeSpec,
    pub object: Option<&'a MeshNode>,
    /// The node is up, and the agent that wrote its status is still running.
    pub alive: bool,
}

pub fn views<'a>(
    world: &'a World,
    config: &Config,
    ranked: &[Candidate],
    dns: &DnsPlan,
    links: &resolve::Links,
    now: Timestamp,
) -> Vec<View<'a>> {
    let shared = cluster::shared(world);
    let covered: BTreeMap<_, _> = ranked.iter().map(|c| (c.name, cluster::covered_addresses(world, c.spec))).collect();
    let unreadable = |assignment: &&Assignment| {
        let mut sources = assignment.policies().filter_map(|name| world.policies.get(name));
        sources.any(|policy| policy.spec.is_err() && policy.deleted_at.is_none())
    };

    let view = |(name, node): (&'a String, &'a Node)| {
        let object = world.mesh_nodes.get(name);
        let mut wanted = NodeSpec::default();
        let linked = links.assignment(name, &node.labels);
        for section in Section::iter() {
            let given = object.and_then(|object| object.spec.as_ref()?.get(section));
            let won = match section {
                // An error is not an absence: a policy that cannot be read keeps what it has.
                Section::SplitHorizon if dns.frozen => given,
                Section::SplitHorizon => dns.assignment.as_ref(),
                Section::Wireguard => given.filter(unreadable).or(linked.as_ref()),
                _ => given.filter(unreadable).or_else(|| resolve::winner(ranked, section, &node.labels)),
            };
            wanted.set(section, won.map(|won| dated(won, given, now)));
        }
        let covered = wanted.get(Section::Guard).and_then(|guard| covered.get(guard.policy.as_str()));
        let servers = wanted.get(Section::SplitHorizon).map(|_| &dns.servers);
        wanted.cluster = cluster::facts(&shared, node, covered.map_or(&[], Vec::as_slice), servers);

        // An agent outside a pod gives no sign of life but its status, so it is taken at its word.
        let running = |pod: &String| world.agents.get(&format!("{}/{pod}", config.namespace)) == Some(&true);
        let reporting =
            object.and_then(|o| o.status.as_ref()).is_some_and(|s| s.agent_pod.as_ref().is_none_or(running));
        let mut view = View { name, node, wanted, object, alive: reporting && node.down_since.is_none() };
        if view.wanted.get(Section::Wireguard).is_some() {
            view.wanted.cluster.peer_keys = wireguard::peer_keys(world, &view);
            view.wanted.cluster.api_servers =
                world.api_servers.values().flatten().take(MAX_UNDERLAY).copied().collect();
        }
        view
    };
    world.nodes.iter().map(view).collect()
}

fn dated(won: &Assignment, given: Option<&Assignment>, now: Timestamp) -> Assignment {
    let earlier = given.filter(|given| given.hash == won.hash).and_then(|given| given.since.clone());
    Assignment { since: earlier.or_else(|| Some(stored_time(now))), ..won.clone() }
}

impl<'a> View<'a> {
    pub fn given(&self) -> Option<&'a NodeSpec> {
        self.object?.spec.as_ref()
    }

    pub fn status(&self) -> Option<&'a NodeStatus> {
        self.object?.status.as_ref()
    }

    /// The agent's report on a section, if it is about the spec that the node should have.
    pub fn current(&self, section: Section) -> Option<&'a Delivery> {
        let wanted = self.wanted.get(section)?;
        self.status()?.delivery(section).filter(|delivery| delivery.hash == wanted.hash)
    }

    /// Whether the node still has, or may still be about to take, a section that this policy no longer gives it.
    pub fn has_leftover_of(&self, policy: &str) -> bool {
        Section::iter().any(|section| {
            let given = self.given().and_then(|spec| spec.get(section)).is_some_and(|given| given.is_from(policy));
            let held =
                self.status().and_then(|status| status.delivery(section)).is_some_and(|held| held.policy == policy);
            (given || held) && !self.wanted.get(section).is_some_and(|wanted| wanted.is_from(policy))
        })
    }

    pub fn into_write(self) -> Option<Write> {
        let current = self.given() == Some(&self.wanted) && self.object.is_some_and(|o| o.owner == self.node.uid);
        (!current).then(|| Write::NodeSpec { name: self.name.to_owned(), spec: Box::new(self.wanted) })
    }
}
