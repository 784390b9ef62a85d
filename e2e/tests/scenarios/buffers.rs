//! The buffer floors: in a guest, where the limits can be written, and on a container, where they cannot.

use meshpath_e2e::{Lab, guest, policy, wait};

use crate::standalone::{RUN, apply, check, wait_for_reason, write_policy};

#[test]
fn floors_raise_a_limit_never_lower_one_and_are_reverted() {
    let script = format!(
        "limits() {{ echo \"limits $1:\" $(sysctl -n net.core.rmem_max net.core.wmem_max); }}
         apply() {{ echo \"$1\" >/run/policy.yaml; meshpath-agent apply --policy /run/policy.yaml; }}
         limits 'at boot'
         apply '{audit}'; limits audited
         apply '{both}'; limits raised
         apply '{read_only}'; limits 'with one floor dropped'
         meshpath-agent revert; limits reverted

         sysctl -qw net.core.rmem_max=33554432
         apply '{both}'; limits 'on a tuned host'
         meshpath-agent revert; limits 'reverted there'

         apply '{both}'
         sysctl -qw net.core.wmem_max=16777216
         meshpath-agent revert; limits 'reverted after an edit by hand'",
        audit = policy("default", "{mode: Audit, buffers: {rmemMax: 7500000, wmemMax: 8Mi}}"),
        both = policy("default", "{buffers: {rmemMax: 7500000, wmemMax: 8Mi}}"),
        read_only = policy("default", "{buffers: {rmemMax: 7500000}}"),
    );
    let output = guest::run(&script, &["meshpath-agent"]).success();
    assert_eq!(
        output.lines().filter_map(|line| line.strip_prefix("limits ")).collect::<Vec<_>>(),
        [
            "at boot: 212992 212992",
            "audited: 212992 212992",
            "raised: 7500000 8388608",
            "with one floor dropped: 7500000 212992",
            "reverted: 212992 212992",
            "on a tuned host: 33554432 8388608",
            "reverted there: 33554432 212992",
            "reverted after an edit by hand: 33554432 16777216",
        ],
        "{output}"
    );
}

#[test]
fn a_container_node_says_that_its_host_must_set_the_limits() {
    let lab = Lab::hosts(1).start();
    let host = lab.node(1);
    let before = host.snapshot();

    apply(&host, "{buffers: {rmemMax: 1Gi}}").success();
    let reported = check(&host, "BuffersSized");
    assert!(reported.starts_with("False/SetOnHost") && reported.contains("net.core.rmem_max"), "{reported}");
    assert_eq!(host.snapshot(), before);
}

/// The daemon is stopped during each burst, so that what it drops depends on its buffer alone.
#[test]
fn an_unprivileged_daemon_drops_a_burst_until_its_live_socket_is_resized() {
    let script = format!(
        r#"mkdir -p /etc /tmp/ts; chmod 777 /tmp/ts; chmod 666 /dev/null /dev/urandom
        printf 'root:x:0:0::/:/bin/sh\nvpn:x:1000:1000::/tmp/ts:/bin/sh\n' >/etc/passwd
        su vpn -c 'TS_LOGS_DIR=/tmp/ts exec /usr/local/bin/tailscaled --no-logs-no-support --tun userspace-networking \
          --port 41641 --statedir /tmp/ts --socket /tmp/ts/sock' >/tmp/tailscaled.log 2>&1 &
        daemon=$!
        retry 'grep -q "Switching ipn state" /tmp/tailscaled.log || grep -q "got LocalBackend" /tmp/tailscaled.log'
        echo '{policy}' >/run/policy.yaml
        agent() {{ meshpath-agent "$@" --tailscale-socket /tmp/ts/sock; }}
        socket() {{ awk '/:A2A9 / {{ print $'$1' }}' /proc/net/udp; }}
        burst() {{
          retry '[ "$(socket 5)" = 00000000:00000000 ]'
          before=$(socket 13); kill -STOP $daemon
          probe -to 127.0.0.1:41641 -count 3000 -interval 0 >/dev/null
          echo "drops $1: $(($(socket 13) - before))"; kill -CONT $daemon
        }}
        verdict() {{ echo "verdict $1:" $(agent check --policy /run/policy.yaml | sed -n '/^BuffersSized/,$p'); }}

        burst 'at first'; verdict 'at first'
        sysctl -qw net.core.rmem_max=7500000 net.core.wmem_max=7500000
        burst 'by hand'; verdict 'by hand'
        sysctl -qw net.core.rmem_max=212992 net.core.wmem_max=212992

        inode=$(socket 10)
        agent apply --policy /run/policy.yaml
        burst resized; verdict resized
        [ "$(socket 10)" = "$inode" ]
        agent revert; verdict reverted
        kill -0 $daemon"#,
        policy = policy("default", "{buffers: {rmemMax: 7500000, wmemMax: 7500000}}"),
    );
    let output = guest::run(&script, &["meshpath-agent", "tailscaled", "probe"]).success();
    let said = |label| guest::said(&output, label);
    for when in ["drops at first", "drops by hand"] {
        assert!(said(when).parse::<u32>().unwrap() > 2000, "{output}");
    }
    for when in ["verdict at first", "verdict by hand", "verdict reverted"] {
        assert!(said(when).contains("False SocketClamped") && said(when).contains("208 KiB"), "{output}");
    }
    assert!(said("verdict at first").contains("It dropped about"), "{output}");
    assert!(said("verdict resized").contains("True Sized"), "{output}");
    assert_eq!(said("drops resized"), "0", "{output}");
}

/// This machine's limits cannot be lowered, so the socket is shrunk by hand.
#[test]
fn each_new_socket_is_resized_and_an_agent_that_may_not_asks_for_one_rebind() {
    let lab = Lab::hosts(1).tailnet().start();
    let host = lab.node(1);
    let size = || host.sh("ss -uam4 'sport = 41641' | grep -o 'rb[0-9]*'");
    let rebinds = || host.sh("grep -c 'POST. /localapi/v0/debug' $HOME/log/n1-tailscaled.log || :");
    let agent = |dropped: &str| host.spawn(&format!("setpriv --bounding-set={dropped} {RUN}"));
    let shrink = "probe -shrink $(</run/tailscaled.pid) -port 41641";
    write_policy(&host, "{buffers: {rmemMax: 200Ki}}");

    host.sh(shrink);
    assert_eq!(size(), "rb8192");
    let able = agent("-sys_boot");
    wait::until_eq("the socket", size, "rb409600");
    host.sh(&format!("tailscale debug rebind; {shrink}"));
    wait::until_eq("the new socket", size, "rb409600");
    able.stop();
    assert_eq!(rebinds(), "1", "only the one above");

    host.sh(shrink);
    let unable = agent("-sys_ptrace");
    wait_for_reason(&host, "BuffersSized", "Sized");
    assert_eq!((size().as_str(), rebinds().as_str()), ("rb14680064", "2"));
    assert_eq!(unable.log().matches("Asked tailscaled").count(), 1);
}
