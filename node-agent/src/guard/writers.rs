//! Who else writes to the firewall.

use std::collections::BTreeMap;

use meshpath_telemetry::{catalog, metrics::Sample};

/// Process names are labels, and anyone on the host can make up more.
const MAX_NAMES: usize = 8;
const OTHER: &str = "other";
/// Fewer than this can be one daemon's restart.
const HABIT: u64 = 4;

#[derive(Debug, Default)]
pub struct Writers {
    by_name: BTreeMap<String, Writer>,
    /// Who last changed the guard's table, until the repair is counted.
    damage: Option<String>,
}

#[derive(Debug, Default)]
struct Writer {
    parent: Option<String>,
    repairs: u64,
    rewrites: u64,
}

impl Writers {
    fn entry(&mut self, name: &str) -> &mut Writer {
        let has_room = self.by_name.len() < MAX_NAMES || self.by_name.contains_key(name);
        self.by_name.entry(if has_room { name } else { OTHER }.to_owned()).or_default()
    }

    fn describe(&self, name: &str) -> String {
        match self.by_name.get(name).and_then(|writer| writer.parent.as_ref()) {
            Some(parent) => format!("{name} (run by {parent})"),
            None => name.to_owned(),
        }
    }

    pub fn damaged_by(&mut self, name: &str) {
        self.damage = Some(name.to_owned());
    }

    /// Notes a transaction, and returns the news when its writer turns out to have a habit.
    pub fn saw(&mut self, name: &str, parent: Option<String>, rewrote_filter: bool) -> Option<String> {
        let writer = self.entry(name);
        writer.parent = parent.or(writer.parent.take());
        writer.rewrites += u64::from(rewrote_filter);
        (rewrote_filter && writer.rewrites == HABIT).then(|| self.habit()).flatten()
    }

    /// Counts a repair, and returns who made it necessary.
    pub fn repaired(&mut self) -> String {
        let name = self.damage.take().unwrap_or_else(|| "unknown".to_owned());
        self.entry(&name).repairs += 1;
        self.describe(&name)
    }

    /// Names the process that rewrites the filter table most, if one keeps doing so.
    pub fn habit(&self) -> Option<String> {
        let (name, writer) = self.by_name.iter().max_by_key(|(_, writer)| writer.rewrites)?;
        let who = self.describe(name);
        (writer.rewrites >= HABIT).then(|| {
            format!("{who} keeps rewriting the filter table, which resets its counters. The guard is not affected.")
        })
    }

    pub fn samples(&self) -> Vec<Sample> {
        // A series that starts at zero lets a rate see its first step.
        let other = (!self.by_name.contains_key(OTHER)).then_some((OTHER, 0, 0));
        let all = self.by_name.iter().map(|(name, w)| (name.as_str(), w.repairs, w.rewrites)).chain(other);
        all.flat_map(|(name, repairs, rewrites)| {
            [catalog::GUARD_REPAIRS.count(&[name], repairs), catalog::FILTER_REWRITES.count(&[name], rewrites)]
        })
        .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_habit_is_news_once_and_keeps_a_parent_that_was_seen_once() {
        let mut writers = Writers::default();
        writers.saw("iptables-restor", Some("k3s".into()), true);
        let news: Vec<_> = (0..9).filter_map(|_| writers.saw("iptables-restor", None, true)).collect();
        assert!(matches!(&news[..], [one] if one.starts_with("iptables-restor (run by k3s) keeps")), "{news:?}");
    }

    #[test]
    fn labels_are_bounded_and_no_repair_is_lost() {
        let mut writers = Writers::default();
        for number in 0..100 {
            writers.damaged_by(&format!("p{number}"));
            assert_eq!(writers.repaired(), format!("p{number}"));
        }
        assert_eq!(writers.by_name.len(), MAX_NAMES + 1);
        assert_eq!(writers.by_name.values().map(|writer| writer.repairs).sum::<u64>(), 100);
    }
}
