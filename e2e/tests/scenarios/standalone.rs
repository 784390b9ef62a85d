//! The agent on a host with no cluster.

use meshpath_e2e::{Host, Lab, Output, condition, policy, probe, tailnet::PORT, wait};

pub const POLICY_FILE: &str = "/run/policy.yaml";
pub const RUN: &str = "meshpath-agent run --policy /run/policy.yaml --metrics-ip 127.0.0.1";
const REMOTE_POD: &str = "10.42.2.5";

pub fn write_policy(host: &Host, spec: &str) {
    host.write(POLICY_FILE, &policy("default", spec));
}

pub fn apply(host: &Host, spec: &str) -> Output {
    write_policy(host, spec);
    host.try_sh(&format!("meshpath-agent apply --policy {POLICY_FILE}"))
}

/// One condition from `check`, as `Status/Reason: message`.
#[track_caller]
pub fn check(host: &Host, kind: &str) -> String {
    let output = host.try_sh(&format!("meshpath-agent check --policy {POLICY_FILE} --output json"));
    condition(&serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("no JSON in {output:#?}")), kind)
}

/// Waits for the running agent to report a reason for a condition.
#[track_caller]
pub fn wait_for_reason(host: &Host, kind: &str, reason: &str) {
    let look = || host.try_sh(&format!("curl -fsS http://127.0.0.1:9587/metrics | grep 'condition=\"{kind}\"'")).stdout;
    wait::until(&format!("{kind} to give {reason}"), look, |line| line.contains(&format!("reason=\"{reason}\"")));
}

/// Asserts that `apply` printed a line which starts with these words.
#[track_caller]
pub fn assert_reports(output: &str, words: &str) {
    let spaced = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(output.lines().any(|line| spaced(line).starts_with(words)), "no `{words}` in:\n{output}");
}

#[test]
fn apply_guards_a_host_and_revert_leaves_it_as_it_was() {
    let lab = Lab::hosts(1).start();
    let host = lab.node(1);
    let before = host.snapshot();
    assert!(!probe::is_blocked(&host, PORT, REMOTE_POD));

    write_policy(&host, "{guard: {excludedPorts: [41641]}}");
    assert!(check(&host, "GuardEnforced").starts_with("False/NotEnforced"));
    let audit = apply(&host, "{mode: Audit, guard: {excludedPorts: [41641]}}").success();
    assert_reports(&audit, "GuardEnforced False NotEnforced");
    assert_eq!(host.snapshot(), before, "check and Audit must change nothing");

    assert_reports(&apply(&host, "{guard: {excludedPorts: [41641]}}").success(), "GuardEnforced True Enforced");
    assert!(check(&host, "GuardEnforced").starts_with("True/Enforced"));
    assert!(probe::is_blocked(&host, PORT, REMOTE_POD));
    assert!(!probe::is_blocked(&host, 5000, REMOTE_POD), "another port was caught");

    apply(&host, "{guard: {excludedPorts: [41641]}}").success();
    assert_eq!(host.guard_drops(), 1, "applying the same policy again must keep the counter");

    host.sh("meshpath-agent revert");
    assert_eq!(host.snapshot(), before);
}

#[test]
fn a_running_agent_repairs_every_kind_of_damage_to_its_table() {
    let lab = Lab::hosts(1).start();
    let host = lab.node(1);
    let blocked = || probe::is_blocked(&host, PORT, REMOTE_POD);
    let table = || host.try_sh("nft --stateless list table inet meshpath").stdout;
    apply(&host, "{guard: {excludedPorts: [41641]}}").success();
    let intact = table();

    for damage in [
        "flush ruleset",
        "flush chain inet meshpath output",
        "flush set inet meshpath ports",
        "insert rule inet meshpath output accept",
        "add element inet meshpath own4 { 10.42.2.0/24 }",
        "add table inet meshpath { flags dormant; }",
    ] {
        host.sh(&format!("nft '{damage}'"));
        assert!(!blocked(), "with no agent, `{damage}` should open the guard");
        assert!(check(&host, "GuardEnforced").starts_with("False"), "`{damage}` went unnoticed");

        let agent = host.spawn(RUN);
        wait::until_eq(&format!("the table, at start after `{damage}`,"), table, &intact);
        host.sh(&format!("nft '{damage}'"));
        wait::until_eq(&format!("the table, after `{damage}`,"), table, &intact);
        agent.stop();
        assert!(blocked(), "an agent that stops must undo nothing");
    }
}

#[test]
fn a_running_agent_follows_its_file_and_keeps_the_last_good_one() {
    let lab = Lab::hosts(1).start();
    let host = lab.node(1);
    let blocked = || [5001, 5002].map(|port| probe::is_blocked(&host, port, REMOTE_POD));
    let before = host.snapshot();
    assert_eq!(blocked(), [false, false]);

    write_policy(&host, "{guard: {excludedPorts: [5001]}}");
    let agent = host.spawn(RUN);
    wait::until_eq("the blocked ports", blocked, &[true, false]);

    write_policy(&host, "{guard: {excludedPorts: [70000]}}");
    wait::until("a complaint about the file", || agent.log(), |log| log.contains("70000"));
    assert_eq!(blocked(), [true, false]);

    write_policy(&host, "{guard: {excludedPorts: [5002]}}");
    wait::until_eq("the blocked ports", blocked, &[false, true]);

    write_policy(&host, "{}");
    host.wait_until_back_at(&before);
}
