//! The lab's own promises, on which the safety of every other scenario rests.

use std::fs;

use meshpath_e2e::Lab;

#[test]
fn a_lab_has_no_route_out_and_leaves_nothing_behind() {
    let lab = Lab::hosts(1).start();
    let ours = fs::read_link("/proc/self/ns/net").unwrap();
    for host in [lab.lan(), lab.node(1)] {
        assert_ne!(host.sh("readlink /proc/self/ns/net"), ours.to_str().unwrap());
    }
    assert_eq!(lab.lan().sh("ip -4 route show default; ip -6 route show default"), "");
    assert_eq!(lab.lan().sh("ip -json link | jq -c '[.[].ifname]'"), r#"["lo","br0","n1"]"#);

    // A cgroup cannot be removed while it holds a process.
    let paths = lab.lan().sh(". e2e/lab/env.sh; echo $STATE; echo $CGROUP");
    let exist = || paths.lines().map(|path| fs::exists(path).unwrap()).collect::<Vec<_>>();
    assert_eq!(exist(), [true, true]);
    drop(lab);
    assert_eq!(exist(), [false, false]);
}
