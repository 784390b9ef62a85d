//! Turns a pattern less its exclusions into regexes.
//!
//! Go's regexes have no lookahead, and `template` cannot match and then pass on, so the complement is spelled out.

use std::collections::BTreeMap;

use meshpath_crds::split_horizon::{Depth, HostPattern, below};

/// A name is taken if any of these matches it, in lower case with its final dot. Exclusions spare an exact host.
pub fn regexes(host: &HostPattern, except: &[&HostPattern]) -> Vec<String> {
    let zone = format!("{}[.]$", host.zone().replace('.', "[.]"));
    let mut root = Zone::default();
    for pattern in except {
        match below(pattern.zone(), host.zone()) {
            Some(labels) => root.exclude(labels.rsplit('.'), pattern.depth()),
            None if pattern.zone() == host.zone() => root.exclude([], pattern.depth()),
            None if pattern.depth() == Depth::Any && pattern.matches(host.zone()) => root.exclude([], Depth::Any),
            None => {}
        }
    }
    match host.depth() {
        Depth::Exact => vec![format!("^{zone}")],
        Depth::OneLabel if root.excludes(Depth::OneLabel) || root.excludes(Depth::Any) => Vec::new(),
        Depth::OneLabel => {
            let excluded = root.children.iter().filter(|(_, child)| child.excludes(Depth::Exact));
            vec![format!(
                "^{}[.]{zone}",
                label_other_than(&excluded.map(|(&label, _)| label).collect::<Vec<_>>(), false)
            )]
        }
        Depth::Any => root.names_below(&zone),
    }
}

/// Names that a pattern takes, for agents to look up.
pub fn samples(host: &HostPattern, except: &[&HostPattern]) -> Vec<HostPattern> {
    if host.depth() == Depth::Exact {
        return vec![host.clone()];
    }
    let names = ["meshpath-probe", "deep.meshpath-probe", "0", "0.0"].map(|labels| format!("{labels}.{}", host.zone()));
    let taken = names.into_iter().filter(|name| host.matches(name) && !except.iter().any(|e| e.matches(name)));
    taken.filter_map(|name| name.parse().ok()).collect()
}

/// The exclusions at and below one name, as a tree of labels.
#[derive(Default)]
struct Zone<'a> {
    excluded: Vec<Depth>,
    children: BTreeMap<&'a str, Zone<'a>>,
}

impl<'a> Zone<'a> {
    fn exclude(&mut self, labels: impl IntoIterator<Item = &'a str>, depth: Depth) {
        labels.into_iter().fold(self, |zone, label| zone.children.entry(label).or_default()).excluded.push(depth);
    }

    fn excludes(&self, depth: Depth) -> bool {
        self.excluded.contains(&depth)
    }

    fn names_below(&self, suffix: &str) -> Vec<String> {
        if self.excludes(Depth::Any) {
            return Vec::new();
        }
        let children_allowed = !self.excludes(Depth::OneLabel);
        let deeper = if children_allowed { "(?:.+[.])?" } else { ".+[.]" };
        let label = label_other_than(&self.children.keys().copied().collect::<Vec<_>>(), false);
        let mut regexes = vec![format!("^{deeper}{label}[.]{suffix}")];
        for (label, child) in &self.children {
            let name = format!("{label}[.]{suffix}");
            regexes.extend((children_allowed && !child.excludes(Depth::Exact)).then(|| format!("^{name}")));
            regexes.extend(child.names_below(&name));
        }
        regexes
    }
}

/// The rest of a label that is none of `words`. Once the label has `started`, the rest may be empty.
fn label_other_than(words: &[&str], started: bool) -> String {
    let mut by_initial = BTreeMap::<char, Vec<&str>>::new();
    for word in words {
        let mut letters = word.chars();
        if let Some(initial) = letters.next() {
            by_initial.entry(initial).or_default().push(letters.as_str());
        }
    }
    if by_initial.is_empty() {
        return "[^.]+".into();
    }
    // A hyphen sorts first, and stands for itself only at the end of a class.
    let mut branches = vec![format!("[^.{}][^.]*", by_initial.keys().rev().collect::<String>())];
    branches.extend(by_initial.iter().map(|(initial, rests)| format!("{initial}{}", label_other_than(rests, true))));
    format!("(?:{}){}", branches.join("|"), if started && !words.contains(&"") { "?" } else { "" })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const LABEL: &str = "(a|b|ab|a-b|ba)";

    fn pattern() -> impl Strategy<Value = HostPattern> {
        let text = proptest::string::string_regex(&format!(r"(\*\.|\*\*\.)?({LABEL}\.){{0,2}}z")).unwrap();
        text.prop_map(|text| text.parse().unwrap())
    }

    fn name() -> impl Strategy<Value = String> {
        let labels = prop::sample::select(&["a.", "b.", "ab.", "a-b.", "ba.", "a-.", "abb.", "c."][..]);
        let zone = prop::sample::select(&["z", "z", "zz", "z.org"][..]);
        (prop::collection::vec(labels, 0..5), zone).prop_map(|(labels, zone)| labels.concat() + zone)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_regexes_take_exactly_what_the_patterns_say(
            host in pattern(),
            except in prop::collection::vec(pattern(), 0..6),
            names in prop::collection::vec(name(), 200),
        ) {
            let set = regex::RegexSet::new(regexes(&host, &except.iter().collect::<Vec<_>>())).unwrap();
            for name in names {
                let excluded = host.depth() != Depth::Exact && except.iter().any(|e| e.matches(&name));
                prop_assert_eq!(set.is_match(&format!("{name}.")), host.matches(&name) && !excluded, "{}", name);
            }
        }
    }
}
