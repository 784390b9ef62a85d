//! `throughput`: picks the one pair that measures next.
//!
//! A node's last run stays in its spec, which is all the memory that the schedule needs.

use k8s_openapi::jiff::Timestamp;
use meshpath_crds::{
    Section,
    node::DeliveryState,
    throughput::{End, Measured, Run, Throughput},
    value,
};
use serde_json::json;

use crate::{plan::View, world::World};

/// Gives each node its run, and returns when the schedule next needs a look.
pub fn schedule(world: &World, views: &mut [View], now: Timestamp) -> Option<Timestamp> {
    for view in views.iter_mut().filter(|view| view.wanted.get(Section::Throughput).is_some()) {
        view.wanted.cluster.run = view.given().and_then(|given| given.cluster.run.clone());
    }
    let (run, again_at) = match under_way(views, now) {
        Some((run, deadline)) => (Some(run), Some(deadline)),
        None => next(&views.iter().filter_map(|view| Runner::new(world, view)).collect::<Vec<_>>(), now),
    };
    // Giving it to both each time also mends a pair of writes of which one failed.
    for view in views.iter_mut().filter(|view| run.as_ref().is_some_and(|run| takes_part(view, run))) {
        view.wanted.cluster.run.clone_from(&run);
    }
    again_at
}

fn takes_part(view: &View, run: &Run) -> bool {
    (run.client.node == view.name || run.server.node == view.name) && view.wanted.get(Section::Throughput).is_some()
}

fn measured<'a>(view: &View<'a>) -> Option<&'a Measured> {
    view.status()?.throughput.as_ref()
}

fn under_way(views: &[View], now: Timestamp) -> Option<(Run, Timestamp)> {
    let runs = views.iter().filter_map(|view| Some((view, view.wanted.cluster.run.as_ref()?)));
    let (view, run) = runs.max_by_key(|(_, run)| run.started.0)?;
    let deadline =
        run.started.0.saturating_add(view.wanted.settings::<Throughput>(Section::Throughput)?.longest_run()).ok()?;
    let finished = |view: &View| {
        !view.alive || measured(view).and_then(|m| m.last_run.as_ref()).is_some_and(|last| last.id == run.id)
    };
    (now < deadline && !views.iter().filter(|view| takes_part(view, run)).all(finished))
        .then(|| (run.clone(), deadline))
}

/// A node that can be measured.
struct Runner<'a> {
    end: End,
    /// Only nodes with the same settings from the same policy are paired.
    group: (&'a str, &'a str),
    last: Option<&'a Run>,
    due: Timestamp,
    request: String,
    wants_confirmation: bool,
}

impl<'a> Runner<'a> {
    fn new(world: &World, view: &'a View) -> Option<Self> {
        view.current(Section::Throughput)
            .filter(|delivery| view.alive && !view.is_paused() && delivery.state == DeliveryState::Applied)?;
        let (given, measured, last) =
            (view.wanted.get(Section::Throughput)?, measured(view)?, view.wanted.cluster.run.as_ref());
        let tunnel = measured.tunnel_address?;
        let request = world.policies.get(&given.policy)?.measure_now.clone();
        let interval = view.wanted.settings::<Throughput>(Section::Throughput)?.interval.get();
        let due = last.filter(|run| run.request == request).and_then(|run| run.started.0.saturating_add(interval).ok());
        Some(Self {
            end: End {
                node: view.name.to_owned(),
                tunnel,
                outside: view.node.addresses.iter().copied().find(|&a| a != tunnel),
            },
            group: (&given.policy, &given.hash),
            last,
            due: due.unwrap_or(Timestamp::MIN),
            request,
            // Once, so that no agent can keep the network busy.
            wants_confirmation: measured.unconfirmed && last.is_some_and(|run| !run.confirming),
        })
    }

    fn last_met(&self, other: &Self) -> bool {
        self.last.is_some_and(|run| [&run.client.node, &run.server.node].contains(&&other.end.node))
    }
}

