//! What Flux, Argo CD and Helm make of MeshPath.

use meshpath_e2e::{Lab, policy, wait};

use crate::coredns_key::{KEY, custom_keys};

/// The verdict of the Argo CD check on the policy as it is now.
fn argo(lab: &Lab) -> String {
    let to_lua = r#"def lua: if type == "object" then "{\([to_entries[] | "[\(.key | tojson)]=\(.value | lua)"] | join(","))}"
        elif type == "array" then "{\(map(lua) | join(","))}" else tojson end; "obj = \({metadata: {generation: .metadata.generation}, status} | lua)""#;
    // Argo CD gives a script none of the standard libraries.
    let run =
        "print(setfenv(assert(loadfile('config/gitops/argocd/health.lua')), {obj = obj, ipairs = ipairs})().status)";
    lab.lan().sh(&format!("{{ kubectl get mpp p -o json | jq -r '{to_lua}'; echo \"{run}\"; }} | lua5.1 -"))
}

#[test]
fn flux_and_argo_wait_for_delivery_and_see_a_refusal() {
    let lab = Lab::bare_cluster(1).start();
    let flux = |command: &str, guard: &str| {
        lab.lan().feed(&format!("flux {command}"), &policy("p", &format!("{{guard: {guard}}}")))
    };
    let ends_as = |status: &str, command: &str, guard: &str| {
        let said = flux(command, guard).exits_with(1).stderr;
        assert!(said.contains(status), "{said}");
    };
    lab.install_crds();
    lab.register(1);

    // Without an operator, and then without an agent, it is not current.
    ends_as("InProgress", "apply 2s", "{}");
    assert_eq!(argo(&lab), "Progressing");
    let operator = lab.spawn_operator();
    lab.wait_for("mpp p", "Reconciling", "True");
    ends_as("InProgress", "apply 2s", "{}");
    assert_eq!(argo(&lab), "Progressing");

    lab.spawn_agent(1);
    flux("apply 90s", "{excludedPorts: [5001]}").success();
    assert!(lab.node(1).has_guard());
    assert_eq!(argo(&lab), "Healthy");
    assert!(flux("apply 90s", "{excludedPorts: [5001]}").success().ends_with("unchanged"));

    // The old Ready is still there, and must not be believed.
    operator.stop();
    ends_as("InProgress", "apply 2s", "{podCIDRs: [10.0.0.0/8]}");
    assert_eq!(argo(&lab), "Progressing");
    lab.spawn_operator();
    ends_as("Failed", "apply 90s", "{podCIDRs: [10.0.0.0/8]}");
    assert_eq!(argo(&lab), "Degraded");

    flux("prune 90s", "{}").success();
    assert!(!lab.node(1).has_guard());
}

#[test]
fn applying_twice_shows_no_diff_and_the_chart_agrees_with_the_base() {
    let lab = Lab::api_server().start();
    lab.kubectl("apply --server-side -k config/default");
    lab.lan().wait_for("kubectl apply --server-side -f examples/");
    lab.kubectl("diff --server-side -k config/default");
    lab.kubectl("diff --server-side -f examples/");

    let objects = |render: &str| {
        let tidy = "map(select(.kind != \"Namespace\") | del(.metadata.annotations)) | sort_by(.kind, .metadata.name, .metadata.namespace)";
        lab.lan().json(&format!("{render} | kubectl label --local -f - a=b -o json | jq -s '{tidy}'"))
    };
    let base = objects("kubectl kustomize config/default");
    assert!(base.as_array().unwrap().len() > 15);
    assert_eq!(objects("helm template config/helm --namespace meshpath-system --no-hooks --kube-version 1.34"), base);
}

#[test]
fn after_everything_is_pruned_at_once_one_command_cleans_up() {
    let lab = Lab::cluster(1).coredns("1.14").start();
    lab.install();
    lab.deliver(
        "p",
        "{guard: {excludedPorts: [5001]}, splitHorizon: {rules: [{hosts: [a.example.com], \
          service: {namespace: ingress-nginx, name: ingress-nginx-controller}}]}}",
    );

    // The worst order: the programs go before they can see the rest go.
    lab.kubectl("-n meshpath-system delete deployment,daemonset --all --cascade=foreground");
    lab.kubectl("delete -k config/default --ignore-not-found --wait=false");
    wait::until("the namespace to go", || lab.get("namespace meshpath-system"), serde_json::Value::is_null);
    assert!(lab.node(1).has_guard() && custom_keys(&lab)[KEY].is_string() && lab.get("mpp p").is_object());

    lab.lan().sh("make clean-cluster");
    assert!(!lab.node(1).has_guard() && custom_keys(&lab)[KEY].is_null());
    assert!(!lab.kubectl("get crds,namespaces -o name").contains("meshpath"));
}
