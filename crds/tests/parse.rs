//! What the parser accepts and refuses. The `validation` scenario holds the API server to the same.

use meshpath_crds::{PolicySpec, buffers::Bytes};
use serde_json::json;

#[test]
fn a_bad_value_is_refused_by_its_field() {
    let rule = |host: &str| json!({"rules": [{"hosts": [host], "service": {"namespace": "a", "name": "b"}}]});
    let cidr = |text: &str| (json!({"guard": {"podCIDRs": [text]}}), "spec.guard.podCIDRs[0]");
    let size = |size| (json!({"buffers": {"rmemMax": size}}), "spec.buffers.rmemMax");
    let host = |text| (json!({"splitHorizon": rule(text)}), "spec.splitHorizon.rules[0].hosts[0]");
    let members = |second| {
        let first = json!({"node": "a", "address": "10.0.0.1/24", "routes": ["192.168.0.0/16"]});
        (json!({"wireguard": [{"interface": "wg0", "members": [first, second]}]}), "spec.wireguard[0].members[1]")
    };
    let cases = [
        members(json!({"node": "a", "address": "10.0.0.2/24"})),
        members(json!({"node": "b", "address": "10.0.0.1/24"})),
        members(json!({"node": "b", "address": "10.0.0.2/24", "routes": ["192.168.5.0/24"]})),
        members(json!({"node": "b", "address": "10.0.0.2/24", "endpoint": "192.0.2.1:0"})),
        cidr("10.42.0.0"),
        cidr("0.0.0.0/0"),
        cidr("::/0"),
        cidr("10.42.1.0/16"),
        cidr("010.42.0.0/16"),
        cidr("10.42.0.0/016"),
        cidr("::ffff:10.0.0.0/104"),
        size(json!(-1)),
        size(json!("2Gi")),
        size(json!("8m")),
        size(json!("999999999999Gi")),
        size(json!(1.5)),
        host("a.example.com {"),
        host("a.example.com\n"),
        host("{$HOME}.example.com"),
        host("a.*.example.com"),
        host("*"),
        (json!({"guard": {"podCIDRs": []}}), "spec.guard.podCIDRs"),
        (json!({"guard": {"excludedPorts": [0]}}), "spec.guard.excludedPorts[0]"),
        (json!({"guard": {"excludedPorts": [70000]}}), "spec.guard.excludedPorts[0]"),
        (json!({"guard": {"excludedPorts": [1, 1]}}), "spec.guard.excludedPorts"),
        (json!({"guard": {"podCidrs": []}}), "spec.guard.podCidrs"),
        (json!({"mode": "audit"}), "spec.mode"),
        (json!({"tunnel": {"mtu": 1279}}), "spec.tunnel.mtu"),
        (json!({"cilium": {"devices": ["eth0 tailscale0"]}}), "spec.cilium.devices[0]"),
        (json!({"nodeSelector": {"matchLabels": {"a b": "c"}}}), "spec.nodeSelector.matchLabels"),
        (json!({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}), "spec.nodeSelector"),
        (json!({"nodeSelector": {"matchLabels": {"a": "b"}}, "splitHorizon": rule("a.b")}), "spec.nodeSelector"),
    ];
    for (json, field) in cases {
        let error = PolicySpec::parse(&json).expect_err(&json.to_string()).to_string();
        assert!(error.starts_with(field), "{json}: {error}");
    }
}

#[test]
fn sizes_are_read_as_kubernetes_quantities() {
    for (size, bytes) in [(json!(7_500_000), 7_500_000), (json!("7.5M"), 7_500_000), (json!("8Mi"), 8 << 20)] {
        assert_eq!(Bytes::try_from(size), Ok(Bytes(bytes)));
    }
}
