//! `PathsClean` and the guard's evidence, against real tailscaled on bare hosts.

use meshpath_e2e::{
    Host, Lab, guest, policy,
    probe::{self, Stream},
    tailnet::{LAN, OVERLAY, Pair, on_pod_network},
    wait,
};

use crate::standalone::{RUN, check, wait_for_reason, write_policy};

/// The switches in a daemon's own log, without repeats of one address.
fn logged_switches(host: &Host) -> f64 {
    host.sh(r"sed -n 's/.* now using \([^ ]*\).*/\1/p' $HOME/log/n1-tailscaled.log | uniq | wc -l").parse().unwrap()
}

#[test]
fn audit_names_the_peer_and_counts_its_switches_and_enforce_ends_them() {
    let lab = Lab::hosts(2).tailnet().start();
    let (pair, host) = (Pair::of(&lab), lab.node(1));
    let before = host.snapshot();
    probe::echo(&lab.node(2), 7000);
    // Traffic keeps the path in use, and so in the daemon's status.
    Stream::to_echo(&host, 7000, "100.64.0.2");
    write_policy(&host, "{mode: Audit, guard: {}}");

    let (agent, logged) = pair.with_links_closed(LAN, || {
        let [path, _] = pair.choose_until("a pod path", on_pod_network);
        let agent = host.spawn(RUN);
        wait_for_reason(&host, "PathsClean", "OnPodPath");
        assert!(agent.log().contains(&format!("n2 ({path})")), "{}", agent.log());
        (agent, logged_switches(&host))
    });
    let to_the_lan = || pair.with_links_closed(OVERLAY, || pair.choose_until("the LAN", |path| !on_pod_network(path)));
    for _ in 0..2 {
        to_the_lan();
        pair.with_links_closed(LAN, || pair.choose_until("a pod path", on_pod_network));
    }
    to_the_lan();
    let counts = || (host.metric("127.0.0.1", "meshpath_path_switches_total"), logged_switches(&host) - logged);
    let (counted, _) = wait::until("the count to match the log", counts, |(ours, theirs)| (ours - theirs).abs() < 0.5);
    assert!(counted >= 5.0, "{counted}");
    pair.with_links_closed(OVERLAY, || wait_for_reason(&host, "PathsClean", "Flapping"));
    assert_eq!(host.snapshot(), before, "Audit changed the host");

    // Where the pod network is the only direct path, the guard costs the pair that path.
    pair.with_links_closed(LAN, || {
        pair.choose_until("a pod path", on_pod_network);
        write_policy(&host, "{guard: {}}");
        wait_for_reason(&host, "PathsClean", "PushedToRelay");
    });
    wait_for_reason(&host, "PathsClean", "Clean");

    host.sh("tailscaled.sh stop");
    wait_for_reason(&host, "PathsClean", "NoMeshDaemon");
    host.sh("tailscaled.sh start; mv /run/tailscale/tailscaled.sock /run/tailscale/moved");
    wait_for_reason(&host, "PathsClean", "DaemonUnreadable");
    host.sh("mv /run/tailscale/moved /run/tailscale/tailscaled.sock");
    wait_for_reason(&host, "PathsClean", "Clean");
    agent.stop();
}

#[test]
fn a_leftover_rule_is_found_and_the_command_that_is_given_removes_it() {
    let lab = Lab::hosts(1).tailnet().start();
    let host = lab.node(1);
    write_policy(&host, "{guard: {}}");
    host.sh("iptables -I INPUT -s 10.42.0.0/16 -p udp --dport 53 -j DROP; iptables -I INPUT -s 192.0.2.0/24 -p udp --dport 41641 -j DROP");
    let before = host.snapshot();

    for rule in [
        "iptables -I INPUT -s 10.42.0.0/16 -p udp --dport 41641 -j DROP",
        "iptables -I OUTPUT -d 10.42.0.0/15 -p udp --sport 41641 --dport 41641 -j DROP",
        "ip6tables -I INPUT -s 2001:db8:42::/56 -p udp --dport 41641 -j DROP",
        "iptables -I INPUT -i flannel.1 -p udp --dport 41641 -m comment --comment 'a; b' -j REJECT",
    ] {
        assert!(check(&host, "PathsClean").starts_with("True/Clean"));
        host.sh(rule);
        let reported = check(&host, "PathsClean");
        assert!(reported.starts_with("False/LeftoverRule"), "{rule}: {reported}");
        host.sh(reported.split_once("run: ").unwrap().1);
        let left: Vec<_> =
            host.snapshot().into_iter().filter(|line| line.contains("41641") && !before.contains(line)).collect();
        assert!(left.is_empty(), "{rule}: {left:?}");
    }
}

#[test]
fn whoever_damages_the_guard_or_keeps_rewriting_the_filter_table_is_named() {
    let lab = Lab::hosts(1).start();
    let host = lab.node(1);
    let metric = |series| host.metric("127.0.0.1", series).to_string();
    write_policy(&host, "{guard: {excludedPorts: [41641]}}");
    let agent = host.spawn(RUN);
    wait_for_reason(&host, "GuardEnforced", "Enforced");

    assert!(probe::is_blocked(&host, 41641, "10.42.2.5"));
    wait::until_eq("the drops", || metric("meshpath_guard_dropped_packets_total"), "1");
    host.sh("nft flush ruleset");
    wait::until_eq("the repairs", || metric(r#"meshpath_guard_repairs_total{process="nft"}"#), "1");
    assert!(probe::is_blocked(&host, 41641, "10.42.2.5"));
    wait::until_eq("the drops, across the repair,", || metric("meshpath_guard_dropped_packets_total"), "2");

    // Its input stays open for a moment, so that it is still there to be asked for its parent.
    host.write(
        "/run/netpol-sync",
        "#!/bin/bash\niptables -A INPUT\nwhile :; do { iptables-save; sleep 0.5; } | iptables-restore; done\n",
    );
    host.sh("chmod +x /run/netpol-sync");
    host.spawn("/run/netpol-sync");
    wait::until("the rewriter's name", || agent.log(), |log| log.contains("(run by netpol-sync) keeps rewriting"));
    assert_eq!(metric("meshpath_guard_repairs_total"), "1", "a rewrite of the filter table is no damage");
}

#[test]
fn a_kernel_wireguard_peer_on_a_pod_address_is_named() {
    let script = format!(
        "ip link add flannel.1 type dummy; ip link set flannel.1 up; ip route add 10.42.2.0/24 dev flannel.1
         ip link add wg0 type wireguard
         peer=$(wg genkey | wg pubkey)
         echo '{policy}' >/run/policy.yaml
         for endpoint in 10.42.2.0 192.0.2.1; do
           wg set wg0 peer $peer endpoint $endpoint:51820
           echo \"$endpoint:\" $(meshpath-agent check --policy /run/policy.yaml | grep -A1 ^PathsClean)
         done",
        policy = policy("default", "{guard: {excludedPorts: [51820]}}"),
    );
    let output = guest::run(&script, &["meshpath-agent", "wg"]).success();
    let on_pod = guest::said(&output, "10.42.2.0");
    assert!(on_pod.contains("False OnPodPath") && on_pod.contains("(10.42.2.0:51820)"), "{output}");
    assert!(guest::said(&output, "192.0.2.1").contains("True Clean"), "{output}");
}
