//! Pausing a node, reverting it by hand, handing over from boot, and a spec from the future.

use meshpath_e2e::{
    Lab,
    probe::{self, Stream},
    wait,
};

use crate::standalone::wait_for_reason;

#[test]
fn a_paused_or_reverted_node_is_left_alone_and_an_unknown_field_keeps_the_guard() {
    let lab = Lab::bare_cluster(1).start();
    let host = lab.node(1);
    lab.install_crds();
    lab.register(1);
    let (operator, agent) = (lab.spawn_operator(), lab.spawn_agent(1));
    lab.deliver("p", "{guard: {excludedPorts: [5001]}}");

    for (pause, resume) in [
        ("kubectl annotate node n1 meshpath.io/paused=true", "kubectl annotate node n1 meshpath.io/paused-"),
        ("touch /var/lib/meshpath/paused", "rm /var/lib/meshpath/paused"),
        ("meshpath-agent revert; test -z \"$(nft list tables | grep meshpath)\"", "rm /var/lib/meshpath/paused"),
    ] {
        host.sh(pause);
        lab.wait_for("mpn n1", "Ready", "Unknown/Paused");
        host.sh("nft flush ruleset");
        wait_for_reason(&host, "GuardEnforced", "NotEnforced");
        assert!(!host.has_guard(), "after `{pause}`");
        host.sh(resume);
        host.wait_for("nft list table inet meshpath");
    }
    lab.wait_for("mpp p", "Ready", "True");
    lab.wait_for("mpn n1", "GuardEnforced", "True");

    agent.stop();
    host.sh("nft flush ruleset");
    let boot = host.spawn("meshpath-agent boot");
    host.wait_for("nft list table inet meshpath");
    let stream = Stream::at_firewall(&host, 5001, "10.42.2.5");
    let agent = lab.spawn_agent(1);
    wait::until("the handover", || boot.log(), |log| log.contains("handing over"));
    wait_for_reason(&host, "GuardEnforced", "Enforced");

    // What a newer operator and its CRD would write.
    operator.stop();
    let schema =
        "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/guard/properties/settings/properties";
    lab.kubectl(&format!(r#"patch crd meshpathnodes.meshpath.io --type json -p '[{{"op": "add", "path": "{schema}/future", "value": {{"type": "string"}}}}]'"#));
    // A watch that is open goes on pruning by the old schema.
    agent.stop();
    let future = r#"patch mpn n1 --type merge -p '{"spec": {"guard": {"hash": "new", "settings": {"future": "x"}}}}'"#;
    lab.lan().wait_for(&format!("kubectl {future} -o yaml | grep future:"));
    lab.spawn_agent(1);
    assert!(lab.wait_for("mpn n1", "GuardEnforced", "False/InvalidSpec").contains("future"));
    assert_eq!(stream.stop().passed, 0);
    host.sh("nft flush ruleset");
    wait::until("a repair", || probe::is_blocked(&host, 5001, "10.42.2.5"), |&blocked| blocked);
}
