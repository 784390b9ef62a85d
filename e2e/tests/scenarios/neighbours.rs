//! Each fault between the CNI and the VPN is built, found, and taken away again.

use meshpath_e2e::{Host, Lab, wait};

use crate::standalone::{apply, check, write_policy};

#[track_caller]
fn expect(host: &Host, reason: &str, evidence: &str) {
    let found = |seen: &String| seen.starts_with(reason) && seen.contains(evidence);
    wait::until(&format!("{reason} with `{evidence}`"), || check(host, "CNICompatible"), found);
}

#[test]
fn each_clash_with_the_pod_network_is_found_and_a_healthy_node_has_none() {
    let lab = Lab::hosts(2).tailnet().start();
    let host = lab.node(1);
    let healthy = || expect(&host, "True/Compatible", "");
    // The daemon asks for a new map of the tailnet when its own settings change.
    let advertise = |to: &str| {
        lab.lan().sh(&format!("curl -fsS -X POST 'http://10.77.0.1:8080/lab/route?node=100.64.0.2&to={to}'"));
        lab.node(2).sh(&format!("tailscale set --advertise-routes {to}"));
        host.wait_for(&format!("ip route show table 52 | grep {to}"));
    };
    write_policy(&host, "{tunnel: {}}");
    healthy();

    host.sh("ip link set eth0 mtu 1460");
    expect(&host, "False/OverlayMTU", "Lower the CNI's MTU to 1410");
    host.sh("ip link set eth0 mtu 1500; ip address add 100.96.1.1/24 dev cni0");
    expect(&host, "False/CGNATOverlap", "100.96.1.0/24");
    host.sh("ip address delete 100.96.1.1/24 dev cni0");
    healthy();

    host.sh("bridge fdb replace 02:f4:00:00:00:02 dev flannel.1 dst 100.64.0.2 self permanent; ip link set flannel.1 mtu 1230");
    expect(&host, "False/OverlayLoop", "flannel.1 runs over tailscale0");
    assert!(host.try_sh("meshpath-agent check").exits_with(1).stdout.contains("OverlayLoop"));
    apply(&host, "{guard: {}}").success();
    healthy();

    host.sh("tailscale set --accept-routes");
    advertise("192.168.50.0/24");
    healthy();
    advertise("10.42.0.0/16");
    expect(&host, "False/RouteShadowed", "the pod range 10.42.");
    host.sh("ip link add lan2 up type bridge; ip address add 192.168.50.7/24 dev lan2");
    advertise("192.168.50.0/24");
    expect(&host, "False/RouteShadowed", "the local range 192.168.50.0/24");
    // The usual remedy leaves the route in place, and takes its effect away.
    host.sh("ip rule add to 192.168.50.0/24 lookup main priority 2500");
    healthy();

    // With k3s's vpn-auth there is no overlay, and the tailnet routes the other nodes' pods on purpose.
    host.sh("ip link delete flannel.1; ip link delete flannel-v6.1");
    advertise("10.42.2.0/24");
    healthy();
}

#[test]
fn cilium_is_seen_on_the_tunnel_by_tc_by_tcx_and_by_its_mtu() {
    let lab = Lab::hosts(1).without_overlay().tailnet().start();
    let host = lab.node(1);
    write_policy(&host, "{tunnel: {}}");
    host.sh("mount -t bpf bpf /sys/fs/bpf; ip link add cilium_host up type veth peer name cilium_net
             tc qdisc add dev tailscale0 clsact
             bpf-attach /sys/fs/bpf/other; tc filter add dev tailscale0 egress bpf object-pinned /sys/fs/bpf/other da
             ip -details link show tailscale0 | grep 'gso_max_size 65536'");
    expect(&host, "True/Compatible", "");

    host.sh("bpf-attach /sys/fs/bpf/cil_to_netdev-tailscale0
             tc filter add dev tailscale0 egress bpf object-pinned /sys/fs/bpf/cil_to_netdev-tailscale0 da");
    expect(&host, "False/CiliumOnTunnel", "cil_to_netdev");
    host.sh("tc qdisc delete dev tailscale0 clsact; links=/sys/fs/bpf/cilium/devices/tailscale0/links
             mkdir -p $links; bpf-attach $links/cil_from_netdev tailscale0");
    expect(&host, "False/CiliumOnTunnel", "cil_from_netdev");
    host.sh("ip link set cilium_net mtu 1280");
    expect(&host, "False/CiliumTookMTU", "cilium.mtu: 1500");
}
