//! `wireguard`: hands each member the others' public keys.

use std::collections::BTreeSet;

use meshpath_crds::{
    Reason, Section,
    policy::DeliveryReason,
    resolve::Links,
    value::few_if_any,
    wireguard::{NodeKey, NodeLinks},
};

use crate::{plan::View, world::World};

/// The keys for the links that a node has now and for those that it should have.
pub fn peer_keys(world: &World, view: &View) -> Vec<NodeKey> {
    let specs = [Some(&view.wanted), view.given()].into_iter().flatten();
    let links: Vec<NodeLinks> = specs.filter_map(|spec| spec.settings(Section::Wireguard)).collect();
    let peers: BTreeSet<_> =
        links.iter().flat_map(|ours| ours.links.iter()).flat_map(|ours| ours.link.nodes()).collect();
    let given = view.given().map_or(&[][..], |spec| &spec.cluster.peer_keys);
    let key = |node: &str| {
        let reported = world.mesh_nodes.get(node).and_then(|peer| peer.status.as_ref()?.public_key.clone());
        // A node that claims another's key would take that member's place in the kernel.
        let reported = reported.filter(|key| !given.iter().any(|held| held.public_key == *key && held.node != node));
        // A status that is missing for a moment must not end a live session.
        let public_key = reported.or_else(|| Some(given.iter().find(|held| held.node == node)?.public_key.clone()))?;
        Some(NodeKey { node: node.to_owned(), public_key })
    };
    peers.into_iter().filter(|node| *node != view.name && world.nodes.contains_key(*node)).filter_map(key).collect()
}

/// Why a policy's links cannot be built as they are written.
pub fn refusal(world: &World, links: &Links, policy: &str) -> Option<(Reason, String)> {
    links.won.iter().filter(|(candidate, _)| candidate.name == policy).find_map(|(candidate, link)| {
        let unselected =
            |node: &&str| world.nodes.get(*node).is_some_and(|n| !candidate.spec.node_selector.matches(&n.labels));
        let nodes = few_if_any(link.nodes().filter(unselected))?;
        let message = format!("Link {} has the member {nodes}, which nodeSelector does not select.", link.interface);
        Some((DeliveryReason::MemberNotSelected.into(), message))
    })
}

#[cfg(test)]
mod tests {
    use meshpath_crds::{ConditionType::Stalled, value::few};
    use serde_json::json;

    use super::*;

    fn linked(selector: &serde_json::Value) -> World {
        let members: Vec<_> =
            (1..=3).map(|n| json!({"node": format!("n{n}"), "address": format!("10.0.0.{n}/24")})).collect();
        let mut world = World::with_nodes(3);
        world.apply("p", &json!({"nodeSelector": selector, "rollout": {"maxUnavailable": "100%"}, "wireguard": [{"interface": "wg0", "members": members}]}));
        world.settle(0);
        world
    }

    #[test]
    fn a_key_is_handed_on_kept_through_silence_and_cannot_be_claimed() {
        let mut world = linked(&json!({}));
        world.all_report_well();
        let mut claim = |node: &str, letter: Option<&str>| {
            let key = letter.map(|letter| format!("{}A=", letter.repeat(42)).parse().unwrap());
            world.mesh_nodes.get_mut(node).unwrap().status.as_mut().unwrap().public_key = key;
            world.settle(1);
            few(world.mesh_nodes["n1"]
                .spec
                .as_ref()
                .unwrap()
                .cluster
                .peer_keys
                .iter()
                .map(|k| format!("{} {:.1}", k.node, k.public_key)))
        };
        assert_eq!(claim("n2", Some("b")), "n2 b");
        assert_eq!(claim("n2", None), "n2 b");
        assert_eq!(claim("n3", Some("b")), "n2 b");
        assert_eq!(claim("n3", Some("c")), "n2 b, n3 c");
    }

    #[test]
    fn a_member_that_is_not_selected_stalls_the_policy() {
        let world = linked(&json!({"matchLabels": {"a": "b"}}));
        assert_eq!((world.reason("p", Stalled), world.source("n1", Section::Wireguard)), ("MemberNotSelected", None));
    }
}
