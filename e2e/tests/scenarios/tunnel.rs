//! The tunnel's MTU and offloads, with real tailscaled.

use meshpath_e2e::{
    Host, Lab, iperf,
    tailnet::{Pair, on_pod_network},
    wait,
};

use crate::standalone::{RUN, apply, assert_reports, check, wait_for_reason, write_policy};

fn mtu(host: &Host) -> String {
    host.try_sh("ip -json link show tailscale0 | jq '.[0].mtu'").stdout
}

/// Two hosts with a direct path over the LAN, and no other.
fn start() -> Lab {
    let lab = Lab::hosts(2).without_overlay().tailnet().start();
    Pair::of(&lab).choose_until("a direct path", |path| !on_pod_network(path));
    lab
}

/// Sends TCP from n1 to n2 for two seconds, and returns the Mbit/s that arrived and the fragments that n1 made.
fn bulk(lab: &Lab) -> (f64, u64) {
    let fragments = || -> u64 {
        lab.node(1)
            .sh("nstat -asz IpFragCreates Ip6FragCreates | awk '/^Ip/ { n += $2 } END { print n }'")
            .parse()
            .unwrap()
    };
    let before = fragments();
    (iperf::megabits(&lab.node(1), &lab.node(2), "100.64.0.2", "--time 2"), fragments() - before)
}

#[test]
fn auto_carries_bulk_tcp_where_1500_stops_it() {
    let lab = start();
    let (pair, hosts) = (Pair::of(&lab), [lab.node(1), lab.node(2)]);

    pair.on_both("ip link set tailscale0 mtu 1500");
    hosts[0].wait_for("ping -c1 -W1 -M do -s 1472 100.64.0.2");
    let (stalled, _) = bulk(&lab);
    write_policy(&hosts[0], "{tunnel: {}}");
    assert!(check(&hosts[0], "TunnelTuned").starts_with("False/UnsafeMTU"));
    assert!(hosts[0].try_sh("meshpath-agent check").exits_with(1).stdout.contains("mtu: Auto"));
    pair.on_both("ip link set tailscale0 mtu 1280");

    let refused = apply(&hosts[0], "{tunnel: {mtu: 1500}}").exits_with(1).stdout;
    assert_reports(&refused, "TunnelTuned False WouldFragment");
    assert!(check(&hosts[0], "TunnelTuned").contains("The largest safe value is 1420."));
    assert_reports(
        &apply(&hosts[0], "{tunnel: {interface: eth0, mtu: 1280}}").exits_with(1).stdout,
        "TunnelTuned False NotATunnel",
    );
    assert_reports(&apply(&hosts[0], "{mode: Audit, tunnel: {mtu: Auto}}").success(), "TunnelTuned False NotTuned");
    assert_eq!(mtu(&hosts[0]), "1280");

    for host in &hosts {
        write_policy(host, "{tunnel: {mtu: Auto}}");
        host.spawn(RUN);
        wait::until_eq("the MTU", || mtu(host), "1420");
    }
    let (rate, fragments) = bulk(&lab);
    println!("{stalled} Mbit/s at 1500, and {rate} at 1420");
    assert!(rate > 20.0 && rate > 20.0 * stalled && fragments == 0, "{fragments} fragments");

    hosts[0].sh("tailscaled.sh restart");
    wait::until_eq("the MTU of the new interface", || mtu(&hosts[0]), "1420");
    write_policy(&hosts[0], "{}");
    wait::until_eq("the MTU without a policy", || mtu(&hosts[0]), "1280");
}

#[test]
fn auto_follows_a_narrow_route_and_backs_off_from_a_black_hole() {
    let lab = start();
    let host = lab.node(1);
    host.spawn("ping -i 0.5 100.64.0.2");

    host.sh("ip route add 10.77.0.12 dev eth0 mtu 1400; ip route add fd77::12 dev eth0 mtu 1400");
    write_policy(&host, "{tunnel: {mtu: Auto}}");
    let agent = host.spawn(RUN);
    wait::until_eq("the MTU", || mtu(&host), "1320");

    // A switch drops what is too large for its port, and tells nobody.
    lab.lan().sh("ip link set n2 mtu 1400");
    host.sh("ip route delete 10.77.0.12; ip route delete fd77::12");
    wait_for_reason(&host, "TunnelTuned", "PeerCannotTakeMTU");
    assert!(agent.log().contains("n2 answered small packets"));
    assert_eq!(mtu(&host), "1280");
}

#[test]
fn the_offloads_are_set_together_repaired_and_reverted() {
    let lab = Lab::hosts(1).tailnet().start();
    let host = lab.node(1);
    let offloads =
        || host.sh("ethtool -k eth0 | awk '/^rx-(gro-list|udp-gro-forwarding)/ { printf \"%s%s \", $1, $2 }'");
    let (found, wanted) = ("rx-gro-list:on rx-udp-gro-forwarding:off", "rx-gro-list:off rx-udp-gro-forwarding:on");
    let untune = "ethtool -K eth0 rx-gro-list on rx-udp-gro-forwarding off";
    host.sh(untune);
    assert_reports(
        &apply(&host, "{mode: Audit, tunnel: {udpGROForwarding: true}}").success(),
        "TunnelTuned False NotTuned",
    );
    assert_eq!(offloads(), found);

    write_policy(&host, "{tunnel: {udpGROForwarding: true}}");
    host.spawn(RUN);
    wait_for_reason(&host, "TunnelTuned", "Tuned");
    assert_eq!(offloads(), wanted);
    host.sh(untune);
    wait::until_eq("the offloads, after a change by hand,", offloads, wanted);
    write_policy(&host, "{tunnel: {}}");
    wait::until_eq("the offloads, once the field is dropped,", offloads, found);
}
