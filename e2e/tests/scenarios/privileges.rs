//! What the agent's token cannot do, and that nothing is granted without a use.

use std::collections::BTreeSet;

use meshpath_e2e::{
    Lab,
    tailnet::{Pair, on_pod_network},
    wait,
};
use serde_json::{Value, json};

use crate::{
    coredns_key::service,
    rollout::set_ready,
    standalone::{POLICY_FILE, write_policy},
};

fn pod(lab: &Lab, namespace: &str, name: &str, account: &str, labels: &str) {
    let spec = format!("{{nodeName: n1, serviceAccountName: {account}, containers: [{{name: c, image: none}}]}}");
    lab.apply(&format!("apiVersion: v1\nkind: Pod\nmetadata: {{name: {name}, namespace: {namespace}, labels: {{{labels}}}}}\nspec: {spec}"));
}

/// Returns the prefix that runs a command with a service account's token.
fn acting_as(lab: &Lab, file: &str, token_of: &str) -> String {
    lab.lan().sh(&format!(
        "token=$(kubectl -n meshpath-system create token {token_of})
         kubectl config view --raw --flatten -o json | jq --arg t $token '.users[0].user = {{token: $t}}' >$HOME/{file}"
    ));
    format!("env KUBECONFIG=$HOME/{file}")
}

