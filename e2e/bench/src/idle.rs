//! What agents cost when nothing happens, and when the node around them is busy. They run in their shipped pods.

use std::{thread::sleep, time::Duration};

use meshpath_e2e::{Lab, tailnet::Pair};

use crate::{mebibytes, quietly};

const QUIET: Duration = Duration::from_mins(5);
const INTERFACES: [(u8, usize); 2] = [(1, 10), (2, 1000)];
const EVERY_SECTION: &str = "{guard: {}, buffers: {rmemMax: 7Mi, wmemMax: 7Mi}, tunnel: {mtu: Auto, udpGROForwarding: true}, \
    cilium: {mtu: 1500}, throughput: {duration: 1s}, splitHorizon: {rules: [{hosts: ['*.k3s.example.com'], \
    service: {namespace: ingress-nginx, name: ingress-nginx-controller}}]}, wireguard: [{interface: wg0, members: [\
    {node: n1, address: 10.100.0.1/24, endpoint: 10.77.0.11}, {node: n2, address: 10.100.0.2/24, endpoint: 10.77.0.12}]}]}";

fn add_pods(numbers: &str) -> String {
    format!(
        "for i in {numbers}; do echo link add pod$i master cni0 up type veth peer name eth$i netns pods; done | ip -batch -"
    )
}

pub fn run() {
    let lab = quietly(Lab::cluster(2).tailnet().coredns("1.14"));
    for (n, count) in INTERFACES {
        let node = lab.node(n);
        // A burst of new links can overflow tailscaled's netlink socket, and it then exits.
        node.sh("tailscaled.sh stop");
        // With IPv6, each pod's solicitations are flooded to all the others, which fills both cores for minutes.
        node.sh("ip netns add pods; ip netns exec pods sysctl -w net.ipv6.conf.default.disable_ipv6=1");
        node.sh(&add_pods(&format!("$(seq {count})")));
        node.sh(&format!("for i in $(seq {count}); do echo link set eth$i up; done | ip -n pods -batch -"));
        // The bridge announces each port once more, when its timer runs out.
        node.wait_for(r"! ip -details link show master cni0 | grep -E 'NO-CARRIER|forward_delay_timer +[0-9.]*[1-9]'");
        node.sh("tailscaled.sh start");
    }
    lab.install();
    Pair::of(&lab).choose_again();
    lab.deliver("p", EVERY_SECTION);
    for kind in ["ThroughputMet", "SplitHorizonServed", "PathsClean"] {
        lab.wait_for("mpn n1", kind, "True");
        lab.wait_for("mpn n2", kind, "True");
    }
    // Long enough for a write that was held back.
    sleep(Duration::from_secs(15));

    let agents = INTERFACES.map(|(n, _)| (lab.node(n), lab.node(n).sh("pgrep -x meshpath-agent")));
    let resident = |index: usize| mebibytes(&agents[index].0, &agents[index].1, "VmRSS");
    let seconds = |index: usize| -> f64 {
        let (host, pid) = &agents[index];
        host.sh(&format!("awk -v hz=$(getconf CLK_TCK) '{{ print ($14 + $15) / hz }}' /proc/{pid}/stat"))
            .parse()
            .unwrap()
    };
    let writes = || {
        let written = r#"select(.verb | IN("get", "list", "watch") | not) | .objectRef.resource"#;
        let all = lab.lan().sh(&format!("jq -r '{written}' $HOME/log/audit.json"));
        let leases = all.matches("leases").count();
        (all.lines().count() - leases, leases)
    };

    let (cpu, (others, leases)) = ([0, 1].map(seconds), writes());
    sleep(QUIET);
    for (index, (_, count)) in INTERFACES.into_iter().enumerate() {
        let share = (seconds(index) - cpu[index]) / QUIET.as_secs_f64() * 100.0;
        println!("Idle agent with {count} pod interfaces: {:.1} MiB resident, {share:.3}% of a core", resident(index));
    }
    println!("  {}", lab.kubectl("get mpn n2 -o jsonpath='{.status.conditions[0].message}'"));
    let (now, renewals) = writes();
    println!("API writes in five quiet minutes: {} and {} renewals of the Lease", now - others, renewals - leases);

    let rules = r#"{ echo '*nat'; echo ':BENCH - [0:0]'; for i in $(seq 10000); do echo "-A BENCH -p tcp --dport $i -j RETURN"; done; echo COMMIT; }"#;
    let churn = format!(
        "{rules} >/run/rules; for _ in $(seq 10); do iptables-restore --noflush /run/rules; {}; ip link delete pod1001; sleep 0.3; done",
        add_pods("1001")
    );
    let mut sizes = vec![resident(1)];
    for _ in 0..6 {
        agents[1].0.sh(&churn);
        sizes.push(resident(1));
    }
    println!(
        "Through 60 pods and 60 rewrites of 10,000 rules: {} writes; MiB resident at each tenth: {sizes:.1?}",
        writes().0 - now
    );
}
