//! Each node: what it should have, what it was given, and what it reports.

use std::collections::{BTreeMap, BTreeSet};

use meshpath_crds::{
    Assignment, NodeSpec, NodeStatus, Section,
    node::{Delivery, MAX_UNDERLAY},
    resolve::{self, Candidate},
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
    /// What it should have in the end.
    pub wanted: NodeSpec,
    /// The sections whose change has not reached its turn.
    pub withheld: Vec<Section>,
    pub object: Option<&'a MeshNode>,
    /// The node is up, and the agent that wrote its status is still running.
    pub alive: bool,
    /// An agent would take a spec, though it may not have reported yet.
    has_agent: bool,
}

pub fn views<'a>(
    world: &'a World,
    config: &Config,
    ranked: &[Candidate],
    dns: &DnsPlan,
    links: &resolve::Links,
) -> Vec<View<'a>> {
    let shared = cluster::shared(world);
    let covered: BTreeMap<_, _> = ranked.iter().map(|c| (c.name, cluster::covered_addresses(world, c.spec))).collect();
    let unreadable = |assignment: &&Assignment| {
        let mut sources = assignment.policies().filter_map(|name| world.policies.get(name));
        sources.any(|policy| policy.spec.is_err() && policy.deleted_at.is_none())
    };

    let served: BTreeSet<_> =
        world.agents.values().filter(|agent| agent.unready_since.is_none()).map(|agent| &agent.node).collect();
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
            wanted.set(section, won.cloned());
        }
        let covered = wanted.get(Section::Guard).and_then(|guard| covered.get(guard.policy.as_str()));
        let servers = wanted.get(Section::SplitHorizon).map(|_| &dns.servers);
        wanted.cluster = cluster::facts(&shared, node, covered.map_or(&[], Vec::as_slice), servers);

        wanted.waves =
            object.and_then(|object| object.spec.as_ref()).map(|given| given.waves.clone()).unwrap_or_default();

        // An agent outside a pod gives no sign of life but its status, so it is taken at its word.
        let running = |pod: &String| world.agent(config, pod).is_some_and(|agent| agent.unready_since.is_none());
        let reporting =
            object.and_then(|o| o.status.as_ref()).map(|status| status.agent_pod.as_ref().is_none_or(running));
        let (up, has_agent) =
            (node.down_since.is_none(), reporting.unwrap_or(world.agents.is_empty()) || served.contains(name));
        let mut view =
            View { name, node, wanted, withheld: Vec::new(), object, alive: up && reporting == Some(true), has_agent };
        if view
            .wanted
            .get(Section::Wireguard)
            .or(view.given().and_then(|given| given.get(Section::Wireguard)))
            .is_some()
        {
            view.wanted.cluster.peer_keys = wireguard::peer_keys(world, &view);
            view.wanted.cluster.api_servers =
                world.api_servers.values().flatten().take(MAX_UNDERLAY).copied().collect();
        }
        view
    };
    world.nodes.iter().map(view).collect()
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

    pub fn is_paused(&self) -> bool {
        self.node.paused || self.status().is_some_and(|status| status.paused)
    }

    /// Whether a change that is given now would be tried now.
    pub fn is_available(&self) -> bool {
        self.node.down_since.is_none() && self.has_agent && !self.is_paused()
    }

    pub fn into_write(mut self) -> Option<Write> {
        for &section in &self.withheld {
            self.wanted.set(section, self.object?.spec.as_ref()?.get(section).cloned());
        }
        let current = self.given() == Some(&self.wanted) && self.object.is_some_and(|o| o.owner == self.node.uid);
        (!current).then(|| Write::NodeSpec { name: self.name.to_owned(), spec: Box::new(self.wanted) })
    }
}
