use meshpath_crds::ConditionType::Stalled;
use serde_json::{Value, json};

use super::*;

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
