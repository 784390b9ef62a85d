use meshpath_crds::{
    ConditionType::{Compliant, Ready, Reconciling, Stalled},
    Section, Status,
    node::DeliveryState,
};
use serde_json::json;

use super::*;

fn at(second: i64) -> Option<Timestamp> {
    Timestamp::from_second(second).ok()
}

fn guarded(nodes: usize) -> World {
    let mut world = World::with_nodes(nodes);
    world.apply("p", &json!({"guard": {}}));
    world.converge(10);
    assert_eq!((world.reason("p", Ready), world.reason("p", Compliant)), ("Applied", "AllNodesCompliant"));
    world
}

#[test]
fn an_edit_is_not_ready_until_the_nodes_report_on_it() {
    let mut world = guarded(1);
    world.apply("p", &json!({"guard": {"excludedPorts": [1]}}));
    world.settle(20);
    assert_eq!((world.reason("p", Reconciling), world.reason("p", Compliant)), ("WaitingForNodes", "NodesUnknown"));
}

#[test]
fn an_unhealthy_node_is_listed_first_and_stalls_nothing() {
    let mut world = guarded(3);
    world.report("n3", DeliveryState::Applied, Status::False);
    world.settle(20);
    assert_eq!((world.reason("p", Ready), world.reason("p", Compliant)), ("Applied", "NodesNotCompliant"));
    assert_eq!(world.policies["p"].status.nodes[0].name, "n3");
}

#[test]
fn a_refusal_stalls_the_policy_and_is_not_also_reconciling() {
    let mut world = guarded(2);
    world.report("n2", DeliveryState::Refused, Status::False);
    assert!(world.settle(20).contains(&"n2 did not take guard: why".to_owned()));
    assert_eq!((world.reason("p", Stalled), world.reason("p", Reconciling)), ("Refused", "absent"));
}

#[test]
fn only_a_node_that_was_down_before_the_change_is_excused() {
    for (before, expected) in [(true, "Applied"), (false, "WaitingForNodes")] {
        let mut world = guarded(1);
        world.nodes.get_mut("n1").unwrap().down_since = at(15).filter(|_| before);
        world.apply("p", &json!({"guard": {"excludedPorts": [1]}}));
        world.settle(20);
        world.nodes.get_mut("n1").unwrap().down_since.get_or_insert(at(25).unwrap());
        world.settle(30);
        assert_eq!((world.reason("p", Ready), world.reason("p", Compliant)), (expected, "NodesUnknown"));
    }
}

#[test]
fn a_report_from_an_agent_that_is_gone_does_not_count() {
    let mut world = guarded(1);
    world.mesh_nodes.get_mut("n1").unwrap().status.as_mut().unwrap().agent_pod = Some("gone".into());
    world.settle(20);
    assert_eq!((world.reason("p", Ready), world.reason("p", Compliant)), ("WaitingForNodes", "NodesUnknown"));
    assert!(world.mesh_nodes["n1"].status.as_ref().unwrap().conditions.iter().all(|c| c.status == Status::Unknown));
}

#[test]
fn the_loser_names_the_winner_and_borrows_nothing() {
    let mut world = guarded(2);
    world.apply("low", &json!({"priority": -1, "guard": {}}));
    world.settle(20);
    let status = &world.policies["low"].status;
    assert_eq!(json!(status.overridden), json!([{"section": "guard", "by": "p", "nodes": 2}]));
    assert!(status.nodes.iter().all(|node| node.conditions.is_empty()));
    assert_eq!(world.reason("low", Compliant), "NothingInForce");
}

#[test]
fn a_policy_that_cannot_be_read_keeps_its_nodes() {
    let mut world = guarded(1);
    world.apply("p", &json!({"guard": {"fromTheFuture": true}}));
    world.settle(20);
    assert_eq!((world.source("n1", Section::Guard), world.reason("p", Stalled)), (Some("p"), "InvalidPolicy"));
}

#[test]
fn a_deleted_policy_waits_for_its_nodes_and_then_names_the_rest() {
    let mut world = guarded(2);
    world.policies.get_mut("p").unwrap().deleted_at = at(20);
    world.settle(20);
    world.report("n1", DeliveryState::Applied, Status::True);
    world.settle(100);
    world.settle(219);
    assert_eq!((world.source("n2", Section::Guard), world.reason("p", Ready)), (None, "Reverting"));
    assert!(world.settle(220)[0].ends_with("Not reverted (1): n2"));
    assert!(world.policies.is_empty());
}

#[test]
fn the_status_of_a_large_cluster_stays_small() {
    let mut world = World::with_nodes(500);
    world.apply("p", &json!({"guard": {}, "buffers": {}}));
    world.converge(10);
    let status = &world.policies["p"].status;
    assert_eq!(status.compliant_nodes, 500);
    assert!(!status.nodes.is_empty() && json!(status).to_string().len() < 64 << 10);
}
