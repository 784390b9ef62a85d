//! Which policy gives a node each section. The operator and an agent without a cluster share this.

use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::json;
use strum::IntoEnumIterator;

use crate::{Assignment, PolicySpec, Section, selector::Labels, wireguard::Link};

/// A policy with its sections hashed once, ready to be offered to many nodes.
#[derive(Debug)]
pub struct Candidate<'a> {
    pub name: &'a str,
    pub spec: &'a PolicySpec,
    pub sections: BTreeMap<Section, Assignment>,
}

/// Puts policies in order of precedence: Enforce before Audit, then the higher priority, then the name.
pub fn rank<'a>(policies: impl IntoIterator<Item = (&'a str, &'a PolicySpec)>) -> Vec<Candidate<'a>> {
    let candidate = |(name, spec): (&'a str, &'a PolicySpec)| {
        let soak = |section: Section| section.is_rolled_out().then_some(spec.rollout.soak);
        let assign = |section: Section| {
            Some((section, Assignment { soak: soak(section), ..Assignment::new(name, spec.mode, section.of(spec)?) }))
        };
        Candidate { name, spec, sections: Section::iter().filter_map(assign).collect() }
    };
    let mut ranked: Vec<_> = policies.into_iter().map(candidate).collect();
    ranked.sort_by_key(|candidate| (candidate.spec.mode, Reverse(candidate.spec.priority), candidate.name));
    ranked
}

/// The first policy that selects a node and has the section.
pub fn winner<'a>(ranked: &'a [Candidate], section: Section, labels: &Labels) -> Option<&'a Assignment> {
    ranked
        .iter()
        .find_map(|candidate| candidate.sections.get(&section).filter(|_| candidate.spec.node_selector.matches(labels)))
}

/// The WireGuard links of all policies. A link that meets an earlier one of its name on any node is lost on every node.
#[derive(Debug, Default)]
pub struct Links<'a> {
    pub won: Vec<(&'a Candidate<'a>, &'a Link)>,
    /// The policy, its link, and the policy that it lost to.
    pub lost: Vec<(&'a str, &'a Link, &'a str)>,
}

impl<'a> Links<'a> {
    pub fn of(ranked: &'a [Candidate]) -> Self {
        let mut links = Self::default();
        for candidate in ranked {
            for link in candidate.spec.wireguard.iter().flat_map(|links| links.iter()) {
                let meets = |other: &Link| {
                    other.interface == link.interface && other.nodes().any(|a| link.nodes().any(|b| a == b))
                };
                match links.won.iter().find(|(_, other)| meets(other)) {
                    Some((winner, _)) => links.lost.push((candidate.name, link, winner.name)),
                    None => links.won.push((candidate, link)),
                }
            }
        }
        links
    }

    pub fn assignment(&self, node: &str, labels: &Labels) -> Option<Assignment> {
        let ours =
            self.won.iter().filter(|(c, link)| link.nodes().any(|n| n == node) && c.spec.node_selector.matches(labels));
        let links: Vec<_> = ours.clone().map(|(c, link)| json!({"mode": c.spec.mode, "link": link})).collect();
        let settings = (!links.is_empty()).then(|| json!({"node": node, "links": links}))?;
        let soak = ours.clone().next().map(|(c, _)| c.spec.rollout.soak);
        Some(Assignment { soak, ..Assignment::merged(ours.map(|(c, _)| (c.name, c.spec.mode)), settings)? })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn mode_then_priority_then_name_decides_each_section() {
        let specs = [
            ("audit", json!({"mode": "Audit", "priority": 99, "guard": {}, "buffers": {}})),
            ("b", json!({"priority": 1, "guard": {}})),
            ("a", json!({"priority": 1, "guard": {}})),
            ("low", json!({"guard": {}})),
            ("edge", json!({"priority": 2, "guard": {}, "nodeSelector": {"matchLabels": {"tier": "edge"}}})),
        ]
        .map(|(name, json)| (name, PolicySpec::parse(&json).unwrap()));
        let ranked = rank(specs.iter().map(|(name, spec)| (*name, spec)));
        let won = |section, labels: &Labels| winner(&ranked, section, labels).map(|a| a.policy.as_str());

        assert_eq!(won(Section::Guard, &Labels::new()), Some("a"));
        assert_eq!(won(Section::Guard, &Labels::from([("tier".into(), "edge".into())])), Some("edge"));
        assert_eq!(won(Section::Buffers, &Labels::new()), Some("audit"));
        assert_eq!(won(Section::SplitHorizon, &Labels::new()), None);
    }

    #[test]
    fn a_link_is_lost_whole_and_links_of_other_names_merge() {
        let link = |interface, nodes: [&str; 2]| {
            let members = [
                json!({"node": nodes[0], "address": "10.0.0.1/24"}),
                json!({"node": nodes[1], "address": "10.0.0.2/24"}),
            ];
            json!({"interface": interface, "members": members})
        };
        let specs =
            [("a", vec![link("wg0", ["n1", "n2"])]), ("b", vec![link("wg0", ["n2", "n3"]), link("wg1", ["n1", "n4"])])]
                .map(|(name, links)| (name, PolicySpec::parse(&json!({"wireguard": links})).unwrap()));
        let ranked = rank(specs.iter().map(|(name, spec)| (*name, spec)));
        let links = Links::of(&ranked);
        let sources = |node| links.assignment(node, &Labels::new()).map(|given| crate::value::few(given.policies()));
        assert_eq!(["n1", "n2", "n3"].map(sources), [Some("a, b".into()), Some("a".into()), None]);
    }
}
