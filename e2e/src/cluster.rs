//! Driving a lab's cluster with kubectl, as a user would.

use serde_json::Value;

use crate::{Daemon, Lab, Output, binary, wait};

/// A MeshPathPolicy whose spec is `spec`, in YAML's one-line form. Unless it has a `rollout`, it goes to every node
/// at once.
pub fn policy(name: &str, spec: &str) -> String {
    let spec = if spec.contains("rollout:") {
        spec.to_owned()
    } else {
        spec.replacen('{', "{rollout: {maxUnavailable: 100%, soak: 0s}, ", 1)
    };
    format!("apiVersion: meshpath.io/v1alpha1\nkind: MeshPathPolicy\nmetadata: {{name: {name}}}\nspec: {spec}\n")
}

/// One of a status's conditions as `Status/Reason: message`, or `absent`.
pub fn condition(status: &Value, kind: &str) -> String {
    let found = status["conditions"].as_array().into_iter().flatten().find(|condition| condition["type"] == kind);
    found.map_or("absent".to_owned(), |found| {
        let text = |field| found[field].as_str().unwrap_or_default();
        format!("{}/{}: {}", text("status"), text("reason"), text("message"))
    })
}

impl Lab {
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.lan().sh(&format!("kubectl {arguments}"))
    }

    #[track_caller]
    pub fn apply(&self, yaml: &str) {
        self.try_apply(yaml).success();
    }

    pub fn try_apply(&self, yaml: &str) -> Output {
        self.lan().feed("kubectl apply -f -", yaml)
    }

    /// An object such as `mpn n1`, or null if there is none.
    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        let text = self.kubectl(&format!("get {object} --ignore-not-found -o json"));
        if text.is_empty() { Value::Null } else { serde_json::from_str(&text).unwrap() }
    }

    /// Waits for a condition of an object's current generation to start with `expected`, which is `True` or
    /// `False/Reason`, for example. Returns the condition with its message.
    #[track_caller]
    pub fn wait_for(&self, object: &str, kind: &str, expected: &str) -> String {
        let look = || {
            let object = self.get(object);
            let current = object["status"]["observedGeneration"] == object["metadata"]["generation"];
            format!("{}{}", if current { "" } else { "of an earlier generation: " }, condition(&object["status"], kind))
        };
        wait::until(&format!("{kind} of {object} to be {expected}"), look, |seen| seen.starts_with(expected))
    }

    /// Applies a policy, and waits until it is Ready.
    #[track_caller]
    pub fn deliver(&self, name: &str, spec: &str) {
        self.apply(&policy(name, spec));
        self.wait_for(&format!("mpp {name}"), "Ready", "True");
    }

    /// Waits for an Event with this reason whose note holds `text`.
    #[track_caller]
    pub fn wait_for_event(&self, reason: &str, text: &str) -> String {
        let notes =
            || self.kubectl(&format!("get events -A --field-selector reason={reason} -o jsonpath={{..message}}"));
        wait::until(&format!("a {reason} Event with `{text}`"), notes, |notes| notes.contains(text))
    }

    /// Installs the CRDs alone.
    pub fn install_crds(&self) {
        self.kubectl("apply -f crds/");
        self.lan().wait_for("kubectl get mpp,mpn");
    }

    /// Makes a Node for host `n`, as its kubelet would.
    pub fn register(&self, n: u8) {
        let status = format!("{{addresses: [{{type: InternalIP, address: 10.77.0.1{n}}}]}}");
        self.lan()
            .feed(
                "kubectl create -f -",
                &format!("apiVersion: v1\nkind: Node\nmetadata: {{name: n{n}}}\nstatus: {status}"),
            )
            .success();
    }

    /// Runs the agent of node `n` as a plain process.
    pub fn spawn_agent(&self, n: u8) -> Daemon {
        self.node(n).spawn(&format!("meshpath-agent run --node-name n{n} --metrics-ip 127.0.0.1"))
    }

    /// Sets MeshPath up on a bare cluster, and returns the agents.
    pub fn spawn_agents<const N: usize>(&self, nodes: [u8; N]) -> [Daemon; N] {
        self.install_crds();
        self.spawn_operator();
        nodes.map(|n| {
            self.register(n);
            self.spawn_agent(n)
        })
    }

    /// Runs the operator as a plain process, for a lab that has no kubelet.
    pub fn spawn_operator(&self) -> Daemon {
        self.lan().spawn(&format!("{} run", binary("meshpath-operator").display()))
    }
}
