//! The guard through every kind of restart, on a cluster that Helm installs, upgrades and uninstalls.

use meshpath_e2e::{Lab, probe::Stream, wait};

const HELM: &str = "--namespace meshpath-system --timeout 150s";

#[test]
fn the_guard_never_lapses_while_everything_around_it_restarts() {
    let lab = Lab::cluster(2).start();
    let (lan, host) = (lab.lan(), lab.node(1));
    let system = |arguments: &str| lab.kubectl(&format!("-n meshpath-system {arguments}"));
    let leader = || system("get lease meshpath-operator -o jsonpath={.spec.holderIdentity}");
    // Each node has a PID namespace of its own, with one agent in it.
    let agent = || host.try_sh("pgrep -x meshpath-agent").stdout;
    let restart_agent = || {
        let old = wait::until("an agent", agent, |pid| !pid.is_empty());
        host.sh(&format!("kill -KILL {old}"));
        wait::until("a new agent", agent, |pid| !pid.is_empty() && *pid != old);
    };
    lab.load_image();
    let before = host.snapshot();

    assert!(lan.try_sh("helm template config/helm --set agent.typo=1").exits_with(1).stderr.contains("typo"));
    lan.sh(
        "cp -r config/helm /run/older; sed -i 's/name: Compliant/name: Older/' /run/older/templates/meshpathpolicies*",
    );
    lan.sh(&format!("helm install meshpath /run/older --create-namespace --wait {HELM}"));
    lab.deliver("p", "{guard: {excludedPorts: [5001]}}");
    let stream = Stream::at_firewall(&host, 5001, "10.42.2.200");

    let old = leader();
    for n in [1, 2] {
        let find = format!("grep -lsz ^POD_NAME={old} /proc/[0-9]*/environ | cut -d/ -f3 || :");
        lab.node(n).sh(&format!("for pid in $({find}); do kill -STOP $pid; done"));
    }
    wait::until("the other replica to lead", leader, |new| !new.is_empty() && *new != old);
    system(&format!("delete pod {old} --grace-period 1"));
    lab.deliver("p", "{guard: {excludedPorts: [5001, 5002]}}");

    restart_agent();
    lan.sh("apiserver.sh stop");
    restart_agent();
    host.sh("nft delete element inet meshpath ports { 5001-5002 } \\; add element inet meshpath ports { 5001 }");
    host.wait_for("nft list set inet meshpath ports | grep 5002");
    lan.sh("apiserver.sh start");

    // An upgrade also brings the CRDs up to date.
    assert!(!lab.kubectl("get mpp").contains("COMPLIANT"));
    let reporter = || lab.get("mpn n1")["status"]["agentPod"].clone();
    let old = reporter();
    lan.sh(&format!("helm upgrade meshpath config/helm --set agent.resources.requests.cpu=6m --wait {HELM}"));
    wait::until("the new agent's report", reporter, |pod| *pod != old);
    lab.wait_for("mpp p", "Ready", "True");
    assert!(lab.kubectl("get mpp").contains("COMPLIANT"));

    let tally = stream.stop();
    println!("through every restart: {tally:?}");
    assert!(tally.blocked > 0 && tally.passed == 0, "{tally:?}");

    lan.sh(&format!("helm uninstall meshpath --wait {HELM}"));
    assert!(!host.has_guard() && !lab.node(2).has_guard() && lab.get("mpp p").is_null());
    host.wait_until_back_at(&before);
}
