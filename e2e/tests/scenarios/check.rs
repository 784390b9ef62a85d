//! `meshpath-agent check`, as a newcomer first runs it.

use meshpath_e2e::Lab;

use crate::standalone::{POLICY_FILE, assert_reports};

#[test]
fn check_finds_the_fault_and_prints_a_policy_that_fixes_it() {
    let lab = Lab::hosts(1).tailnet().start();
    let host = lab.node(1);
    let before = host.snapshot();

    let report = host.try_sh("meshpath-agent check").exits_with(1).stdout;
    assert_reports(&report, "GuardEnforced False NotEnforced");
    assert_reports(&report, "BuffersSized True Sized");
    assert_eq!(host.snapshot(), before);
    host.sh("test ! -e /var/lib/meshpath");

    host.write(POLICY_FILE, report.split_once("\n---\n").unwrap().1);
    host.sh(&format!("meshpath-agent apply --policy {POLICY_FILE}"));
    let report = host.sh("meshpath-agent check");
    assert_reports(&report, "Ready True");
    assert!(!report.contains("---"), "{report}");
}
