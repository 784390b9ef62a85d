//! The parts that are timed against the API server. Each runs inside a lab, and prints its result as JSON.

use std::time::{Duration, Instant, SystemTime};

use clap::ValueEnum;
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use meshpath_e2e::{Lab, wait};
use serde_json::{Value, json};
use tokio::sync::mpsc;

/// As many as the operator makes.
const CONCURRENT: usize = 32;
const EDITS: usize = 30;

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Task {
    /// Edits the policy now and then, and times bare writes in between.
    Edits,
    /// Makes the Nodes, and lets a first policy converge on them.
    Populate,
    /// Times a change, with the default batches and all at once.
    Converge,
    /// Times the same writes with no operator.
    Bare,
}

pub fn inside(lab: &Lab, task: Task, nodes: usize) -> Value {
    let task = task.to_possible_value().unwrap();
    let this = std::env::current_exe().unwrap();
    let daemon = lab.lan().spawn(&format!("{} --drive {} --nodes {nodes}", this.display(), task.get_name()));
    while lab.lan().try_sh(&format!("tail --pid {} -f /dev/null", daemon.pid())).status == Some(124) {}
    let log = wait::until("the result", || daemon.log(), |log| !log.is_empty());
    serde_json::from_str(&log).unwrap_or_else(|_| panic!("{log}"))
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(task: Task, nodes: usize) {
    let cluster = Cluster(Client::try_default().await.unwrap());
    let result = match task {
        Task::Edits => cluster.edits().await,
        Task::Populate => cluster.populate(nodes).await,
        Task::Converge => {
            cluster.simulate_agents().await;
            json!([cluster.change(1, "25%").await, cluster.change(2, "100%").await])
        }
        Task::Bare => cluster.bare(nodes).await,
    };
    println!("{result}");
}

struct Cluster(Client);

async fn patch(api: &Api<DynamicObject>, name: &str, patch: Value) -> DynamicObject {
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap()
}

fn name(index: usize) -> String {
    format!("node-{index:04}")
}

impl Cluster {
    fn api(&self, kind: &str) -> Api<DynamicObject> {
        let (group, version) = if kind == "Node" { ("", "v1") } else { ("meshpath.io", "v1alpha1") };
        Api::all_with(self.0.clone(), &ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)))
    }

    /// Waits until the policy is Ready at this generation.
    async fn ready(&self, generation: Option<i64>) {
        let done = |policy: &DynamicObject| {
            let status = &policy.data["status"];
            status["observedGeneration"].as_i64() == generation && status["conditions"][0]["status"] == "True"
        };
        let mut versions =
            watcher(self.api("MeshPathPolicy"), watcher::Config::default()).default_backoff().applied_objects().boxed();
        while !versions.next().await.unwrap().is_ok_and(|policy| done(&policy)) {}
    }

    async fn edits(&self) -> Value {
        let nodes = self.api("Node");
        let mut events = watcher(nodes.clone(), watcher::Config::default()).applied_objects().boxed();
        let (mut starts, mut bare) = (Vec::new(), Vec::new());
        for edit in 0..EDITS {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let start = Instant::now();
            let written = patch(&nodes, "n1", json!({"metadata": {"annotations": {"edit": edit.to_string()}}})).await;
            while events.try_next().await.unwrap().unwrap().resource_version() != written.resource_version() {}
            bare.push(start.elapsed().as_secs_f64() * 1e3);

            tokio::time::sleep(Duration::from_millis(700)).await;
            starts.push(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() * 1e6);
            let policy = patch(
                &self.api("MeshPathPolicy"),
                "p",
                json!({"spec": {"guard": {"excludedPorts": [5002 - edit % 2]}}}),
            )
            .await;
            tokio::time::sleep(Duration::from_millis(300)).await;
            self.ready(policy.metadata.generation).await;
        }
        json!({"starts": starts, "bare": bare})
    }

    async fn populate(&self, count: usize) -> Value {
        let nodes = self.api("Node");
        let create = async |index| {
            nodes.create(&PostParams::default(), &serde_json::from_value(node(index)).unwrap()).await.unwrap();
        };
        stream::iter(0..count).for_each_concurrent(CONCURRENT, create).await;
        self.simulate_agents().await;
        json!(self.change(0, "100%").await)
    }

    /// Returns the seconds from an edit until the policy is Ready.
    async fn change(&self, number: usize, budget: &str) -> f64 {
        let start = Instant::now();
        let spec = json!({"rollout": {"maxUnavailable": budget}, "guard": {"excludedPorts": [5000 + number]}});
        self.ready(patch(&self.api("MeshPathPolicy"), "p", json!({"spec": spec})).await.metadata.generation).await;
        start.elapsed().as_secs_f64()
    }

    async fn bare(&self, count: usize) -> Value {
        let (api, mut answers) = (self.api("MeshPathNode"), self.simulate_agents().await);
        let mut all = api.list(&ListParams::default()).await.unwrap().items;
        let mut seconds = Vec::new();
        for (number, first, size) in [(3, 1, (count / 4).max(1)), (4, count, count)] {
            for node in &mut all {
                let (spec, hash) = (&mut node.data["spec"], json!(format!("{number:016}")));
                spec["guard"]["settings"]["excludedPorts"] = json!([5000 + number]);
                spec["guard"]["hash"] = hash.clone();
                spec["waves"].as_array_mut().unwrap().last_mut().unwrap()["target"] = hash;
            }
            let write = async |node: &DynamicObject| {
                let replace = json!([{"op": "add", "path": "/spec", "value": node.data["spec"]}]);
                let replace = Patch::<()>::Json(serde_json::from_value(replace).unwrap());
                api.patch(&node.name_any(), &PatchParams::default(), &replace).await.unwrap();
            };
            let start = Instant::now();
            for batch in std::iter::once(&all[..first]).chain(all[first..].chunks(size)) {
                stream::iter(batch).for_each_concurrent(CONCURRENT, write).await;
                for _ in batch {
                    answers.recv().await;
                }
            }
            seconds.push(start.elapsed().as_secs_f64());
        }
        json!(seconds)
    }

    /// Stands in for every agent: each new spec gets one status, at once. Yields an item for each status written.
    async fn simulate_agents(&self) -> mpsc::UnboundedReceiver<()> {
        let api = self.api("MeshPathNode");
        let (answered, answers) = mpsc::unbounded_channel();
        let (enqueue, mut queue) = mpsc::unbounded_channel();
        let (listed, first_list) = tokio::sync::oneshot::channel();
        let mut events = watcher(api.clone(), watcher::Config::default()).default_backoff().boxed();
        tokio::spawn(async move {
            let mut listed = Some(listed);
            while let Some(event) = events.next().await {
                match event {
                    Ok(watcher::Event::Apply(node) | watcher::Event::InitApply(node))
                        if node.data["status"]["observedGeneration"].as_i64() != node.metadata.generation =>
                    {
                        enqueue.send((node.name_any(), status(&node))).unwrap();
                    }
                    Ok(watcher::Event::InitDone) => drop(listed.take().map(|listed| listed.send(()))),
                    _ => {}
                }
            }
        });
        tokio::spawn(stream::poll_fn(move |context| queue.poll_recv(context)).for_each_concurrent(
            CONCURRENT,
            move |(name, status)| {
                let (api, answered) = (api.clone(), answered.clone());
                async move {
                    api.patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": status})))
                        .await
                        .unwrap();
                    let _ = answered.send(());
                }
            },
        ));
        first_list.await.unwrap();
        answers
    }
}

