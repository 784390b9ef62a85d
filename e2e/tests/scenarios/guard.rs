//! The guard against real tailscaled, on a real cluster.

use std::net::SocketAddr;

use meshpath_e2e::{
    Host, Lab,
    probe::{self, Stream, Tally},
    tailnet::{PORT, Pair, on_pod_network},
    wait,
};

const LAN: &str = "eth0";
const POD_TAILSCALE: &str = "tailscale --socket /tmp/tailscaled.sock";

#[test]
fn tailscaled_stays_off_the_pod_network_where_the_usual_rule_fails() {
    let lab = Lab::cluster(3).tailnet().start();
    let (pair, pod) = (Pair::of(&lab), lab.pod(1));

    unguarded_daemons_take_pod_paths_of_both_families(&pair);
    the_usual_rule_harms_pods_and_fails_at_the_next_restart(&pair, &pod);

    lab.install();
    switching_the_guard_on_over_a_live_pod_path_loses_nothing(&lab, &pair);
    assert_guarded(&lab, &pair, "once the policy is applied");
    traffic_between_pods_is_untouched(&lab);
    // The same ping that the usual rule sent through the relay.
    pod.wait_for(&format!("{POD_TAILSCALE} ping --c 3 100.64.0.1"));

    pair.on_both("tailscaled.sh restart iptables");
    assert_guarded(&lab, &pair, "after a restart in iptables mode");

    let drops = lab.node(1).guard_drops();
    pair.on_both("iptables-save | iptables-restore; ip6tables-save | ip6tables-restore");
    assert!(lab.node(1).guard_drops() >= drops, "a rewrite of the filter table reset the guard's counter");
    assert_guarded(&lab, &pair, "after a rewrite of the filter table");

    pair.on_both("tailscaled.sh restart nftables");
    assert_guarded(&lab, &pair, "after a restart in nftables mode");

    pair.on_both("nft flush ruleset");
    wait::until_eq("the guard's return", || [1, 2].map(|n| lab.node(n).has_guard()), &[true, true]);
    assert_guarded(&lab, &pair, "after a flush of the ruleset");
}

fn unguarded_daemons_take_pod_paths_of_both_families(pair: &Pair) {
    let mark = pair.mark();
    let choose = || {
        pair.choose_again();
        pair.choices_since(&mark)
    };
    wait::until("a pod path to beat a healthy LAN", choose, |choices| choices.iter().any(on_pod_network));

    pair.with_links_closed(&[LAN, "flannel-v6.1"], || {
        pair.choose_until("an IPv4 pod path", |path| on_pod_network(path) && path.is_ipv4())
    });
    pair.with_links_closed(&[LAN, "flannel.1"], || {
        pair.choose_until("an IPv6 pod path", |path| on_pod_network(path) && path.is_ipv6())
    });
}

fn the_usual_rule_harms_pods_and_fails_at_the_next_restart(pair: &Pair, pod: &Host) {
    let usual_rule = |verb: &str| {
        pair.on_both(&format!(
            "iptables {verb} INPUT -p udp --dport {PORT} -s 10.42.0.0/16 -j DROP
             ip6tables {verb} INPUT -p udp --dport {PORT} -s 2001:db8:42::/56 -j DROP"
        ));
    };
    usual_rule("--insert");
    let mark = pair.mark();
    pair.with_links_closed(&[LAN], || (0..3).for_each(|_| pair.choose_again()));
    assert!(!pair.choices_since(&mark).iter().any(on_pod_network), "the usual rule should hold at first");

    pod.spawn(
        "env TS_LOGS_DIR=/tmp tailscaled --no-logs-no-support --tun userspace-networking --port 41700 \
         --statedir /tmp/state --socket /tmp/tailscaled.sock",
    );
    pod.wait_for(&format!("{POD_TAILSCALE} up --login-server http://10.77.0.1:8080 --accept-dns=false --timeout 20s"));
    pod.wait_for(&format!("{POD_TAILSCALE} ping --c 1 --until-direct=false 100.64.0.1"));
    let relayed = pod.try_sh(&format!("{POD_TAILSCALE} ping --c 3 100.64.0.1")).exits_with(1);
    assert!(relayed.stdout.contains("via DERP"), "{relayed:?}");

    pair.on_both("tailscaled.sh restart");
    pair.with_links_closed(&[LAN], || pair.choose_until("a pod path in spite of the usual rule", on_pod_network));
    usual_rule("--delete");
}

fn switching_the_guard_on_over_a_live_pod_path_loses_nothing(lab: &Lab, pair: &Pair) {
    let both =
        |paths: &[Option<SocketAddr>; 2], pod| paths.iter().all(|p| p.is_some_and(|p| on_pod_network(&p) == pod));
    probe::echo(&lab.node(2), 7000);
    let stream = pair.with_links_closed(&[LAN], || {
        pair.choose_until("a pod path", on_pod_network);
        wait::until(
            "the tunnel to carry data",
            || probe::exchange(&lab.node(1), 7000, "100.64.0.2", 1).answered,
            |&n| n == 1,
        );
        let stream = Stream::to_echo(&lab.node(1), 7000, "100.64.0.2");
        wait::until("the stream to run over the pod path", || pair.paths(), |paths| both(paths, true));
        stream
    });

    lab.deliver("default", "{guard: {}}");
    wait::until("both daemons to move to the LAN by themselves", || pair.paths(), |paths| both(paths, false));

    let tally = stream.stop();
    println!("while the guard came on: {tally:?}");
    assert!(tally.passed > 0 && tally.blocked == 0 && tally.answered == tally.passed, "{tally:?}");
    for node in ["mpn n1", "mpn n2", "mpn n3"] {
        lab.wait_for(node, "GuardEnforced", "True/Enforced");
    }
}

/// Lets the daemons choose many times, and then again with the pod network as their only direct path.
#[track_caller]
fn assert_guarded(lab: &Lab, pair: &Pair, when: &str) {
    let (mark, drops) = (pair.mark(), lab.node(1).guard_drops());
    pair.with_links_closed(&[LAN], || (0..3).for_each(|_| pair.choose_again()));
    let choose = || {
        pair.choose_again();
        pair.choices_since(&mark)
    };
    let choices = wait::until("twenty choices of path", choose, |choices| choices.len() >= 20);
    assert!(!choices.iter().any(on_pod_network), "{when}, tailscaled chose {choices:?}");
    assert!(lab.node(1).guard_drops() > drops, "{when}, tailscaled never tried the pod network, so nothing was shown");
}

/// Even on the guarded port.
fn traffic_between_pods_is_untouched(lab: &Lab) {
    let (near, far) = (lab.pod(1), lab.pod(2));
    probe::echo(&far, PORT);
    let addresses = far.sh("ip -json address show eth0 scope global | jq -r '.[].addr_info[].local // empty'");
    assert_eq!(addresses.lines().count(), 2, "the pod should be dual-stack: {addresses}");
    for address in addresses.lines() {
        assert_eq!(probe::exchange(&near, PORT, address, 20), Tally { passed: 20, blocked: 0, answered: 20 });
    }
}
