//! Kernel WireGuard in the guest, whose agents report to the lab's API server.
//!
//! ```text
//! worker .22 ─┐                   ┌─ 192.168.50.5  private
//! laptop .23 ─┼─ LAN ─ gateway .21 ┴─ 192.168.60.5  private too, but in no route
//! ```

use meshpath_e2e::{Host, Lab, guest, policy, probe::Stream, wait};

const GATEWAY: &str = "{node: gateway, address: 10.100.0.1/24, endpoint: 10.77.0.21, routes: [192.168.50.0/24]}";
const WORKER: &str = "{node: worker, address: 10.100.0.2/24, endpoint: 10.77.0.22, persistentKeepalive: 25}";
const PRIVATE: &str = "192.168.50.5";

fn spec(options: &str, more: &str) -> String {
    let guard = "guard: {podCIDRs: [10.42.0.0/16]}";
    format!(
        "{{{guard}, wireguard: [{{interface: wg0, presharedKey: site, {options} members: [{GATEWAY}, {WORKER}, {more}]}}]}}"
    )
}

fn run(node: &str) -> String {
    format!(
        "env KUBECONFIG=/run/kubeconfig meshpath-agent run --node-name {node} --state-dir /run/{node} \
         --preshared-key-dir /run --metrics-ip 127.0.0.1 --log-level debug"
    )
}