#[test]
fn an_agent_is_confined_to_its_own_status_and_every_verb_is_used() {
    let lab = Lab::bare_cluster(1).start();
    let lan = lab.lan();
    lab.kubectl("apply -k config/default");
    lan.sh("sed 's|@COREDNS@|1|; /override/d' e2e/lab/manifests/coredns.yaml | kubectl apply -f - -f e2e/tests/fixtures/cilium.yaml");
    lan.wait_for("kubectl get mpp,mpn,ciliumnodeconfigs");
    lab.apply(&service("web", "{ports: [{port: 80}]}"));
    lab.register(1);
    lab.register(2);
    pod(&lab, "meshpath-system", "agent", "meshpath-agent", "");
    pod(&lab, "kube-system", "cilium", "coredns", "k8s-app: cilium");
    pod(&lab, "kube-system", "other", "coredns", "");
    let agent = acting_as(&lab, "agent", "meshpath-agent --bound-object-kind Pod --bound-object-name agent");
    let (unbound, operator) =
        (acting_as(&lab, "unbound", "meshpath-agent"), acting_as(&lab, "operator", "meshpath-operator"));

    lan.spawn(&format!("{operator} meshpath-operator run --leader-elect"));
    lab.node(1).spawn(&format!("{agent} meshpath-agent run --node-name n1"));
    lab.wait_for("mpn n1", "Ready", "True");
    lan.wait_for("kubectl get mpn n2");

    // kubectl would read the object first, which the agent may not.
    let patch = |who: &str, path: &str| {
        lan.sh(&format!(
            "curl -sSk -X PATCH -H \"Authorization: Bearer $(jq -r .users[0].user.token $HOME/{who})\" \
             -H 'Content-Type: application/merge-patch+json' -d '{{\"status\": {{\"paused\": false}}}}' https://10.77.0.1:6443/{path}"
        ))
    };
    let nodes = "apis/meshpath.io/v1alpha1/meshpathnodes";
    wait::until(
        "the admission policy",
        || patch("agent", &format!("{nodes}/n2/status")),
        |reply| reply.contains("only the status and the Events of its own"),
    );
    assert!(patch("agent", &format!("{nodes}/n1/status")).contains(r#""kind": "MeshPathNode""#));
    for (who, path) in [
        ("unbound", format!("{nodes}/n1/status")),
        ("agent", format!("{nodes}/n1")),
        ("agent", format!("{nodes}/n2")),
        ("agent", "apis/meshpath.io/v1alpha1/meshpathpolicies/p".into()),
        ("agent", "api/v1/namespaces/kube-system/configmaps/coredns".into()),
        ("agent", "api/v1/namespaces/kube-system/configmaps/coredns-custom".into()),
    ] {
        let reply: Value = serde_json::from_str(&patch(who, &path)).unwrap();
        assert_eq!(reply["code"], 403, "{who} on {path}: {reply}");
    }
    assert!(lan.try_sh(&format!("{unbound} kubectl get secrets -A")).exits_with(1).stderr.contains("forbidden"));
    assert!(
        lan.try_sh(&format!("{operator} kubectl -n kube-system delete pod other"))
            .exits_with(1)
            .stderr
            .contains("only Cilium's agents")
    );

    lab.kubectl("delete node n2");
    let rules = "rules: [{hosts: [a.example.com], service: {namespace: default, name: web}}]";
    lab.deliver(
        "p",
        &format!(
            "{{guard: {{excludedPorts: [1]}}, cilium: {{mtu: 1500, restartAgents: true}}, splitHorizon: {{{rules}}}}}"
        ),
    );
    lab.node(1).sh("nft delete table inet meshpath");
    lab.wait_for_event("GuardRepaired", "nft");
    lab.deliver("p", &format!("{{splitHorizon: {{editCorefile: true, {rules}}}}}"));
    set_ready(&lab, 1, "False");
    let granted = granted(&lab);
    assert!(granted.len() > 40);
    wait::until("every verb to have been used", || &granted - &used(&lab), BTreeSet::is_empty);
}

/// Each as its account, verb, resource, namespace and name, where `*` is any.
fn granted(lab: &Lab) -> BTreeSet<String> {
    let each = r#".items[] | .metadata as $m | .rules[] | (.resourceNames // ["*"])[] as $name | .resources[] as $resource
        | "\($m.name) \(.verbs[]) \($resource) \($m.namespace // "*") \($name)""#;
    lab.kubectl(&format!("get roles,clusterroles -A -l app.kubernetes.io/name=meshpath -o json | jq -r '{each}'"))
        .lines()
        .map(str::to_owned)
        .collect()
}

fn used(lab: &Lab) -> BTreeSet<String> {
    // An apply that creates its object needs both verbs.
    let each = r#"select(.responseStatus.code < 300 and .objectRef) | .objectRef as $o
        | "\(.user.username | split(":")[-1]) \(.verb, (select(.responseStatus.code == 201) | "create")) \([$o.resource, $o.subresource // empty] | join("/")) \($o.namespace // empty, "*") \($o.name // empty, "*")""#;
    lab.lan().try_sh(&format!("jq -r '{each}' $HOME/log/audit.json")).stdout.lines().map(str::to_owned).collect()
}

#[test]
fn the_agent_needs_each_of_its_capabilities_and_no_other() {
    let lab = Lab::hosts(2).without_overlay().tailnet().start();
    let host = lab.node(1);
    let daemon_set = host.json("kubectl label --local -f config/default/agent.yaml a=b -o json | jq -s '.[-1]'");
    let granted =
        daemon_set["spec"]["template"]["spec"]["containers"][0]["securityContext"]["capabilities"]["add"].clone();
    assert_ne!(granted, json!(null));
    Pair::of(&lab).choose_until("a direct path", |path| !on_pod_network(path));
    host.spawn("ping -i 0.5 100.64.0.2");
    host.sh("install -d -o nobody /run/vpn; cp -L $(type -P tailscaled) /run/vpn/");
    host.spawn(
        "setpriv --reuid nobody env TS_LOGS_DIR=/run/vpn /run/vpn/tailscaled --no-logs-no-support \
         --tun userspace-networking --port 41999 --statedir /run/vpn --socket /run/vpn/sock",
    );
    host.wait_for("ss -lun | grep :41999; tailscale status | grep 'active; direct'");
    write_policy(&host, "{guard: {podCIDRs: [10.42.0.0/16]}, tunnel: {mtu: Auto}}");

    let works_without = |dropped: &Value| {
        let kept = granted.as_array().unwrap().iter().filter(|name| *name != dropped);
        let kept: Vec<_> = kept.map(|name| format!("+{}", name.as_str().unwrap().to_lowercase())).collect();
        host.sh("meshpath-agent revert");
        let apply =
            format!("setpriv --bounding-set=-all,{} meshpath-agent apply --policy {POLICY_FILE}", kept.join(","));
        host.try_sh(&format!("{apply}; nft list set inet meshpath ports | grep 41999")).succeeded()
    };
    assert!(works_without(&Value::Null));
    for capability in granted.as_array().unwrap() {
        assert!(!works_without(capability), "{capability} is not needed");
    }
}
