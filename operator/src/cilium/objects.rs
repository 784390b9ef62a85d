//! Cilium's objects, cut down to what decisions need.

use k8s_openapi::{api::core::v1 as core, jiff::Timestamp};
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde_json::{Value, json};

use crate::world;

pub const PODS: &str = "k8s-app=cilium";
pub const PINS: &str = "app.kubernetes.io/managed-by=meshpath";

pub fn node_configs() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("cilium.io", "v2", "CiliumNodeConfig"))
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pod {
    pub uid: String,
    pub node: String,
    /// When it read its configuration.
    pub configured: Timestamp,
    pub ready: bool,
    pub terminating: bool,
}

impl From<core::Pod> for Pod {
    fn from(pod: core::Pod) -> Self {
        // That init container runs again when the node reboots, though the pod stays the same.
        let inits = pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
        let ran = inits.filter(|init| init.name == "config").find_map(|i| i.state.clone()?.terminated?.started_at);
        let (uid, configured) = (pod.uid().unwrap_or_default(), ran.map_or(world::created(&pod), |time| time.0));
        let terminating = pod.metadata.deletion_timestamp.is_some();
        let world::Agent { node, unready_since } = pod.into();
        Self { uid, node, configured, ready: unready_since.is_none(), terminating }
    }
}

/// The CiliumNodeConfig of one node. It is replaced and never edited, so its age is that of the configuration.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pin {
    pub node: String,
    pub policy: String,
    pub spec: Value,
    pub created: Timestamp,
}

impl From<DynamicObject> for Pin {
    fn from(mut object: DynamicObject) -> Self {
        Self {
            node: object.owner_references().first().map(|owner| owner.name.clone()).unwrap_or_default(),
            policy: object.annotations().get("meshpath.io/policy").cloned().unwrap_or_default(),
            created: world::created(&object),
            spec: object.data["spec"].take(),
        }
    }
}

impl Pin {
    pub fn object(&self, name: &str, node_uid: &str) -> Value {
        json!({
            "apiVersion": node_configs().api_version, "kind": node_configs().kind, "spec": self.spec,
            "metadata": {
                "name": name,
                "labels": {"app.kubernetes.io/managed-by": "meshpath"},
                "annotations": {"meshpath.io/policy": self.policy},
                "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": self.node, "uid": node_uid}],
            },
        })
    }
}
