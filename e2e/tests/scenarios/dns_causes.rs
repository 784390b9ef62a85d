//! Each way in which split-horizon DNS can fail, on real CoreDNS, ends in its own reason.

use meshpath_e2e::{Lab, dns::glibc, policy, wait};
use serde_json::json;

use crate::coredns_key::{KEY, custom_keys, service, set_key};

const APP: &str = "app.k3s.example.com";
const UPSTREAM: [&str; 2] = ["100.64.0.1", "fd7a:115c:a1e0::1"];
const IMPORT: &str = "    import /etc/coredns/custom/*.override\n";

fn spec(hosts: &str, more: &str) -> String {
    format!("{{splitHorizon: {{{more} rules: [{{hosts: [{hosts}], service: {{namespace: default, name: web}}}}]}}}}")
}

fn start() -> Lab {
    let lab = Lab::cluster(1).coredns("1.14").start();
    lab.apply(&service("web", "{clusterIP: 10.43.0.81, ports: [{port: 80}]}"));
    lab.kubectl("-n kube-system create configmap coredns-custom");
    lab.install();
    lab
}

#[track_caller]
fn expect(lab: &Lab, reason: &str) -> String {
    lab.wait_for("mpn n1", "SplitHorizonServed", reason)
}

#[test]
fn a_silent_replica_a_server_block_and_a_node_cache_are_told_apart() {
    let lab = start();
    let node = lab.node(1);
    lab.kubectl("-n kube-system scale deployment coredns --replicas 2");
    let replicas = || lab.kubectl("-n kube-system get pods -l k8s-app=kube-dns -o jsonpath={.items[*].status.podIP}");
    let replicas = wait::until("two replicas", replicas, |addresses| addresses.split_whitespace().count() == 2);
    let second = replicas.split_whitespace().last().unwrap();

    node.sh(&format!("iptables -I OUTPUT -d {second} -p udp -j DROP"));
    lab.deliver("dns", &spec(APP, ""));
    let look = || meshpath_e2e::condition(&lab.get("mpn n1")["status"], "SplitHorizonServed");
    wait::until("the silent replica", look, |seen| seen.starts_with("Unknown/Unreachable") && seen.contains(second));

    set_key(&lab, "mine.server", Some("example.com:53 {\n  forward . 10.77.0.1\n}"));
    assert!(expect(&lab, "False/ShadowedByServerBlock").contains("mine.server"));
    set_key(&lab, "mine.server", None);

    // NodeLocal DNSCache is CoreDNS on a link of this name, with this stock configuration.
    node.sh("ip link add nodelocaldns up type bridge; ip address add 169.254.20.10/32 dev nodelocaldns");
    node.write("/run/Corefile", "cluster.local {\n bind 169.254.20.10\n forward . 10.43.0.10\n}\n. {\n bind 169.254.20.10\n forward . 10.77.0.1\n}\n");
    node.spawn("coredns -conf /run/Corefile");
    assert!(expect(&lab, "False/BypassedByNodeLocal").contains("100.64.0.1"));
    node.sh(&format!("ip link delete nodelocaldns; iptables -D OUTPUT -d {second} -p udp -j DROP"));
    expect(&lab, "True/Served");

    a_revision_that_cannot_load_is_rolled_back_and_a_withdrawn_rule_stays_out(&lab);
}

fn a_revision_that_cannot_load_is_rolled_back_and_a_withdrawn_rule_stays_out(lab: &Lab) {
    let snippet = || custom_keys(lab)[KEY].as_str().unwrap_or_default().to_owned();
    let good = snippet();
    lab.kubectl("-n meshpath-system set env deployment/meshpath-operator MESHPATH_DNS_LOAD_DEADLINE=15s");
    set_key(lab, "broken.override", Some("no-such-plugin"));
    lab.lan().wait_for("kubectl -n kube-system logs deployment/coredns | grep no-such-plugin");

    lab.apply(&policy("dns", &spec(&format!("{APP}, new.k3s.example.com"), "")));
    assert!(lab.wait_for("mpp dns", "Stalled", "True/RevisionRolledBack").contains("new.k3s.example.com"));
    wait::until_eq("the key", snippet, &good);

    lab.kubectl("delete service web");
    lab.wait_for("mpp dns", "Stalled", "True/ServiceMissing");
    wait::until_eq("the key", snippet, "");
    set_key(lab, "broken.override", None);
    let pod = lab.pod(1);
    wait::until_eq(APP, || glibc(&pod, APP), &UPSTREAM);
}

#[test]
fn without_an_import_a_marked_block_is_kept_in_the_corefile_on_request() {
    let lab = start();
    let pod = lab.pod(1);
    let corefile = || lab.get("-n kube-system configmap coredns")["data"]["Corefile"].as_str().unwrap().to_owned();
    let kubeadm = corefile().replace(IMPORT, "");
    let overwrite = || {
        let patch = json!({"data": {"Corefile": kubeadm}}).to_string();
        lab.lan().feed("kubectl -n kube-system patch configmap coredns --patch-file /dev/stdin", &patch).success();
    };
    overwrite();
    lab.lan().wait_for("kubectl -n kube-system logs deployment/coredns | grep 'Reloading complete'");

    lab.deliver("dns", &spec(APP, ""));
    expect(&lab, "False/NoImport");

    lab.kubectl("-n kube-system label configmap coredns kustomize.toolkit.fluxcd.io/name=dns");
    lab.deliver("dns", &spec(APP, "editCorefile: true,"));
    assert!(expect(&lab, "False/CorefileManaged").contains("Flux"));
    assert_eq!(corefile(), kubeadm);
    assert!(lab.get("-n meshpath-system configmap meshpath-dns")["data"]["snippet"].as_str().unwrap().contains(APP));
    assert_eq!(glibc(&pod, APP), UPSTREAM);

    lab.kubectl("-n kube-system label configmap coredns kustomize.toolkit.fluxcd.io/name-");
    expect(&lab, "True/Served");
    assert_eq!(glibc(&pod, APP), ["10.43.0.81"]);
    let edited = corefile();
    assert!(edited.contains("# BEGIN meshpath"), "{edited}");

    overwrite();
    wait::until_eq("the Corefile, after an overwrite,", corefile, &edited);
    lab.kubectl("delete mpp dns --timeout 90s");
    assert_eq!(corefile(), kubeadm);
}
