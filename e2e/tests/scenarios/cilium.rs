//! The `cilium` section on a real cluster, with stand-ins for Cilium's pods.

use meshpath_e2e::{Lab, policy, wait};
use serde_json::json;

#[test]
fn cilium_is_pinned_on_each_node_and_restarted_one_node_at_a_time() {
    let lab = Lab::cluster(2).tailnet().start();
    let expect = |node: &str, reason| lab.wait_for(&format!("mpn {node}"), "CNICompatible", reason);
    let pins = || lab.lan().json("kubectl -n kube-system get ciliumnodeconfigs -o json | jq '[.items[].spec] | sort'");
    let pod = |node: &str| {
        lab.kubectl(&format!("-n kube-system get pods -l k8s-app=cilium --field-selector spec.nodeName={node} -o name"))
    };
    lab.install();

    lab.deliver("c", "{cilium: {mtu: 1500}}");
    assert!(expect("n1", "True").contains("Cilium does not run on this node"));

    // The Service range is known only in a cluster, so that neighbour is shown here.
    lab.node(1).sh("ip route add 10.43.0.0/16 dev tailscale0 table 52");
    assert!(expect("n1", "False/RouteShadowed").contains("the Service range 10.43.0.0/16"));
    lab.node(1).sh("ip route delete 10.43.0.0/16 dev tailscale0 table 52");

    lab.deliver("c", "{mode: Audit, cilium: {mtu: 1500}}");
    lab.kubectl("apply -f e2e/tests/fixtures/cilium.yaml");
    lab.kubectl("-n kube-system wait daemonset/cilium --for jsonpath={.status.numberReady}=2 --timeout 90s");
    expect("n1", "False/CiliumNotPinned");
    assert_eq!(pins(), json!([]));

    let first = ["n1", "n2"].map(pod);
    lab.deliver("c", "{cilium: {mtu: 1500, devices: [eth+, bond0]}}");
    let pin = |node| json!({"defaults": {"mtu": "1500", "devices": "eth+ bond0"}, "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": node}}});
    assert_eq!(pins(), json!([pin("n1"), pin("n2")]));
    expect("n2", "False/CiliumStale");

    lab.apply(&policy("c", "{cilium: {devices: [ens18], restartAgents: true}}"));
    assert!(lab.wait_for("mpp c", "Stalled", "True/Refused").contains("leaves out eth0"));
    assert_eq!((pins(), ["n1", "n2"].map(pod)), (json!([pin("n1"), pin("n2")]), first.clone()));

    for n in [1, 2] {
        lab.node(n).sh("touch /run/broken");
    }
    lab.deliver("c", "{cilium: {mtu: 1500, devices: [eth+, bond0], restartAgents: true}}");
    let restarted =
        || (1..).zip(&first).filter(|(n, old)| pod(&format!("n{n}")) != **old).map(|(n, _)| n).collect::<Vec<u8>>();
    let casualty = wait::until("a restart", restarted, |nodes| !nodes.is_empty())[0];
    expect(&format!("n{casualty}"), "False/CiliumNotReady");
    assert_eq!(restarted(), [casualty], "a second agent was restarted while the first was down");

    for n in [1, 2] {
        lab.node(n).sh("rm /run/broken");
    }
    for node in ["n1", "n2"] {
        expect(node, "True/Compatible");
    }
    assert_eq!(restarted(), [1, 2]);
    lab.kubectl("delete mpp c --timeout 90s");
    assert_eq!(pins(), json!([]));
}
