//! Metrics, Events and the rate of status writes, on a real cluster.

use std::{
    collections::BTreeSet,
    fs,
    time::{Duration, Instant},
};

use meshpath_e2e::{
    Lab, checkout,
    probe::Stream,
    tailnet::{Pair, on_pod_network},
    wait,
};

const SECTIONS: &str = "guard: {}, throughput: {duration: 1s}, buffers: {rmemMax: 7Mi}, splitHorizon: {rules: [{hosts: [app.k3s.example.com], \
    service: {namespace: ingress-nginx, name: ingress-nginx-controller}}]}";

#[test]
fn the_alerts_fire_on_their_faults_and_on_nothing_else() {
    let lab = Lab::api_server().start();
    lab.lan().sh("kubectl kustomize config/monitoring >/dev/null
         kubectl label --local -f config/monitoring/alerts.yaml a=b -o json | jq .spec >/run/rules.json
         cp e2e/tests/fixtures/alerts-test.yaml /run; cd /run
         promtool check rules rules.json; promtool test rules alerts-test.yaml");
}

#[test]
fn a_cluster_reports_through_status_events_and_metrics() {
    let lab = Lab::cluster(2).tailnet().coredns("1.14").start();
    let pair = Pair::of(&lab);
    lab.install();
    // So that a busy machine cannot make one direction far slower than the other.
    pair.shape(&["eth0"], 40);

    let traffic = Stream::to_echo(&lab.node(1), 7000, "100.64.0.2");
    pair.with_links_closed(&["eth0"], || {
        pair.choose_until("a pod path", on_pod_network);
        lab.deliver("default", &format!("{{mode: Audit, {SECTIONS}}}"));
        assert!(lab.wait_for("mpn n1", "PathsClean", "False/OnPodPath").contains("n2 ("));
    });
    lab.deliver("default", &format!("{{{SECTIONS}}}"));
    for node in ["mpn n1", "mpn n2"] {
        lab.wait_for(node, "PathsClean", "True");
        lab.wait_for(node, "ThroughputMet", "True");
    }
    lab.wait_for("mpp default", "Compliant", "True");
    assert!(
        lab.wait_for("mpn n2", "SplitHorizonServed", "True")
            .contains("itself still resolves app.k3s.example.com to 100.64.0.1")
    );

    a_flapping_node_writes_rarely_and_a_quiet_one_never(&lab);
    drop(traffic);

    lab.node(1).sh("nft delete table inet meshpath");
    lab.wait_for_event("GuardRepaired", "a change by nft");
    assert!(lab.kubectl("describe mpn n1").contains("GuardRepaired"));
    every_metric_that_is_used_is_exported(&lab);
}

fn a_flapping_node_writes_rarely_and_a_quiet_one_never(lab: &Lab) {
    let versions = |node| lab.lan().spawn(&format!("kubectl get mpn {node} --watch -o name"));
    let (flapping, quiet) = (versions("n1"), versions("n2"));
    wait::until("both watches", || [flapping.log(), quiet.log()], |logs| logs.iter().all(|log| !log.is_empty()));

    // A pod range that covers the node's own address is reported, and then is not.
    let start = Instant::now();
    let flap = lab.node(1).spawn(
        "sh -c 'while :; do for verb in add delete; do ip address $verb 10.42.2.250/32 dev eth0; sleep 0.4; done; done'",
    );
    wait::until("three writes", || flapping.log().lines().count() - 1, |&writes| writes >= 3);
    assert!(start.elapsed() >= Duration::from_secs(20), "three writes took {:?}", start.elapsed());
    flap.stop();
    lab.node(1).try_sh("ip address delete 10.42.2.250/32 dev eth0");
    assert_eq!(quiet.log().lines().count(), 1, "the quiet node wrote its status");
}

fn every_metric_that_is_used_is_exported(lab: &Lab) {
    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("meshpath_")).map(str::to_owned).collect()
    };
    let files = ["dashboard.json", "alerts.yaml"]
        .map(|file| fs::read_to_string(checkout().join("config/monitoring").join(file)).unwrap());
    let used = names(&files.concat());
    assert!(used.len() > 10);

    let addresses = lab.kubectl("-n meshpath-system get pods -o jsonpath={.items[*].status.podIP}");
    let scrape = |address| {
        let page = lab.node(1).sh(&format!("curl -fsS http://{address}:9587/metrics"));
        lab.lan().feed("promtool check metrics", &format!("{page}\n")).success();
        page
    };
    let missing = || &used - &names(&addresses.split(' ').map(scrape).collect::<Vec<_>>().join("\n"));
    wait::until("every metric to be exported", missing, BTreeSet::is_empty);
}