fn start() -> Lab {
    let lab = Lab::api_server().start();
    let root = lab.boot_guest("meshpath-agent wg nft probe");
    root.write("/run/kubeconfig", &lab.kubectl("config view --raw --flatten"));
    root.sh("n=21; for host in gateway worker laptop; do
           ip netns add $host; ip link add $host master br0 up type veth peer name eth0 netns $host
           ip -n $host address add 10.77.0.$((n++))/24 dev eth0; ip -n $host link set eth0 up; ip -n $host link set lo up
           ip -n $host route add default via 10.77.0.1
         done
         ip netns add private; ip -n gateway link add lan up type veth peer name eth0 netns private
         for net in 50 60; do
           ip -n gateway address add 192.168.$net.1/24 dev lan; ip -n private address add 192.168.$net.5/24 dev eth0
         done
         ip -n private link set eth0 up
         cd /run; umask 077; wg genpsk >site; wg genpsk >wrong; wg genkey >laptop.key");
    lab.install_crds();
    for node in ["gateway", "worker"] {
        lab.apply(&format!("apiVersion: v1\nkind: Node\nmetadata: {{name: {node}}}\n"));
    }
    lab
}

fn reaches(host: &Host, address: &str) -> bool {
    host.try_sh(&format!("ping -c 2 -W 2 {address}")).succeeded()
}

#[test]
fn a_worker_reaches_a_private_host_and_an_outside_peer_and_nothing_else() {
    let lab = start();
    let (gateway, worker) = (lab.guest("gateway"), lab.guest("worker"));
    let state = |host: &Host| {
        host.sh("ip -o link | cut -d: -f2; ip route; nft list ruleset; cat /proc/sys/net/ipv4/conf/*/forwarding")
    };
    let before = [&gateway, &worker].map(state);
    assert!(!reaches(&worker, PRIVATE));

    let operator = lab.spawn_operator();
    let agents = [gateway.spawn(&run("gateway")), worker.spawn(&run("worker"))];
    lab.deliver("site", &spec("", ""));
    lab.wait_for("mpn worker", "WireGuardConnected", "True/Connected");
    assert!(reaches(&worker, PRIVATE));
    assert_eq!(
        worker.sh("ip route | xargs"),
        "default via 10.77.0.1 dev eth0 10.77.0.0/24 dev eth0 proto kernel scope link src 10.77.0.22 \
         10.100.0.1 dev wg0 proto static scope link 192.168.50.0/24 dev wg0 proto static scope link"
    );
    assert!(worker.sh("nft list set inet meshpath ports").contains("51820"), "the guard should cover the link's port");

    adding_an_outside_peer_loses_no_packet(&lab);
    damage_is_repaired_and_another_firewall_is_reported(&lab);

    let [first, second] = agents;
    let key = lab.get("mpn worker")["status"]["publicKey"].clone();
    let log = second.stop();
    let second = worker.spawn(&run("worker"));
    let metrics = worker.wait_for("wget -qO- http://127.0.0.1:9587/metrics | grep -A99 -B99 handshake_age");
    assert_eq!(worker.sh("wg show wg0 public-key"), key, "the key should survive a restart");
    assert!(metrics.contains(r#"meshpath_wireguard_bytes_total{interface="wg0",peer="gateway",direction="sent"}"#));

    lab.apply(&policy("site", &spec("", "{node: far, address: 10.100.0.9/24, routes: [10.77.0.1/32]}")));
    assert!(lab.wait_for("mpp site", "Stalled", "True/Refused").contains("the API server"));
    assert!(reaches(&worker, PRIVATE), "the last good link should stay");

    let said = [lab.kubectl("get mpp,mpn,events -A -o yaml"), operator.log(), first.log(), log, second.log(), metrics]
        .concat();
    let secrets = [&gateway, &worker]
        .map(|host| host.sh("wg show wg0 private-key; cat /run/site /run/*/wireguard.key"))
        .join("\n");
    assert!(said.contains(key.as_str().unwrap()) && secrets.lines().count() == 8);
    // The ends of a private key differ from the kernel's copy.
    assert!(secrets.lines().all(|secret| !said.contains(&secret[4..36])), "a secret key got out");

    lab.kubectl("delete mpp site --timeout 90s");
    assert_eq!([&gateway, &worker].map(state), before);
    assert_eq!(worker.sh("ls /run/worker"), "handover\nstate.json");
}

fn adding_an_outside_peer_loses_no_packet(lab: &Lab) {
    let (worker, laptop) = (lab.guest("worker"), lab.guest("laptop"));
    let key_of = |node: &str| lab.get(&format!("mpn {node}"))["status"]["publicKey"].as_str().unwrap().to_owned();
    let member = format!(
        "{{name: laptop, publicKey: '{}', address: 10.100.0.3/24, endpoint: 10.77.0.23}}",
        laptop.sh("wg pubkey </run/laptop.key")
    );
    meshpath_e2e::probe::echo(&lab.guest("private"), 7000);
    let stream = Stream::to_echo(&worker, 7000, PRIVATE);

    lab.deliver("site", &spec("restrictPort: true,", &member));
    assert!(lab.wait_for("mpn worker", "WireGuardConnected", "False/NoHandshake").contains("with laptop."));
    let configure = |preshared: &str| {
        laptop.sh(&format!(
            "wg set wg0 private-key /run/laptop.key listen-port 51820 \
               peer {} preshared-key /run/{preshared} endpoint 10.77.0.22:51820 allowed-ips 10.100.0.2/32 persistent-keepalive 5 \
               peer {} preshared-key /run/site endpoint 10.77.0.21:51820 allowed-ips 10.100.0.1/32,192.168.0.0/16
             ip link set wg0 up; ip route replace 192.168.0.0/16 dev wg0",
            key_of("worker"),
            key_of("gateway")
        ))
    };
    laptop.sh("ip link add wg0 type wireguard; ip address add 10.100.0.3/24 dev wg0");
    configure("wrong");
    assert!(lab.wait_for("mpn worker", "WireGuardConnected", "False/HandshakeRejected").contains("from laptop"));
    configure("site");
    lab.wait_for("mpn worker", "WireGuardConnected", "True/Connected");
    assert!(reaches(&worker, "10.100.0.3"));

    let tally = stream.stop();
    println!("while a member was added: {tally:?}");
    assert!(tally.passed > 0 && tally.answered == tally.passed, "{tally:?}");

    // The laptop asks for more than the gateway offers.
    lab.guest("private").sh("ip route add default via 192.168.60.1");
    assert!(reaches(&laptop, PRIVATE) && !reaches(&laptop, "192.168.60.5"));

    worker.sh(
        "nft 'add table ip lab; add counter ip lab seen; add chain ip lab input { type filter hook input priority 0; }
               add rule ip lab input udp sport 9999 counter name seen'",
    );
    lab.lan().sh("probe -port 9999 -to 10.77.0.22:51820 -count 5; probe -port 9999 -to 10.77.0.22:51821 -count 1");
    let seen = wait::until(
        "the last datagram",
        || worker.sh("nft list counter ip lab seen"),
        |seen| !seen.contains("packets 0 "),
    );
    assert!(seen.contains("packets 1 "), "a stranger reached the port: {seen}");
    worker.sh("nft delete table ip lab");
}

fn damage_is_repaired_and_another_firewall_is_reported(lab: &Lab) {
    let (gateway, worker) = (lab.guest("gateway"), lab.guest("worker"));
    let setup = || {
        worker
            .try_sh("ip route; wg show wg0 allowed-ips | sort")
            .stdout
            .split_whitespace()
            .map(str::to_owned)
            .collect::<std::collections::BTreeSet<_>>()
    };
    let intact = setup();
    for damage in [
        "ip route delete 192.168.50.0/24",
        "wg set wg0 peer $(wg show wg0 peers | sed -n 1p) remove",
        "ip link delete wg0",
    ] {
        worker.sh(damage);
        wait::until_eq(&format!("the link, after `{damage}`,"), setup, &intact);
        worker.wait_for(&format!("ping -c 1 -W 2 {PRIVATE}"));
    }

    gateway.sh(
        "nft 'add table ip filter; add chain ip filter FORWARD { type filter hook forward priority 0; policy drop; }'",
    );
    assert!(!reaches(&worker, PRIVATE));
    assert!(
        lab.wait_for("mpn gateway", "WireGuardConnected", "False/ForwardBlocked")
            .contains("iptables -I FORWARD -i wg0")
    );
    gateway.sh("nft 'add rule ip filter FORWARD iifname wg0 accept; add rule ip filter FORWARD oifname wg0 accept'");
    lab.wait_for("mpn gateway", "WireGuardConnected", "True/Connected");
    gateway.sh("nft delete table ip filter");
}

#[test]
fn a_kernel_without_wireguard_and_an_interface_of_someone_elses_are_reported() {
    let script = format!(
        "echo '{}' >/run/policy.yaml; hostname worker
         apply() {{ echo \"$1:\" $(meshpath-agent apply --policy /run/policy.yaml --preshared-key-dir /run | grep ^WireGuard); }}
         apply keyless; head -c 32 /dev/urandom | base64 >/run/site
         module=$(find /lib/modules -name wireguard.ko); mv $module /tmp/
         apply without
         mv /tmp/wireguard.ko $module
         ip link add wg0 type wireguard
         apply taken",
        policy("site", &spec("", ""))
    );
    let output = guest::run(&script, &["meshpath-agent"]).success();
    for (when, reason) in
        [("without", "KernelUnsupported"), ("taken", "InterfaceTaken"), ("keyless", "PresharedKeyMissing")]
    {
        assert!(guest::said(&output, when).ends_with(reason), "{output}");
    }
}