fn next(runners: &[Runner], now: Timestamp) -> (Option<Run>, Option<Timestamp>) {
    let waits = |runner: &Runner| runner.due <= now || runner.wants_confirmation;
    let mut waiting: Vec<_> = runners.iter().filter(|runner| waits(runner)).collect();
    waiting.sort_by_key(|runner| runner.due);
    let run = waiting.into_iter().find_map(|client| {
        let others = runners.iter().filter(|other| other.group == client.group && other.end != client.end);
        // Pairing two that are both due halves the work. A new partner shows which of two is the slow one.
        let server = others.min_by_key(|other| (!waits(other), client.last_met(other), other.due))?;
        // Times are kept in whole seconds, and the latest must tell which run is under way.
        let after_the_last =
            runners.iter().filter_map(|runner| runner.last?.started.0.as_second().checked_add(1)).max();
        let started = Timestamp::from_second(now.as_second().max(after_the_last.unwrap_or_default())).ok()?;
        Some(Run {
            id: value::hash(&json!([client.end, server.end, started])),
            started: value::stored_time(started),
            request: client.request.clone(),
            confirming: client.due > now,
            client: client.end.clone(),
            server: server.end.clone(),
        })
    });
    (run, runners.iter().map(|runner| runner.due).filter(|&due| due > now).min())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use meshpath_crds::throughput::Outcome;

    use super::*;

    /// Lets every run finish, apart from those of `mute`, and returns the pairs in order.
    fn round(world: &mut World, second: i64, unconfirmed: bool, mute: &str) -> Vec<[String; 2]> {
        let mut pairs = Vec::new();
        loop {
            world.settle(second);
            let mut open = BTreeSet::new();
            for (name, node) in &mut world.mesh_nodes {
                let measured = node.status.as_mut().unwrap().throughput.as_mut().unwrap();
                let run = node.spec.as_ref().unwrap().cluster.run.clone();
                if let Some(run) =
                    run.filter(|run| name != mute && measured.last_run.as_ref().is_none_or(|last| last.id != run.id))
                {
                    let outcome = Outcome {
                        id: run.id,
                        finished: run.started,
                        peer: String::new(),
                        error: None,
                        transfers: vec![],
                    };
                    (measured.last_run, measured.unconfirmed) = (Some(outcome), unconfirmed);
                    open.insert([run.client.node, run.server.node]);
                }
            }
            assert!(open.len() <= 1, "two pairs at once: {open:?}");
            let Some(pair) = open.pop_first() else { return pairs };
            pairs.push(pair);
        }
    }

    fn world(nodes: usize) -> World {
        let mut world = World::with_nodes(nodes);
        world.apply("p", &json!({"throughput": {"interval": "1h"}}));
        world.settle(0);
        world.all_report_well();
        for node in world.mesh_nodes.values_mut() {
            let measured = Measured { tunnel_address: Some([100, 64, 0, 1].into()), ..Measured::default() };
            node.status.as_mut().unwrap().throughput = Some(measured);
        }
        world
    }

    #[test]
    fn each_node_is_measured_in_each_interval_by_half_as_many_runs() {
        let mut world = world(9);
        let first = round(&mut world, 0, false, "");
        assert_eq!((first.len(), first.iter().flatten().collect::<BTreeSet<_>>().len()), (5, 9));
        assert!(round(&mut world, 3000, false, "").is_empty());
        let second = round(&mut world, 3700, false, "");
        assert!(second.len() == 5 && second != first, "{second:?}");
        world.policies.get_mut("p").unwrap().measure_now = "again".into();
        assert_eq!(round(&mut world, 3800, false, "").len(), 5);
    }

    #[test]
    fn a_doubt_gets_one_more_run_and_a_mute_node_holds_up_nobody() {
        assert_eq!(round(&mut world(2), 0, true, "").len(), 2);
        let mut world = world(4);
        assert_eq!(round(&mut world, 0, false, "n1").len(), 1);
        assert_eq!(round(&mut world, 80, false, "n1"), [["n3", "n4"]]);
    }
}
