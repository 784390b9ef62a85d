//! One bad commit, and what it does not reach.

use meshpath_e2e::{
    Lab, policy,
    probe::{self, Stream},
    wait,
};

const NODES: [u8; 3] = [1, 2, 3];

fn spec(guard: &str) -> String {
    format!("{{rollout: {{maxUnavailable: 2, soak: 1s}}, guard: {guard}}}")
}

fn given(lab: &Lab) -> [String; 3] {
    NODES.map(|n| lab.kubectl(&format!("get mpn n{n} -o jsonpath={{.spec.guard.settings.excludedPorts[0]}}")))
}

/// As on nodes that reach their API server through a VPN, its traffic runs in a UDP tunnel.
fn tunnel_the_api(lab: &Lab) {
    let join = |own: u8, link: &str, way: &str| {
        format!(
            "ip link add api up type vxlan id 9 group 239.9.9.9 dev {link} dstport 4789
             ip address add 10.88.0.{own}/24 dev api; ip rule add ipproto tcp {way} 6443 table 9; sysctl -qw net.ipv4.conf.{{all,api}}.rp_filter=0"
        )
    };
    lab.lan().sh(&join(1, "br0", "sport"));
    for n in NODES {
        lab.node(n).sh(&format!(
            "{}; ip route add default via 10.88.0.1 src 10.77.0.1{n} table 9",
            join(10 + n, "eth0", "dport")
        ));
        lab.lan().sh(&format!("ip route add 10.77.0.1{n} via 10.88.0.1{n} table 9"));
    }
}

#[test]
fn a_policy_that_cuts_off_or_silences_the_first_node_reaches_no_other() {
    let lab = Lab::bare_cluster(3).start();
    tunnel_the_api(&lab);
    let [agent, ..] = lab.spawn_agents(NODES);
    let good = spec("{excludedPorts: [5001]}");
    lab.deliver("p", &good);

    lab.apply(&policy("p", &spec("{podCIDRs: [10.77.0.1/32], excludedPorts: [4789]}")));
    assert!(
        lab.wait_for("mpp p", "Stalled", "True/RolledBack")
            .contains("n1 did not take guard: Under the new guard this node lost the API server")
    );
    assert_eq!(given(&lab), ["4789", "5001", "5001"]);
    assert!(probe::is_blocked(&lab.node(1), 5001, "10.42.2.5"), "the confirmed guard should be back");

    // Not even a new agent tries it again.
    agent.stop();
    let stream = Stream::at_firewall(&lab.node(1), 5001, "10.42.2.5");
    let agent = lab.spawn_agent(1);
    wait::until("the new agent to see the spec", || agent.log(), |log| log.contains("RolledBack"));
    lab.deliver("p", &good);
    assert_eq!(stream.stop().passed, 0);

    // This one is a change whose harm no rollback undoes.
    lab.node(1).spawn(
        "sh -c 'until nft list set inet meshpath ports | grep 5002; do sleep 0.05; done; ip link set eth0 down'",
    );
    lab.apply(&policy("p", &spec("{excludedPorts: [5002]}").replace("1s", "3s")));
    lab.node(1).wait_for("ip link show eth0 | grep 'state DOWN'");
    set_ready(&lab, 1, "Unknown");
    wait::until(
        "n1 to turn Unknown",
        || meshpath_e2e::condition(&lab.get("mpn n1")["status"], "Ready"),
        |seen| seen.starts_with("Unknown/AgentUnavailable"),
    );
    lab.wait_for("mpp p", "Ready", "False/WaitingForNodes");
    assert_eq!(given(&lab), ["5002", "5001", "5001"], "the casualty freed its slot");

    lab.kubectl("delete node n1");
    lab.wait_for("mpp p", "Ready", "True");
    assert!(lab.get("mpn n1").is_null() && probe::is_blocked(&lab.node(3), 5002, "10.42.2.5"));
}

/// As the node controller would.
pub fn set_ready(lab: &Lab, n: u8, status: &str) {
    let condition = format!("{{type: Ready, status: '{status}', lastTransitionTime: $(date -u -d '1 sec' +%FT%TZ)}}");
    lab.kubectl(&format!("patch node n{n} --subresource status --patch \"status: {{conditions: [{condition}]}}\""));
}

#[test]
fn an_unrelated_outage_strips_no_guard_and_nodes_that_come_and_go_converge() {
    let lab = Lab::bare_cluster(3).start();
    let [first, second] = lab.spawn_agents([1, 2]);
    let host = lab.node(1);

    lab.apply(&policy("p", "{rollout: {soak: 3s}, guard: {excludedPorts: [5001]}}"));
    host.wait_for("nft list table inet meshpath");
    host.sh("nft 'add table ip lab; add chain ip lab output { type filter hook output priority 0; }
             add rule ip lab output tcp dport 6443 tcp flags syn counter drop'");
    // Enough attempts for the agent to have given up on the API server more than once.
    host.wait_for("nft --json list table ip lab | jq -e '.. | .packets? // empty | . >= 14'");
    assert_eq!(first.log().matches("wrote table").count(), 1);
    assert!(host.has_guard() && !lab.node(2).has_guard());
    host.sh("nft delete table ip lab");
    lab.wait_for("mpp p", "Ready", "True");

    lab.register(3);
    lab.spawn_agent(3);
    lab.wait_for("mpn n3", "GuardEnforced", "True");

    second.stop();
    set_ready(&lab, 2, "False");
    lab.kubectl("delete mpp p --wait=false");
    wait::until_eq("the guards", || NODES.map(|n| lab.node(n).has_guard()), &[false, true, false]);
    set_ready(&lab, 2, "True");
    lab.spawn_agent(2);
    lab.kubectl("wait mpp/p --for delete --timeout 90s");
    assert!(!lab.node(2).has_guard());
}
