use meshpath_crds::{
    ConditionType::{Ready, Stalled},
    Status,
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;

/// A world whose policy guards this port, or has no guard for 0.
fn edit(world: &mut World, port: u16, budget: usize) {
    let guard = (port > 0).then(|| json!({"excludedPorts": [port]}));
    world.apply("p", &json!({"rollout": {"maxUnavailable": budget}, "guard": guard}));
    world.settle(0);
}

fn port(world: &World, node: &str) -> u64 {
    let given = world.mesh_nodes.get(node).and_then(|node| node.spec.as_ref()?.get(Section::Guard));
    given.and_then(|given| given.settings["excludedPorts"][0].as_u64()).unwrap_or(0)
}

fn ports(world: &World) -> Vec<u64> {
    world.nodes.keys().map(|node| port(world, node)).collect()
}

fn answer(world: &mut World, node: &str, state: DeliveryState) {
    world.report(node, state, Status::True);
    world.settle(0);
}

fn guarded(nodes: usize, budget: usize) -> World {
    let mut world = World::with_nodes(nodes);
    edit(&mut world, 1, budget);
    world.converge(0);
    assert_eq!(ports(&world), vec![1; nodes]);
    world
}

#[test]
fn a_change_and_a_revert_go_to_one_node_and_then_by_the_budget() {
    for next in [2, 0] {
        let mut world = guarded(5, 2);
        edit(&mut world, next, 2);
        let next = u64::from(next);
        assert_eq!(ports(&world), [next, 1, 1, 1, 1]);
        answer(&mut world, "n1", DeliveryState::Applied);
        assert_eq!(ports(&world), [next, next, next, 1, 1]);
    }
}

#[test]
fn a_rollback_halts_the_rollout_and_a_git_revert_needs_no_slot() {
    let mut world = guarded(3, 3);
    edit(&mut world, 2, 3);
    answer(&mut world, "n1", DeliveryState::RolledBack);
    assert_eq!((ports(&world), world.reason("p", Stalled)), (vec![2, 1, 1], "RolledBack"));
    edit(&mut world, 1, 3);
    answer(&mut world, "n1", DeliveryState::Applied);
    assert_eq!((ports(&world), world.reason("p", Ready)), (vec![1, 1, 1], "Applied"));
}

#[test]
fn a_casualty_keeps_its_slot_and_a_node_that_was_down_takes_none() {
    let mut world = guarded(3, 1);
    world.nodes.get_mut("n1").unwrap().down_since = Some(Timestamp::UNIX_EPOCH);
    edit(&mut world, 2, 1);
    world.nodes.get_mut("n2").unwrap().down_since = Some(Timestamp::UNIX_EPOCH);
    world.settle(9000);
    assert_eq!((ports(&world), world.reason("p", Ready)), (vec![1, 2, 1], "WaitingForNodes"));
    edit(&mut world, 3, 1);
    assert_eq!(ports(&world), [1, 3, 3], "a new commit must not wait for the dead");
}

#[test]
fn neither_a_pause_nor_an_edit_of_something_else_changes_where_a_rollout_stands() {
    let mut world = guarded(5, 2);
    edit(&mut world, 2, 2);
    answer(&mut world, "n1", DeliveryState::Applied);
    edit(&mut world, 2, 3);
    assert_eq!(ports(&world), [2, 2, 2, 2, 1]);

    answer(&mut world, "n2", DeliveryState::RolledBack);
    world.nodes.get_mut("n2").unwrap().paused = true;
    world.mesh_nodes.get_mut("n2").unwrap().status.as_mut().unwrap().sections.clear();
    answer(&mut world, "n3", DeliveryState::Applied);
    assert_eq!(ports(&world), [2, 2, 2, 2, 1]);
}

#[test]
fn a_new_node_does_not_wait_and_a_first_install_does() {
    let mut world = World::with_nodes(3);
    edit(&mut world, 1, 1);
    assert_eq!(world.mesh_nodes.len(), 1);
    world.nodes.get_mut("n3").unwrap().created = Timestamp::MAX;
    world.settle(0);
    assert_eq!(ports(&world), [1, 0, 1]);
}

#[derive(Debug, Clone)]
enum Event {
    Edit(u16),
    Answer(usize, DeliveryState),
    Down(usize),
    Up(usize),
    Join(usize),
    Leave(usize),
}

fn event() -> impl Strategy<Value = Event> {
    use DeliveryState::{Applied, Pending, Refused, RolledBack, Soaking};
    let state = prop::sample::select(&[Applied, Applied, Applied, Applied, Soaking, Pending, Refused, RolledBack][..]);
    prop_oneof![
        2 => (0..4u16).prop_map(Event::Edit),
        12 => (1..9usize, state).prop_map(|(node, state)| Event::Answer(node, state)),
        1 => (1..9usize).prop_map(Event::Down),
        2 => (1..9usize).prop_map(Event::Up),
        1 => (1..9usize).prop_map(Event::Join),
        1 => (1..9usize).prop_map(Event::Leave),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// The model knows nothing of waves: a node is at risk from the change that reached it until it answers.
    #[test]
    fn the_budget_is_never_exceeded_and_a_good_spec_always_arrives(budget in 1..4usize, events in prop::collection::vec(event(), 60)) {
        let mut world = guarded(6, budget);
        // For each node, whether it has answered its spec with a failure. Absent, once it has applied it.
        let mut unsettled = BTreeMap::<String, bool>::new();
        let mut exempt = BTreeSet::<String>::new();
        for event in events {
            let before: BTreeMap<_, _> = world.mesh_nodes.keys().map(|node| (node.clone(), port(&world, node))).collect();
            let name = |number: usize| format!("n{number}");
            let is_up = |world: &World, node: &str| world.nodes.get(node).is_some_and(|node| node.down_since.is_none());
            match event {
                Event::Edit(port) => edit(&mut world, port, budget),
                Event::Answer(n, state) if is_up(&world, &name(n)) && unsettled.contains_key(&name(n)) => {
                    world.report(&name(n), state, Status::True);
                    if state == DeliveryState::Applied || port(&world, &name(n)) == 0 {
                        unsettled.remove(&name(n));
                    } else {
                        unsettled.insert(name(n), state.is_failure());
                    }
                }
                Event::Down(n) | Event::Up(n) => {
                    if let Some(node) = world.nodes.get_mut(&name(n)) {
                        node.down_since = matches!(event, Event::Down(_)).then_some(Timestamp::UNIX_EPOCH);
                    }
                }
                Event::Join(n) if !world.nodes.contains_key(&name(n)) => world.nodes.entry(name(n)).or_default().created = Timestamp::MAX,
                Event::Leave(n) => drop((world.nodes.remove(&name(n)), unsettled.remove(&name(n)))),
                _ => {}
            }
            world.settle(0);

            let mut started = Vec::new();
            for node in world.nodes.keys().filter(|node| before.get(*node) != Some(&port(&world, node))) {
                let held = world.mesh_nodes[node].status.as_ref().map(|status| status.delivery(Section::Guard));
                let given = world.mesh_nodes[node].spec.as_ref().unwrap().get(Section::Guard);
                let was_settled = unsettled.insert(node.clone(), false).is_none();
                // Going back to what the node last reported is no risk at all.
                if held.is_some_and(|held| held.map(|h| (&h.hash, h.state)) == given.map(|g| (&g.hash, DeliveryState::Applied))) {
                    unsettled.remove(node);
                } else if held.flatten().zip(given).is_some_and(|(held, given)| held.hash == given.hash && held.state.is_failure()) {
                    unsettled.insert(node.clone(), true);
                }
                exempt.remove(node);
                if !before.contains_key(node) || !is_up(&world, node) {
                    prop_assert!(!before.contains_key(node) || !was_settled, "{node} was given a change while down");
                    exempt.insert(node.clone());
                } else if was_settled {
                    started.push(node);
                }
            }
            let at_risk = unsettled.iter().filter(|(node, failed)| !**failed && !exempt.contains(*node)).count();
            prop_assert!(started.is_empty() || at_risk <= budget, "{started:?} started, with {unsettled:?}");
        }

        world.nodes.values_mut().for_each(|node| node.down_since = None);
        edit(&mut world, 9, budget);
        world.converge(0);
        prop_assert!(ports(&world).iter().all(|&port| port == 9), "{:?}", ports(&world));
    }
}
