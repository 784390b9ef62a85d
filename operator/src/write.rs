//! Makes one planned write.

use k8s_openapi::api::core::v1::{ConfigMap, ObjectReference, Pod};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
};
use meshpath_crds::{MeshPathNode, MeshPathPolicy, NodeSpec};
use serde_json::{Value, json};

use crate::{
    cilium,
    plan::{Keys, Write},
    watch::{self, CILIUM_PINS, CILIUM_PODS, MESH_NODES, POLICIES, Update, untyped},
    world::World,
};

/// Flux takes over the fields of any manager whose name starts with `kubectl`, and this one does not.
const MANAGER: &str = "meshpath-operator";

/// Returns the server's reply as an update, so that the next plan sees the write even if the watch lags.
pub async fn make(client: &Client, world: &World, write: &Write) -> kube::Result<Option<Update>> {
    let policies = untyped::<MeshPathPolicy>(client);
    let update = match write {
        Write::NodeSpec { name, spec } => Some(node_spec(client, world, name, spec).await?),
        Write::NodeConditions { name, conditions } => {
            // The test keeps this off a report that has only just come.
            let patch = json_patch(json!([
                {"op": "test", "path": "/status/conditions", "value": world.mesh_nodes[name].status.as_ref().map(|s| &s.conditions)},
                {"op": "add", "path": "/status/conditions", "value": conditions},
            ]))?;
            Some(MESH_NODES.put(untyped::<MeshPathNode>(client).patch_status(name, &params(), &patch).await?))
        }
        Write::RemoveNode { name } => {
            untyped::<MeshPathNode>(client).delete(name, &DeleteParams::default()).await?;
            None
        }
        Write::PolicyStatus { name, status, .. } => {
            // The test keeps this status off a new policy that has taken the name.
            let patch = json_patch(json!([
                {"op": "test", "path": "/metadata/uid", "value": world.policies[name].uid},
                {"op": "add", "path": "/status", "value": status},
            ]))?;
            Some(POLICIES.put(policies.patch_status(name, &params(), &patch).await?))
        }
        Write::Finalizers { name, finalizers, .. } => {
            let patch =
                json!({"metadata": {"resourceVersion": world.policies[name].version, "finalizers": finalizers}});
            let reply = policies.patch(name, &params(), &Patch::Merge(patch)).await?;
            Some(POLICIES.put(reply))
        }
        Write::Keys { config_map, keys, over } => Some(set_keys(client, config_map, keys, over.as_deref()).await?),
        Write::Pin { name, pin } => {
            let (api, name) = pins(client, name);
            let object = serde_json::from_value(pin.object(name, &world.nodes[&pin.node].uid))
                .map_err(kube::Error::SerdeError)?;
            Some(CILIUM_PINS.put(api.create(&creating(), &object).await?))
        }
        Write::RemovePin { name: key } => {
            let (api, name) = pins(client, key);
            api.delete(name, &DeleteParams::default()).await?;
            Some(CILIUM_PINS.remove(key.clone()))
        }
        Write::RestartCilium { name: key, uid } => {
            let (namespace, name) = key.split_once('/').unwrap_or_default();
            let only_that_one =
                DeleteParams::default().preconditions(Preconditions { uid: Some(uid.clone()), resource_version: None });
            Api::<Pod>::namespaced(client.clone(), namespace).delete(name, &only_that_one).await?;
            tracing::info!(pod = key, "restarted Cilium's agent");
            Some(CILIUM_PODS.remove(key.clone()))
        }
    };
    for notice in write.notices() {
        let regarding = ObjectReference {
            api_version: Some(MeshPathPolicy::api_version(&()).into()),
            kind: Some(MeshPathPolicy::kind(&()).into()),
            name: Some(write.name().to_owned()),
            uid: world.policies.get(write.name()).map(|policy| policy.uid.clone()),
            ..ObjectReference::default()
        };
        tracing::info!(policy = write.name(), reason = notice.reason, "{}", notice.note);
        meshpath_telemetry::events::publish(client, MANAGER, regarding, notice.clone()).await;
    }
    Ok(update)
}

fn params() -> PatchParams {
    PatchParams::apply(MANAGER)
}

fn creating() -> PostParams {
    PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() }
}

fn pins<'a>(client: &Client, key: &'a str) -> (Api<DynamicObject>, &'a str) {
    let (namespace, name) = key.split_once('/').unwrap_or_default();
    (Api::namespaced_with(client.clone(), namespace, &cilium::node_configs()), name)
}

fn json_patch(operations: Value) -> kube::Result<Patch<()>> {
    serde_json::from_value(operations).map(Patch::Json).map_err(kube::Error::SerdeError)
}

/// Replaces the whole spec. Server-side apply would leave behind what someone had added by hand.
async fn node_spec(client: &Client, world: &World, name: &str, spec: &NodeSpec) -> kube::Result<Update> {
    let api = untyped::<MeshPathNode>(client);
    let owners = json!([{"apiVersion": "v1", "kind": "Node", "name": name, "uid": world.nodes[name].uid}]);
    let reply = if world.mesh_nodes.contains_key(name) {
        let patch = json_patch(json!([
            {"op": "add", "path": "/metadata/ownerReferences", "value": owners},
            {"op": "add", "path": "/spec", "value": spec},
        ]))?;
        api.patch(name, &params(), &patch).await?
    } else {
        let object = json!({
            "apiVersion": MeshPathNode::api_version(&()), "kind": MeshPathNode::kind(&()),
            "metadata": {"name": name, "ownerReferences": owners}, "spec": spec,
        });
        api.create(&creating(), &serde_json::from_value(object).map_err(kube::Error::SerdeError)?).await?
    };
    Ok(MESH_NODES.put(reply))
}

async fn set_keys(client: &Client, config_map: &str, keys: &Keys, over: Option<&str>) -> kube::Result<Update> {
    let (namespace, name) = config_map.split_once('/').unwrap_or_default();
    let api: Api<ConfigMap> = Api::namespaced(client.clone(), namespace);
    let mut object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": keys});
    if let Some(version) = over {
        object["metadata"]["resourceVersion"] = version.into();
    }
    // Applying creates the ConfigMap if need be, and force takes a key back after a hand edit. It cannot remove one then.
    let reply = if over.is_none() && keys.values().all(Option::is_some) {
        api.patch(name, &params().force(), &Patch::Apply(object)).await?
    } else {
        api.patch(name, &params(), &Patch::Merge(object)).await?
    };
    Ok(watch::config_map(name).put(reply))
}
