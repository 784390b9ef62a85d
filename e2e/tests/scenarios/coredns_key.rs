//! The operator's one key in `coredns-custom`, and the rules that it refuses to put there. No node is needed.

use meshpath_e2e::{Lab, checkout, policy, wait};
use serde_json::{Value, json};

pub const KEY: &str = "00-meshpath.override";
const CONFIG_MAP: &str = "-n kube-system configmap coredns-custom";

pub fn custom_keys(lab: &Lab) -> Value {
    lab.get(CONFIG_MAP)["data"].clone()
}

/// Sets or removes one key, as a user would.
pub fn set_key(lab: &Lab, key: &str, value: Option<&str>) {
    let patch = json!({"data": {key: value}}).to_string();
    lab.lan().feed(&format!("kubectl patch {CONFIG_MAP} --type merge --patch-file /dev/stdin"), &patch).success();
}

pub fn service(name: &str, spec: &str) -> String {
    format!("apiVersion: v1\nkind: Service\nmetadata: {{name: {name}}}\nspec: {spec}\n")
}

fn rule(host: &str, service: &str) -> String {
    format!("{{hosts: ['{host}'], service: {{namespace: default, name: {service}}}}}")
}

fn spec(rules: &[String]) -> String {
    format!("{{splitHorizon: {{rules: [{}]}}}}", rules.join(", "))
}

fn snippet(lab: &Lab) -> String {
    custom_keys(lab)[KEY].as_str().unwrap_or_default().to_owned()
}

#[test]
fn the_operator_keeps_its_own_key_sound_and_leaves_the_others_alone() {
    let lab = Lab::api_server().start();
    lab.install_crds();
    // With no controller and no node, this is only CoreDNS's configuration, for the operator to read.
    lab.kubectl(&format!("apply -f '{}'", checkout().join("e2e/lab/manifests/coredns.yaml").display()));
    lab.kubectl(&format!("create {CONFIG_MAP} --from-literal mine.override=log"));
    lab.apply(&service("web", "{ports: [{port: 80}]}"));
    let theirs = custom_keys(&lab);

    lab.spawn_operator();
    lab.deliver("dns", &spec(&[rule("app.example.com", "web")]));
    let written = wait::until("the key", || snippet(&lab), |snippet| snippet.contains("web.default.svc.cluster.local"));

    set_key(&lab, KEY, Some("# edited by hand"));
    wait::until_eq("the key, after an edit,", || snippet(&lab), &written);
    set_key(&lab, KEY, None);
    wait::until_eq("the key, after its removal,", || snippet(&lab), &written);
    assert_eq!(custom_keys(&lab), json!({KEY: written, "mine.override": "log"}));

    lab.kubectl(&format!("delete {CONFIG_MAP} --wait=false"));
    wait::until_eq("the key, after the ConfigMap's deletion,", || snippet(&lab), &written);
    set_key(&lab, "mine.override", Some("log"));

    unsafe_rules_are_refused_while_the_others_are_served(&lab);

    // A hand edit takes the key from the operator's field manager, which must not keep it from being removed.
    set_key(&lab, KEY, Some("# edited by hand"));
    lab.kubectl("delete mpp dns --timeout 90s");
    assert_eq!(custom_keys(&lab), theirs);
}

fn unsafe_rules_are_refused_while_the_others_are_served(lab: &Lab) {
    lab.apply(&service("headless", "{clusterIP: None, ports: [{port: 80}]}"));
    lab.apply(&service("alias", "{type: ExternalName, externalName: bad.example.org}"));

    for (host, service, reason) in [
        ("bad.example.org", "headless", "ServiceHeadless"),
        ("bad.example.org", "alias", "ServiceExternalName"),
        ("**.local", "web", "CoversClusterDomain"),
        ("*.default.svc.cluster.local", "web", "CoversClusterDomain"),
        ("bad.example.org", "late", "ServiceMissing"),
    ] {
        lab.apply(&policy("dns", &spec(&[rule("app.example.com", "web"), rule(host, service)])));
        let refusal = lab.wait_for("mpp dns", "Ready", &format!("False/{reason}"));
        assert!(refusal.contains(host) || refusal.contains(&format!("default/{service}")), "{refusal}");
        lab.wait_for("mpp dns", "Stalled", &format!("True/{reason}"));

        let snippet = snippet(lab);
        let zones: Vec<_> = snippet.lines().filter(|line| line.starts_with("template IN A ")).collect();
        assert!(matches!(zones[..], [zone] if zone.contains("example.com")), "with {host} to {service}:\n{snippet}");
    }

    lab.apply(&service("late", "{ports: [{port: 80}]}"));
    lab.wait_for("mpp dns", "Ready", "True");
    assert!(snippet(lab).contains("late.default.svc.cluster.local"));
}