fn status(node: &DynamicObject) -> Value {
    let given = |name: &&str| node.data["spec"][name].is_object();
    let delivery =
        |name| json!({"name": name, "policy": "p", "hash": node.data["spec"][name]["hash"], "state": "Applied"});
    let condition = |kind| {
        let message = "Table inet meshpath, as read back, keeps UDP port 41641 off 10.42.0.0/16, 2001:db8:42::/56.";
        json!({"type": kind, "status": "True", "reason": "Simulated", "message": message, "lastTransitionTime": "2026-01-01T00:00:00Z"})
    };
    json!({
        "observedGeneration": node.metadata.generation,
        "sections": (["guard", "buffers"].into_iter().filter(given).map(delivery).collect::<Vec<_>>()),
        "conditions": (["Ready", "GuardEnforced", "PathsClean", "BuffersSized", "CNICompatible"].map(condition)),
    })
}

/// About 9 KB, as a cloud node with 40 images is.
fn node(index: usize) -> Value {
    let [.., high, low] = index.to_be_bytes();
    let labels = (0..14).map(|n| (format!("node.example.com/label-number-{n}"), json!(format!("a-usual-value-{n}"))));
    let images = (0..40).map(|n| json!({"names": [format!("registry.example.com/team/app-{n}@sha256:{n:064}"), format!("registry.example.com/team/app-{n}:1.2.3")], "sizeBytes": 123_456_789}));
    let conditions = [("Ready", "True"), ("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False")]
        .map(|(kind, status)| json!({"type": kind, "status": status, "reason": "KubeletSaysSo", "message": "kubelet is posting its status"}));
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name(index), "labels": Value::Object(labels.collect())},
        "spec": {"podCIDRs": [format!("10.{}.{low}.0/24", 128 + high)]},
        "status": {
            "addresses": [{"type": "InternalIP", "address": format!("172.16.{high}.{low}")}],
            "conditions": conditions, "images": images.collect::<Vec<_>>(),
        },
    })
}
