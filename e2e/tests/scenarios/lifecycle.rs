//! Policies arriving, competing and leaving, on a real cluster.

use meshpath_e2e::{
    Lab, condition, policy,
    probe::{self, Stream},
    wait,
};
use serde_json::json;

/// The guard's port in the policy for every node, and in the one for edge nodes. It shows which of them is in force.
const BASE: u16 = 5001;
const EDGE: u16 = 5002;
const NODES: [u8; 3] = [1, 2, 3];

#[test]
fn policies_are_resolved_for_each_node_and_leave_nothing_behind() {
    let lab = Lab::cluster(3).start();
    lab.install();
    let before = NODES.map(|n| lab.node(n).snapshot());
    assert_eq!(guarded_ports(&lab), [None; 3]);

    lab.deliver("base", "{mode: Audit, guard: {excludedPorts: [5001]}}");
    for n in NODES {
        lab.wait_for(&format!("mpn n{n}"), "GuardEnforced", "False/NotEnforced");
    }
    assert_eq!(NODES.map(|n| lab.node(n).snapshot()), before, "Audit changed a node");

    // Ready means applied, so there is nothing more to wait for.
    lab.deliver("base", "{guard: {excludedPorts: [5001]}}");
    assert_eq!(guarded_ports(&lab), [Some(BASE); 3]);
    let described = lab.kubectl("describe mpp base");
    assert!(["n1", "n2", "n3", "GuardEnforced"].iter().all(|word| described.contains(word)), "{described}");

    a_higher_priority_wins_on_the_nodes_that_it_selects(&lab);
    a_range_that_covers_the_nodes_stalls_the_policy(&lab);
    restarting_an_agent_or_deleting_its_object_opens_no_gap(&lab);

    lab.kubectl("delete mpp base --timeout 90s");
    assert_eq!(guarded_ports(&lab), [None; 3], "the policy went before its nodes had reverted");
    for (n, before) in NODES.into_iter().zip(&before) {
        lab.node(n).wait_until_back_at(before);
    }

    the_finalizer_gives_up_at_its_deadline_and_names_the_node(&lab);
}

fn guarded_ports(lab: &Lab) -> [Option<u16>; 3] {
    NODES.map(|n| {
        let remote_pod = format!("10.42.{}.200", n % 3 + 1);
        let blocked = [BASE, EDGE].map(|port| probe::is_blocked(&lab.node(n), port, &remote_pod).then_some(port));
        assert!(blocked.contains(&None), "n{n} enforces both policies");
        blocked[0].or(blocked[1])
    })
}

fn a_higher_priority_wins_on_the_nodes_that_it_selects(lab: &Lab) {
    let edge = |mode| {
        format!(
            "{{mode: {mode}, priority: 10, nodeSelector: {{matchLabels: {{tier: edge}}}}, guard: {{excludedPorts: [5002]}}}}"
        )
    };
    let lost = |policy: &str| lab.get(&format!("mpp {policy}"))["status"]["overridden"].clone();

    lab.kubectl("label nodes n2 n3 tier=edge");
    lab.deliver("edge", &edge("Enforce"));
    assert_eq!(guarded_ports(lab), [Some(BASE), Some(EDGE), Some(EDGE)]);
    assert_eq!(lab.get("mpn n2")["spec"]["guard"]["policy"], "edge");
    wait::until_eq("what base lost", || lost("base"), &json!([{"section": "guard", "by": "edge", "nodes": 2}]));
    for node in lab.get("mpp base")["status"]["nodes"].as_array().unwrap() {
        let reported = condition(node, "GuardEnforced");
        assert_eq!(reported == "absent", node["name"] != "n1", "the loser has {reported} for {}", node["name"]);
    }

    lab.kubectl("label node n3 tier-");
    wait::until_eq("the ports, with n3 deselected,", || guarded_ports(lab), &[Some(BASE), Some(EDGE), Some(BASE)]);

    // Enforce beats Audit, whatever the priority.
    lab.apply(&policy("edge", &edge("Audit")));
    wait::until_eq("the ports, with edge in Audit,", || guarded_ports(lab), &[Some(BASE); 3]);
    wait::until_eq("what edge lost", || lost("edge"), &json!([{"section": "guard", "by": "base", "nodes": 1}]));
    lab.kubectl("delete mpp edge --timeout 90s");
}

fn a_range_that_covers_the_nodes_stalls_the_policy(lab: &Lab) {
    lab.apply(&policy("base", "{guard: {podCIDRs: [10.0.0.0/8], excludedPorts: [5002]}}"));
    lab.wait_for("mpp base", "Stalled", "True");
    for n in NODES {
        lab.wait_for(&format!("mpn n{n}"), "GuardEnforced", "False/CoversUnderlay");
    }
    assert_eq!(guarded_ports(lab), [Some(BASE); 3], "the last good guard should stay");
    lab.deliver("base", "{guard: {excludedPorts: [5001]}}");
}

fn restarting_an_agent_or_deleting_its_object_opens_no_gap(lab: &Lab) {
    let stream = Stream::at_firewall(&lab.node(1), BASE, "10.42.2.200");
    let reporter = || lab.get("mpn n1")["status"]["agentPod"].as_str().map(str::to_owned);

    let old = reporter().unwrap();
    lab.kubectl(&format!("-n meshpath-system delete pod {old}"));
    wait::until("the new agent's report", reporter, |pod| pod.as_ref().is_some_and(|pod| *pod != old));
    lab.wait_for("mpn n1", "GuardEnforced", "True/Enforced");

    lab.kubectl("delete mpn n1");
    lab.wait_for("mpn n1", "GuardEnforced", "True/Enforced");

    let tally = stream.stop();
    println!("through a restart and a deletion: {tally:?}");
    assert!(tally.blocked > 0 && tally.passed == 0, "{tally:?}");
}

fn the_finalizer_gives_up_at_its_deadline_and_names_the_node(lab: &Lab) {
    let system = |arguments: &str| lab.kubectl(&format!("-n meshpath-system {arguments}"));
    let gone = |selector: &str| {
        wait::until_eq("the stopped pods", || system(&format!("get pods -o name {selector}")), "");
    };
    lab.deliver("base", "{guard: {excludedPorts: [5001]}}");

    lab.kubectl("label nodes n1 n2 agent=yes");
    // OnDelete leaves the other two agents running.
    let only_labelled = json!({"spec": {
        "updateStrategy": {"type": "OnDelete", "rollingUpdate": null},
        "template": {"spec": {"nodeSelector": {"agent": "yes"}}},
    }});
    system(&format!("patch daemonset meshpath-agent --patch '{only_labelled}'"));
    gone("-l app.kubernetes.io/component=agent --field-selector spec.nodeName=n3");

    lab.kubectl("delete mpp base --wait=false");
    let reverting = || condition(&lab.get("mpp base")["status"], "Ready");
    wait::until("the policy to wait for n3 alone", reverting, |ready| {
        ready.starts_with("False/Reverting") && ready.contains("n3") && !ready.contains("n1") && !ready.contains("n2")
    });

    system("set env deployment/meshpath-operator MESHPATH_REVERT_DEADLINE=1s");
    lab.kubectl("wait mpp/base --for delete --timeout 90s");
    let warning = lab.wait_for_event("RevertTimedOut", "n3");
    assert!(!warning.contains("n1") && !warning.contains("n2"), "{warning}");
    assert_eq!(guarded_ports(lab), [None, None, Some(BASE)]);

    lab.kubectl("label node n3 agent=yes");
    wait::until_eq("the ports, once n3 has an agent again,", || guarded_ports(lab), &[None; 3]);
}
