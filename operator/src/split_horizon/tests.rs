use meshpath_crds::ConditionType::Stalled;
use serde_json::{Value, json};

use super::{coredns::KEY, *};
use crate::world::{ConfigMap, Service};

fn world(policies: &[(&str, Value)]) -> World {
    let mut world = World::with_nodes(1);
    for name in ["one", "two"] {
        world.services.insert(format!("ns/{name}"), Service::ClusterIps(vec!["10.43.0.80".parse().unwrap()]));
    }
    world.services.extend([("ns/headless".into(), Service::Headless), ("ns/alias".into(), Service::ExternalName)]);
    for (name, spec) in policies {
        world.apply(name, spec);
    }
    world.settle(0);
    world
}

fn rules(rules: &[(&str, &str)]) -> Value {
    let rule =
        |(host, service): &(&str, &str)| json!({"hosts": [host], "service": {"namespace": "ns", "name": service}});
    json!({"splitHorizon": {"rules": rules.iter().map(rule).collect::<Vec<_>>()}})
}

/// The Service of the first template that takes the name, as CoreDNS would pick it.
fn answer(world: &World, name: &str) -> Option<String> {
    let snippet = world.config_maps.get("kube-system/coredns-custom")?.data.get(KEY)?;
    let takes = |block: &&str| {
        let mut regexes = block.lines().filter_map(|line| line.trim().strip_prefix("match "));
        regexes.any(|regex| regex::Regex::new(regex.trim_matches('"')).unwrap().is_match(&format!("{name}.")))
    };
    Some(snippet.split("template ").find(takes)?.split("CNAME ").nth(1)?.split('.').next()?.to_owned())
}

#[test]
fn the_most_specific_pattern_wins_and_a_host_claimed_twice_goes_by_precedence() {
    let world = world(&[("a", rules(&[("**.z", "one")])), ("b", rules(&[("**.z", "two"), ("*.int.z", "two")]))]);
    assert_eq!(answer(&world, "app.z").as_deref(), Some("one"));
    assert_eq!(answer(&world, "app.int.z").as_deref(), Some("two"));
    assert_eq!(world.policies["b"].status.overridden[0].by, "a");
}

#[test]
fn a_refused_rule_goes_upstream_and_leaves_the_others_served() {
    for (service, reason) in
        [("nope", "ServiceMissing"), ("headless", "ServiceHeadless"), ("alias", "ServiceExternalName")]
    {
        let world = world(&[("a", rules(&[("**.z", "one")])), ("b", rules(&[("*.int.z", service)]))]);
        assert_eq!((answer(&world, "app.z").as_deref(), answer(&world, "app.int.z")), (Some("one"), None));
        assert_eq!((world.reason("a", Stalled), world.reason("b", Stalled)), ("absent", reason));
    }
}

#[test]
fn no_pattern_may_touch_the_cluster_domain() {
    for host in ["**.local", "*.local", "cluster.local", "*.cluster.local", "one.ns.svc.cluster.local"] {
        let world = world(&[("a", rules(&[(host, "one")]))]);
        assert_eq!(world.reason("a", Stalled), "CoversClusterDomain", "{host}");
        assert!(!world.config_maps.contains_key("kube-system/coredns-custom"));
    }
}

#[test]
fn audit_writes_nothing_and_an_unreadable_policy_changes_nothing() {
    let mut spec = rules(&[("app.z", "one")]);
    let mut world = world(&[("a", spec.clone())]);
    spec["mode"] = json!("FromTheFuture");
    world.apply("a", &spec);
    world.settle(1);
    assert_eq!(answer(&world, "app.z").as_deref(), Some("one"));
    spec["mode"] = json!("Audit");
    world.apply("a", &spec);
    world.settle(2);
    assert_eq!(answer(&world, "app.z"), None);
}

#[test]
fn exclusions_too_long_for_coredns_are_refused() {
    let mut spec = rules(&[("*.z", "one")]);
    spec["splitHorizon"]["rules"][0]["except"] = (0..64).map(|n| format!("{n}-{}.z", "x".repeat(40))).collect();
    assert_eq!(world(&[("a", spec)]).reason("a", Stalled), "TooLarge");
}

const K3S: &str = ".:53 {\n kubernetes cluster.local\n reload\n import custom/*.override\n}\n";

fn set_corefile(world: &mut World, text: &str, owner: Option<&'static str>) {
    let data = [("Corefile".to_owned(), text.to_owned())].into();
    world.config_maps.insert("kube-system/coredns".into(), ConfigMap { data, owner, ..ConfigMap::default() });
}

fn agent_says(world: &mut World, reason: &str, second: i64) {
    world.settle(second);
    world.all_report_well();
    world.mesh_nodes.get_mut("n1").unwrap().status.as_mut().unwrap().conditions[0].reason = reason.into();
    world.settle(second);
}

#[test]
fn a_revision_that_does_not_load_is_rolled_back_once_and_without_withdrawn_rules() {
    let mut world = world(&[("a", rules(&[("one.z", "one"), ("two.z", "two")]))]);
    let served = |world: &World| ["one.z", "two.z", "new.z"].map(|name| answer(world, name).is_some());
    set_corefile(&mut world, K3S, None);
    agent_says(&mut world, "Served", 0);

    world.apply("a", &rules(&[("one.z", "one"), ("two.z", "two"), ("new.z", "one")]));
    world.services.insert("ns/two".into(), Service::ExternalName);
    agent_says(&mut world, "NotLoaded", 10);
    world.settle(309);
    assert_eq!(served(&world), [true, false, true]);
    world.settle(310);
    assert_eq!(served(&world), [true, false, false]);
    agent_says(&mut world, "Served", 9000);
    assert_eq!(served(&world), [true, false, false]);

    set_corefile(&mut world, &format!("{K3S}# mended\n"), None);
    world.settle(9001);
    assert_eq!(served(&world), [true, false, true]);
}

#[test]
fn agents_that_cannot_reach_a_running_coredns_roll_nothing_back() {
    let mut world = world(&[("a", rules(&[("one.z", "one")]))]);
    set_corefile(&mut world, K3S, None);
    world.dns_replicas.insert("slice".into(), vec!["10.42.0.5".parse().unwrap()]);
    agent_says(&mut world, "Unreachable", 0);
    world.settle(9000);
    assert!(answer(&world, "one.z").is_some());
    world.dns_replicas.clear();
    world.settle(9001);
    assert_eq!((answer(&world, "one.z"), world.reason("a", Stalled)), (None, "RevisionRolledBack"));
}

#[test]
fn the_corefile_is_edited_only_on_request_and_never_against_its_owner() {
    let kubeadm = K3S.replace(" import custom/*.override\n", "");
    for (asked, owner, edited) in [(true, None, true), (false, None, false), (true, Some("Flux"), false)] {
        let mut spec = rules(&[("one.z", "one")]);
        spec["splitHorizon"]["editCorefile"] = json!(asked);
        let mut world = world(&[("a", spec)]);
        set_corefile(&mut world, &kubeadm, owner);
        world.settle(1);
        assert_eq!(world.config_maps["kube-system/coredns"].data["Corefile"] != kubeadm, edited);
        assert!(world.config_maps["meshpath-system/meshpath-dns"].data["snippet"].contains("template IN A one.z."));
    }
}
