//! Which policy gives a node each section. The operator and an agent without a cluster share this.

use std::{cmp::Reverse, collections::BTreeMap};

use strum::IntoEnumIterator;

use crate::{Assignment, PolicySpec, Section, selector::Labels};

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
        let assign = |section: Section| Some((section, Assignment::new(name, spec.mode, section.of(spec)?)));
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
}
