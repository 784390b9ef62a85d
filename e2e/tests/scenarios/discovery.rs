//! How `guard: {}` finds its ranges and ports, from the host alone.

use meshpath_e2e::{Host, Lab, probe, tailnet::PORT, wait};

use crate::standalone::{RUN, apply, assert_reports, check, write_policy};

const DISCOVER_RANGES: &str = "{guard: {excludedPorts: [41641]}}";

/// The VPN's port is cut off from other nodes' pods, and from nothing else.
#[track_caller]
fn assert_discovers(host: &Host, remote_pods: &[&str], own_pods: &[&str]) {
    let elsewhere = ["10.77.0.12", "fd77::12", "198.51.100.1", "2001:db8:ffff::1"];
    let blocked = || -> Vec<_> {
        let all = remote_pods.iter().chain(own_pods).chain(&elsewhere);
        all.copied().filter(|address| probe::is_blocked(host, PORT, address)).collect()
    };
    assert!(blocked().is_empty());
    assert_reports(&apply(host, DISCOVER_RANGES).success(), "GuardEnforced True Enforced");
    assert_eq!(blocked(), remote_pods);
}

#[test]
fn the_ranges_of_flannel_are_found() {
    let lab = Lab::hosts(1).start();
    assert_discovers(
        &lab.node(1),
        &["10.42.2.0", "10.42.2.1", "2001:db8:42:2::", "2001:db8:42:2::1"],
        &["10.42.1.5", "2001:db8:42:1::5"],
    );
}

#[test]
fn the_ranges_of_cilium_are_found() {
    let lab = Lab::hosts(1).without_overlay().start();
    // In tunnel mode every node's range, this one's too, is routed through the local router address.
    lab.node(1).sh("
        ip link add cilium_host up type veth peer name cilium_net
        ip link set cilium_net up
        ip link add cilium_vxlan up type vxlan external dstport 8472
        ip address add 10.0.1.77/32 dev cilium_host
        ip route add 10.0.1.77 dev cilium_host proto kernel scope link
        ip route add 10.0.1.0/24 via 10.0.1.77 dev cilium_host proto kernel src 10.0.1.77
        ip route add 10.0.2.0/24 via 10.0.1.77 dev cilium_host proto kernel src 10.0.1.77 mtu 1450
        ip route add 10.0.3.0/24 via 10.0.1.77 dev cilium_host proto kernel src 10.0.1.77 mtu 1450
    ");
    assert_discovers(&lab.node(1), &["10.0.2.140", "10.0.3.9"], &["10.0.1.5"]);
}

#[test]
fn the_ranges_of_calico_are_found() {
    let lab = Lab::hosts(1).without_overlay().start();
    // A node blackholes each block that it owns, and routes each of its pods by itself.
    lab.node(1).sh("
        ip link add vxlan.calico up type vxlan id 4096 local 10.77.0.11 dev eth0 dstport 4789 nolearning
        ip address add 192.168.40.128/32 dev vxlan.calico
        ip link add cali0123456789a up type veth peer name pod0
        ip link set pod0 up
        ip route add blackhole 192.168.40.128/26 proto 80
        ip route add 192.168.40.133 dev cali0123456789a scope link
        ip route add 192.168.217.0/26 via 192.168.217.0 dev vxlan.calico onlink
        ip route add 192.168.98.64/26 via 192.168.98.64 dev vxlan.calico onlink
    ");
    assert_discovers(&lab.node(1), &["192.168.217.0", "192.168.98.70"], &["192.168.40.133"]);
}

#[test]
fn no_range_or_no_port_is_unknown_and_never_true() {
    let lab = Lab::hosts(1).without_overlay().start();
    let host = lab.node(1);

    assert_reports(&apply(&host, DISCOVER_RANGES).stdout, "GuardEnforced Unknown NoPodRanges");
    let reported = check(&host, "GuardEnforced");
    assert!(reported.starts_with("Unknown/NoPodRanges") && reported.contains("podCIDRs"), "{reported}");

    assert_reports(&apply(&host, "{guard: {podCIDRs: [10.42.0.0/16]}}").stdout, "GuardEnforced Unknown NoPorts");
}

#[test]
fn ranges_are_followed_and_kept_while_the_cni_restarts() {
    let lab = Lab::hosts(1).start();
    let host = lab.node(1);
    let blocked = || ["10.42.2.5", "2001:db8:42:2::5", "10.42.9.5"].map(|pod| probe::is_blocked(&host, PORT, pod));
    assert_eq!(blocked(), [false; 3]);
    write_policy(&host, DISCOVER_RANGES);
    let agent = host.spawn(RUN);
    wait::until("the second node's pods to be guarded", blocked, |blocked| blocked[0] && blocked[1]);

    host.sh("ip route add 10.42.9.0/24 via 10.42.9.0 dev flannel.1 onlink");
    wait::until_eq("the guard, after a node joined,", blocked, &[true; 3]);

    // A table that comes back after the flush was written by an agent that had seen the links go.
    host.sh("for link in flannel.1 flannel-v6.1 cni0; do ip link delete $link; done; nft flush ruleset");
    wait::until_eq("the guard, with the CNI's links gone,", blocked, &[true; 3]);

    agent.stop();
    host.sh("nft flush ruleset");
    host.spawn(RUN);
    wait::until_eq("the guard, from an agent that never saw the links,", blocked, &[true; 3]);
}

#[test]
fn the_port_that_tailscaled_really_listens_on_is_followed() {
    let lab = Lab::hosts(1).tailnet().start();
    let host = lab.node(1);
    let ports =
        || host.try_sh("nft --json list set inet meshpath ports | jq -c '.nftables[].set.elem // empty'").stdout;
    write_policy(&host, "{guard: {}}");
    host.spawn(RUN);
    wait::until_eq("the guarded ports", ports, "[41641]");
    assert!(!probe::is_blocked(&host, 41999, "10.42.2.5"));

    host.sh("tailscaled.sh restart iptables 41999");
    wait::until_eq("the guarded ports", ports, "[41999]");
    assert!(!probe::is_blocked(&host, PORT, "10.42.2.5"), "the old port should be free for other programs");

    // The guard must already be there when the daemon next starts.
    host.sh("tailscaled.sh stop");
    assert!(check(&host, "GuardEnforced").starts_with("Unknown/NoPorts"));
    assert!(probe::is_blocked(&host, 41999, "10.42.2.5"));
}

#[test]
fn ranges_that_cover_the_underlay_are_refused_and_the_last_good_guard_stays() {
    let lab = Lab::hosts(1).start();
    let host = lab.node(1);
    apply(&host, "{guard: {podCIDRs: [10.42.0.0/16], excludedPorts: [41641]}}").success();

    let refused = apply(&host, "{guard: {podCIDRs: [10.0.0.0/8], excludedPorts: [41641]}}").exits_with(1).stdout;
    assert_reports(&refused, "GuardEnforced False CoversUnderlay");
    assert!(refused.contains("10.0.0.0/8") && refused.contains("10.77.0.11"), "{refused}");
    assert!(!probe::is_blocked(&host, PORT, "10.77.0.12"));
    assert!(probe::is_blocked(&host, PORT, "10.42.2.5"));
}
