//! The state file under kills, a full disk and a reboot, in the guest.

use meshpath_e2e::{checkout, guest, policy};

fn prelude() -> String {
    format!(
        r#"echo '{}' >/run/policy.yaml
        ip link add wg0 type wireguard; ip link set wg0 mtu 1280 up
        ip link add eth0 type dummy; ip link set eth0 up; ip route add default dev eth0
        apply="meshpath-agent apply --policy /run/policy.yaml"
        host() {{ echo $(cat /proc/sys/net/core/[rw]mem_max /sys/class/net/wg0/mtu) $(nft list tables); }}
        "#,
        policy(
            "default",
            "{guard: {podCIDRs: [10.42.0.0/16], excludedPorts: [41641]}, buffers: {rmemMax: 7500000, wmemMax: 7500000}, \
              tunnel: {interface: wg0, mtu: Auto}}"
        )
    )
}

const FOUND: &str = "212992 212992 1280";
const ENFORCED: &str = "7500000 7500000 1420 table inet meshpath";

/// Every change to the host lies between two saves of the state file, so a kill before and after each save is a kill at
/// every step.
#[test]
fn an_agent_killed_at_any_step_still_restores_what_it_found() {
    let script = r#"
        killed() { ! strace -o /dev/null -e trace=fsync -e inject=fsync:signal=KILL:when=$step "$@" >/dev/null; }
        step=1; while killed $apply; do
          meshpath-agent revert >/dev/null; echo "after: $(host)"; step=$((step + 1))
        done 2>/dev/null
        echo "apply steps: $step"; echo "applied: $(host)"
        step=1; while killed meshpath-agent revert; do
          meshpath-agent revert >/dev/null; echo "after: $(host)"; $apply >/dev/null; step=$((step + 1))
        done 2>/dev/null
        echo "revert steps: $step"
    "#;
    let output = guest::run(&(prelude() + script), &["meshpath-agent", "nft", "strace"]).success();
    assert_eq!(guest::said(&output, "applied"), ENFORCED);
    for steps in ["apply steps", "revert steps"] {
        assert!(guest::said(&output, steps).parse::<u8>().unwrap() > 10, "{output}");
    }
    assert!(output.lines().filter_map(|line| line.strip_prefix("after: ")).all(|host| host == FOUND), "{output}");
}

#[test]
fn a_full_disk_or_a_damaged_file_changes_nothing_and_a_reboot_enforces_again() {
    let script = r#"
        state=/var/lib/meshpath; mkdir $state; mount -t tmpfs -o size=64k tmpfs $state
        fill() { cat /dev/zero >$state/filler 2>/dev/null || :; }
        fill; echo "full:" $($apply || echo exit $?) $(host)
        rm $state/filler; $apply >/dev/null
        cp $state/state.json /run/good; head -c 200 /run/good >$state/state.json
        echo "damaged:" $(meshpath-agent revert 2>&1 || echo exit $?) $(host)
        cp /run/good $state/state.json
        fill; meshpath-agent revert >/dev/null || :; echo "reverted when full: $(host)"
        echo "state: $(base64 -w0 /run/good)"
    "#;
    let output = guest::run(&(prelude() + script), &["meshpath-agent", "nft"]).success();
    let (full, damaged) = (guest::said(&output, "full"), guest::said(&output, "damaged"));
    assert!(full.contains("No space left") && full.ends_with(&format!("exit 1 {FOUND}")), "{full}");
    assert!(
        damaged.contains("state.json (restore it") && damaged.ends_with(&format!("exit 1 {ENFORCED}")),
        "{damaged}"
    );
    assert_eq!(guest::said(&output, "reverted when full"), FOUND);

    let unit = std::fs::read_to_string(checkout().join("config/systemd/meshpath.service")).unwrap();
    let command = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let script = format!(
        r#"{}mkdir /var/lib/meshpath; echo {} | base64 -d >/var/lib/meshpath/state.json
        echo "booted: $(host)"; {command} >/tmp/agent.log 2>&1 &
        retry '[ "$(host)" = "{ENFORCED}" ]'"#,
        prelude(),
        guest::said(&output, "state")
    );
    assert_eq!(guest::said(&guest::run(&script, &["meshpath-agent", "nft"]).success(), "booted"), FOUND);
}
