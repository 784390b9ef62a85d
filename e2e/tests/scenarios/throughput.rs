//! Bandwidth tests between agents, through real tailscaled on shaped links.

use meshpath_e2e::{
    Lab, iperf,
    tailnet::{LAN, OVERLAY, Pair, on_pod_network},
    wait,
};
use serde_json::Value;

const LISTENERS: &str = "ss -Hltn 'sport = 9588' | awk '{ print $4 }'";

fn last_run(lab: &Lab, node: &str) -> Value {
    lab.get(&format!("mpn {node}"))["status"]["throughput"]["lastRun"].clone()
}

fn measure_now(lab: &Lab) {
    lab.kubectl("annotate --overwrite mpp p meshpath.io/measure-now=$(date +%s%N)");
}

#[test]
fn a_shaped_link_measures_as_with_iperf3_and_a_slow_pod_path_is_blamed() {
    let lab = Lab::bare_cluster(2).tailnet().start();
    let (pair, near, far) = (Pair::of(&lab), lab.node(1), lab.node(2));
    lab.spawn_agents([1, 2]);
    pair.shape(LAN, 80);
    pair.shape(OVERLAY, 10);

    pair.with_links_closed(LAN, || {
        pair.choose_until("a pod path", on_pod_network);
        near.wait_for("ping -c 5 -i 0.1 100.64.0.2 | grep ' 0% packet loss'");
        lab.deliver("p", "{throughput: {duration: 1s, minimum: 30M}}");
        let verdict = lab.wait_for("mpn n1", "ThroughputMet", "False/BelowMinimum");
        assert!(verdict.contains("The likely cause is a pod path"), "{verdict}");
    });
    lab.deliver("p", "{guard: {}, throughput: {duration: 1s, minimum: 30M}}");
    pair.choose_until("the LAN", |path| !on_pod_network(path));
    measure_now(&lab);
    lab.wait_for("mpn n1", "ThroughputMet", "True/Met");
    assert!(lab.kubectl("describe mpp p").contains("the tunnel carried"));

    lab.deliver("p", "{guard: {}, throughput: {duration: 3s}}");
    for rate in [15, 40] {
        pair.shape(LAN, rate);
        let before = last_run(&lab, "n1");
        measure_now(&lab);
        let run = wait::until("a new run", || last_run(&lab, "n1"), |run| run["id"] != before["id"]);
        for (path, address) in [("Direct", "100.64.0.2"), ("Outside", "10.77.0.12")] {
            let sent = run["transfers"].as_array().unwrap().iter().find(|t| t["path"] == path && t["sent"] == true);
            let sent = sent.unwrap_or_else(|| panic!("no {path} transfer in {run}"));
            let ours = sent["bitsPerSecond"].as_f64().unwrap() / 1e6;
            let theirs = iperf::megabits(&near, &far, address, "--parallel 4 --time 3 --omit 1");
            println!("{path} at {rate} Mbit/s: {ours:.1}, and iperf3 {theirs:.1}");
            assert!((ours / theirs - 1.0).abs() < 0.1 && sent["roundTripMicros"].as_u64() > Some(0), "{run}");
        }
    }
    assert_eq!(far.sh(LISTENERS) + &near.sh(LISTENERS), "");
}

#[test]
fn a_blocked_port_a_stranger_and_a_peer_that_dies_each_end_cleanly() {
    let lab = Lab::bare_cluster(4).without_overlay().tailnet().start();
    let [first, ..] = lab.spawn_agents([1, 2, 3, 4]);
    let server = lab.node(2);
    for n in 1..=4 {
        lab.node(n).sh("tc qdisc add dev eth0 root tbf rate 20mbit burst 128kb latency 30ms");
    }

    // n1 and n2 go first, and n2 listens in vain.
    lab.node(1).sh("iptables -I OUTPUT -p tcp --dport 9588 -j DROP");
    lab.deliver("p", "{throughput: {duration: 1s}}");
    wait::until_eq("the listeners", || server.sh(LISTENERS), "100.64.0.2:9588");
    let stranger = lab.node(3).wait_for("exec 3<>/dev/tcp/100.64.0.2/9588; timeout 10 wc -c <&3");
    assert_eq!(stranger, "0", "a client that was not scheduled was served");
    let failed = wait::until("n2's first run", || last_run(&lab, "n2"), Value::is_object);
    assert_eq!((&failed["peer"], &failed["error"]), (&"n1".into(), &"timed out".into()));
    lab.node(1).sh("iptables -D OUTPUT -p tcp --dport 9588 -j DROP");
    for node in ["mpn n3", "mpn n4", "mpn n1", "mpn n2"] {
        lab.wait_for(node, "ThroughputMet", "True/Met");
    }

    lab.kubectl("label nodes n1 n2 pair=yes");
    lab.deliver("p", "{nodeSelector: {matchLabels: {pair: 'yes'}}, throughput: {duration: 30s}}");
    measure_now(&lab);
    server.wait_for("test $(ss -Htn state established '( sport = 9588 or dport = 9588 )' | wc -l) = 5");
    first.stop();
    assert!(lab.wait_for("mpn n2", "ThroughputMet", "Unknown/RunFailed").contains("with n1"));
    assert_eq!(server.sh(LISTENERS), "");
}
