//! The cluster, cut down to what decisions need. Nothing here does I/O.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use k8s_openapi::{
    api::{core::v1 as core, discovery::v1::EndpointSlice},
    jiff::Timestamp,
};
use kube::{ResourceExt, api::DynamicObject};
use meshpath_crds::{
    NodeSpec, NodeStatus, PolicySpec, PolicyStatus,
    rollout::PAUSED,
    selector::Labels,
    throughput::MEASURE_NOW,
    value::{self, Invalid},
};

use crate::{Config, cilium};

pub const FINALIZER: &str = "meshpath.io/revert";

#[derive(Debug, Default)]
pub struct World {
    pub policies: BTreeMap<String, Policy>,
    pub nodes: BTreeMap<String, Node>,
    pub mesh_nodes: BTreeMap<String, MeshNode>,
    /// The agents' pods, by `namespace/name`.
    pub agents: BTreeMap<String, Agent>,
    /// By `namespace/name`.
    pub services: BTreeMap<String, Service>,
    /// By `namespace/name`.
    pub config_maps: BTreeMap<String, ConfigMap>,
    /// The ready pods of the DNS Service, by EndpointSlice.
    pub dns_replicas: BTreeMap<String, Vec<IpAddr>>,
    /// Likewise by EndpointSlice.
    pub api_servers: BTreeMap<String, Vec<IpAddr>>,
    /// By ServiceCIDR.
    pub service_cidrs: BTreeMap<String, Vec<IpNet>>,
    /// By `namespace/name`.
    pub cilium_pods: BTreeMap<String, cilium::Pod>,
    /// Our CiliumNodeConfigs, by `namespace/name`.
    pub cilium_pins: BTreeMap<String, cilium::Pin>,
}

impl World {
    pub fn agent(&self, config: &Config, pod: &str) -> Option<&Agent> {
        self.agents.get(&format!("{}/{pod}", config.namespace))
    }
}

pub fn created(object: &impl ResourceExt) -> Timestamp {
    object.creation_timestamp().map(|time| time.0).unwrap_or_default()
}

#[derive(Debug, Clone, PartialEq)]
pub struct Policy {
    pub uid: String,
    pub version: String,
    pub generation: i64,
    pub created: Timestamp,
    pub deleted_at: Option<Timestamp>,
    pub finalizers: Vec<String>,
    pub spec: Result<PolicySpec, Invalid>,
    /// Known even when the spec cannot be read.
    pub has_split_horizon: bool,
    /// A hash of the annotation that asks for a round of measurements.
    pub measure_now: String,
    pub status: PolicyStatus,
}

