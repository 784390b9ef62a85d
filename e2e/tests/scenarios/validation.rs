//! The API server and the agent's file reader refuse the same input, each by naming the field.

use meshpath_e2e::{Lab, policy};

use crate::standalone;

fn bad_specs() -> Vec<(String, &'static str)> {
    let cidr = |text| (format!("{{guard: {{podCIDRs: ['{text}']}}}}"), "spec.guard.podCIDRs[0]");
    let port = |number| (format!("{{guard: {{excludedPorts: [{number}]}}}}"), "spec.guard.excludedPorts[0]");
    let size = |text| (format!("{{buffers: {{rmemMax: {text}}}}}"), "spec.buffers.rmemMax");
    let selector = |text, field| (format!("{{nodeSelector: {text}}}"), field);
    let dns = |names| format!("splitHorizon: {{rules: [{{{names}, service: {{namespace: a, name: b}}}}]}}");
    let host = |text| (format!("{{{}}}", dns(format!("hosts: [\"{text}\"]"))), "spec.splitHorizon.rules[0].hosts[0]");
    let member = |text| {
        (
            format!("{{wireguard: [{{interface: wg0, members: [{{address: 10.0.0.1/24, {text}}}]}}]}}"),
            "spec.wireguard[0].members[0]",
        )
    };
    vec![
        member("node: a, routes: [0.0.0.0/0]"),
        member("node: a, endpoint: vpn.example.com"),
        member("name: a"),
        member("name: a, publicKey: short"),
        cidr("10.42.0.0"),
        cidr("10.42.0.0/33"),
        cidr("10.42.1.0/16"),
        cidr("010.42.0.0/16"),
        cidr("0.0.0.0/0"),
        cidr("::/0"),
        port(0),
        port(70000),
        size("-1"),
        size("-8Mi"),
        size("8m"),
        size("900Gi"),
        size("99999999999999"),
        selector("{matchLabels: {'not a key': a}}", "spec.nodeSelector.matchLabels"),
        selector("{matchLabels: {a: 'not a value'}}", "spec.nodeSelector.matchLabels"),
        selector("{matchExpressions: [{key: a, operator: Near}]}", "spec.nodeSelector.matchExpressions[0].operator"),
        selector("{matchExpressions: [{key: a, operator: In}]}", "spec.nodeSelector.matchExpressions[0].values"),
        host("a.example.com {"),
        host(r"a.example.com\n}\nforward . 192.0.2.1"),
        host("{$HOME}.example.com"),
        host("a.*.example.com"),
        (format!("{{{}}}", dns("hosts: [a.b], except: ['c.d # e']".into())), "spec.splitHorizon.rules[0].except[0]"),
        (format!("{{nodeSelector: {{matchLabels: {{a: b}}}}, {}}}", dns("hosts: [a.b]".into())), "spec.nodeSelector"),
        ("{tunnel: {mtu: 1279}}".into(), "spec.tunnel.mtu"),
        ("{tunnel: {mtu: auto}}".into(), "spec.tunnel.mtu"),
        ("{tunnel: {interface: '../eth0'}}".into(), "spec.tunnel.interface"),
        ("{cilium: {devices: ['eth0 tailscale0']}}".into(), "spec.cilium.devices[0]"),
        ("{throughput: {interval: 5s}}".into(), "spec.throughput.interval"),
        ("{throughput: {duration: 1h}}".into(), "spec.throughput.duration"),
        ("{throughput: {minimum: 2Gbit}}".into(), "spec.throughput.minimum"),
        ("{rollout: {maxUnavailable: 0}}".into(), "spec.rollout.maxUnavailable"),
        ("{rollout: {maxUnavailable: 150%}}".into(), "spec.rollout.maxUnavailable"),
        ("{rollout: {soak: 2h}}".into(), "spec.rollout.soak"),
        ("{mode: Dry}".into(), "spec.mode"),
        ("{guard: {podCidrs: [10.42.0.0/16]}}".into(), "spec.guard.podCidrs"),
        ("{gaurd: {}}".into(), "spec.gaurd"),
    ]
}

/// The edges of what is allowed, so that refusing everything cannot pass.
const GOOD_SPEC: &str = "{mode: Audit, guard: {podCIDRs: [172.16.0.0/12, '2001:db8:42::/56'], excludedPorts: [1, 65535]}, \
    throughput: {interval: 1h30m, minimum: 2G}, tunnel: {mtu: Auto}, cilium: {mtu: 1280, devices: [ens+]}, \
    buffers: {rmemMax: 4096, wmemMax: 1Gi}, nodeSelector: {matchExpressions: [{key: a.b/c, operator: DoesNotExist}]}}";

#[test]
fn the_api_server_refuses_bad_values_by_their_field() {
    let lab = Lab::api_server().start();
    lab.install_crds();
    lab.apply(&policy("good", GOOD_SPEC));
    for (spec, field) in bad_specs() {
        let refusal = lab.try_apply(&policy("bad", &spec)).exits_with(1).stderr;
        assert!(refusal.contains(field), "{spec} was refused without naming {field}: {refusal}");
    }
}

#[test]
fn the_file_reader_refuses_the_same_and_changes_nothing() {
    let lab = Lab::hosts(1).start();
    let host = lab.node(1);
    let before = host.snapshot();
    standalone::apply(&host, GOOD_SPEC).success();
    for (spec, field) in bad_specs() {
        let refusal = standalone::apply(&host, &spec).exits_with(2).stderr;
        assert!(refusal.contains(field), "{spec} was refused without naming {field}: {refusal}");
    }
    assert_eq!(host.snapshot(), before);
}
