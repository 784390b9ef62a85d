//! Installing and uninstalling, by the commands that the README gives.

use std::process::Command;

use meshpath_e2e::{Lab, Output, checkout, condition, dns, wait};

use crate::coredns_key::{KEY, custom_keys};

const APP: &str = "app.k3s.example.com";

#[test]
fn a_policy_is_ready_only_once_its_agents_run_and_uninstalling_reverts_everything() {
    let lab = Lab::cluster(2).tailnet().coredns("1.14").start();
    let (nodes, pod) = ([lab.node(1), lab.node(2)], lab.pod(2));
    lab.kubectl("-n kube-system create configmap coredns-custom --from-literal 'mine.override=# not MeshPath'");
    lab.kubectl("taint node n2 dedicated=storage:NoSchedule");
    let (keys, hairpin) = (custom_keys(&lab), dns::glibc(&pod, APP));
    assert_eq!(hairpin[0], "100.64.0.1");
    let before = nodes.each_ref().map(meshpath_e2e::Host::snapshot);

    // The usual mistake: the image is loaded on one node and not on the other.
    let load_image = "ctr --namespace k8s.io images import target/meshpath-image.tar";
    nodes[0].sh(load_image);
    lab.kubectl("apply -k config/default");
    lab.lan().wait_for("kubectl apply -f examples/k3s-flannel.yaml");
    lab.wait_for("mpn n1", "SplitHorizonServed", "True/Served");
    let ready = || condition(&lab.get("mpp default")["status"], "Ready");
    wait::until("the policy to wait for n2 alone", ready, |ready| {
        ready.starts_with("False") && ready.contains("n2") && !ready.contains("n1")
    });
    assert!(nodes[0].has_guard() && !nodes[1].has_guard());

    // A new pod does not sit out the old one's back-off.
    nodes[1].sh(load_image);
    lab.kubectl("-n meshpath-system delete pods --field-selector spec.nodeName=n2");
    lab.wait_for("mpp default", "Ready", "True");
    lab.wait_for("mpn n2", "GuardEnforced", "True/Enforced");
    lab.wait_for("mpn n2", "SplitHorizonServed", "True/Served");
    assert!(nodes[1].has_guard() && custom_keys(&lab)[KEY].is_string());
    assert_eq!(dns::glibc(&pod, APP), ["10.43.0.80"]);

    lab.lan().sh("make uninstall");
    assert_eq!(custom_keys(&lab), keys);
    for (node, before) in nodes.iter().zip(&before) {
        node.wait_until_back_at(before);
    }
    let left = lab.kubectl("get crds,validatingadmissionpolicies,namespaces,clusterroles,clusterrolebindings,roles,rolebindings -A -o name");
    assert!(!left.contains("meshpath"), "{left}");
    wait::until_eq(APP, || dns::glibc(&pod, APP), &hairpin);
}

/// This installs what is committed, so it also catches a file that was never added.
#[test]
fn cargo_installs_each_program_from_a_git_url() {
    let outside = tempfile::tempdir().unwrap();
    for program in ["meshpath-agent", "meshpath-operator"] {
        let mut install = Command::new(env!("CARGO"));
        install.args(["install", "--locked", "--debug", "--root", ".", program]);
        install.arg("--git").arg(format!("file://{}", checkout().display()));
        // The checkout's own build has compiled the dependencies already.
        install.env("CARGO_TARGET_DIR", checkout().join("target")).current_dir(&outside);
        Output::of("cargo install", &mut install, "").success();

        let installed = outside.path().join("bin").join(program);
        let version = Output::of(program, Command::new(installed).arg("--version"), "").success();
        assert_eq!(version, format!("{program} {}", env!("CARGO_PKG_VERSION")));
    }
}