impl From<DynamicObject> for Policy {
    fn from(object: DynamicObject) -> Self {
        Self {
            uid: object.uid().unwrap_or_default(),
            version: object.resource_version().unwrap_or_default(),
            created: created(&object),
            measure_now: value::hash(&serde_json::json!(object.annotations().get(MEASURE_NOW))),
            generation: object.metadata.generation.unwrap_or_default(),
            deleted_at: object.metadata.deletion_timestamp.map(|time| time.0),
            finalizers: object.metadata.finalizers.unwrap_or_default(),
            spec: PolicySpec::parse(&object.data["spec"]),
            has_split_horizon: object.data["spec"]["splitHorizon"].is_object(),
            status: value::decode("status", &object.data["status"]).unwrap_or_default(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Node {
    pub uid: String,
    pub labels: Labels,
    pub pod_cidrs: Vec<IpNet>,
    pub addresses: Vec<IpAddr>,
    pub created: Timestamp,
    pub down_since: Option<Timestamp>,
    pub paused: bool,
}

impl From<core::Node> for Node {
    fn from(node: core::Node) -> Self {
        let (created, paused) = (created(&node), node.annotations().get(PAUSED).is_some_and(|value| value != "false"));
        let status = node.status.unwrap_or_default();
        let down = status.conditions.iter().flatten().find(|c| c.type_ == "Ready" && c.status != "True");
        let pod_cidrs = node.spec.and_then(|spec| spec.pod_cidrs).unwrap_or_default();
        let mut addresses: Vec<_> = status.addresses.iter().flatten().filter_map(|a| a.address.parse().ok()).collect();
        addresses.sort_unstable();
        addresses.dedup();
        Self {
            uid: node.metadata.uid.unwrap_or_default(),
            labels: node.metadata.labels.unwrap_or_default(),
            pod_cidrs: pod_cidrs.iter().filter_map(|cidr| cidr.parse().ok()).map(|net: IpNet| net.trunc()).collect(),
            addresses,
            created,
            paused,
            down_since: down.map(|c| c.last_transition_time.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0)),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct MeshNode {
    /// The uid of the Node that owns it.
    pub owner: String,
    pub generation: i64,
    /// Nothing, where it cannot be read. It is then written afresh.
    pub spec: Option<NodeSpec>,
    /// Nothing, until an agent has written one that can be read.
    pub status: Option<NodeStatus>,
}

impl From<DynamicObject> for MeshNode {
    fn from(object: DynamicObject) -> Self {
        use serde::Deserialize;
        Self {
            owner: object.owner_references().first().map(|owner| owner.uid.clone()).unwrap_or_default(),
            generation: object.metadata.generation.unwrap_or_default(),
            spec: NodeSpec::deserialize(&object.data["spec"]).ok(),
            status: NodeStatus::deserialize(&object.data["status"]).ok(),
        }
    }
}

pub fn service_cidrs(mut object: DynamicObject) -> Vec<IpNet> {
    serde_json::from_value(object.data["spec"]["cidrs"].take()).unwrap_or_default()
}

#[derive(Debug, Clone, PartialEq)]
pub struct Agent {
    pub node: String,
    pub unready_since: Option<Timestamp>,
}

impl From<core::Pod> for Agent {
    fn from(pod: core::Pod) -> Self {
        let ready =
            pod.status.iter().flat_map(|status| status.conditions.iter().flatten()).find(|c| c.type_ == "Ready");
        let changed = ready.and_then(|ready| ready.last_transition_time.as_ref()).map_or(created(&pod), |time| time.0);
        Self {
            unready_since: ready.is_none_or(|ready| ready.status != "True").then_some(changed),
            node: pod.spec.and_then(|spec| spec.node_name).unwrap_or_default(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Service {
    ClusterIps(Vec<IpAddr>),
    Headless,
    ExternalName,
}

impl From<core::Service> for Service {
    fn from(service: core::Service) -> Self {
        let spec = service.spec.unwrap_or_default();
        let addresses: Vec<_> = spec.cluster_ips.iter().flatten().filter_map(|ip| ip.parse().ok()).collect();
        match spec.type_.as_deref() {
            Some("ExternalName") => Self::ExternalName,
            _ if addresses.is_empty() => Self::Headless,
            _ => Self::ClusterIps(addresses),
        }
    }
}

/// The ready pods of one EndpointSlice.
pub fn ready_addresses(slice: EndpointSlice) -> Vec<IpAddr> {
    let ready = slice.endpoints.into_iter().filter(|e| e.conditions.as_ref().is_none_or(|c| c.ready != Some(false)));
    ready.filter_map(|endpoint| endpoint.addresses.first()?.parse().ok()).collect()
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ConfigMap {
    pub version: String,
    pub data: BTreeMap<String, String>,
    /// The tool that would undo an edit.
    pub owner: Option<&'static str>,
}

impl From<core::ConfigMap> for ConfigMap {
    fn from(config_map: core::ConfigMap) -> Self {
        let labels =
            config_map.labels().iter().chain(config_map.annotations()).map(|(key, value)| format!("{key}={value}"));
        let marks: Vec<_> =
            labels.chain(config_map.managed_fields().iter().filter_map(|f| f.manager.clone())).collect();
        let owner = [
            (
                "Flux",
                &["kustomize.toolkit.fluxcd.io/name=", "helm.toolkit.fluxcd.io/name=", "kustomize-controller"][..],
            ),
            ("Argo CD", &["argocd.argoproj.io/", "argocd-controller", "argocd-application-controller"]),
            ("Helm", &["app.kubernetes.io/managed-by=Helm", "meta.helm.sh/release-name="]),
            ("the add-on manager", &["addonmanager.kubernetes.io/mode=Reconcile"]),
        ]
        .into_iter()
        .find(|(_, signs)| signs.iter().any(|sign| marks.iter().any(|mark| mark.starts_with(sign))));
        Self {
            version: config_map.resource_version().unwrap_or_default(),
            data: config_map.data.unwrap_or_default(),
            owner: owner.map(|(name, _)| name),
        }
    }
}

#[cfg(test)]
mod sketch;
