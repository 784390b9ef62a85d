//! Keeps the [`World`] current.

use std::{collections::BTreeMap, fmt::Debug};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};
use meshpath_crds::{MeshPathNode, MeshPathPolicy};
use serde::de::DeserializeOwned;

use crate::{Config, cilium, split_horizon, world, world::World};

const AGENT_PODS: &str = "app.kubernetes.io/name=meshpath,app.kubernetes.io/component=agent";

/// The world, and how far each watch has filled it.
#[derive(Default)]
pub struct Cache {
    pub world: World,
    /// The watches that have yet to finish their first list.
    loading: Vec<&'static str>,
    /// The resource version of each object, by watch.
    versions: BTreeMap<&'static str, BTreeMap<String, u64>>,
}

impl Cache {
    /// A world with a part missing would read as an order to revert.
    pub fn is_full(&self) -> bool {
        self.loading.is_empty()
    }
}

/// A change to the cache. It returns whether the world is now different.
pub type Update = Box<dyn FnOnce(&mut Cache) -> bool + Send>;

/// Where in the world the objects of one watch go.
pub struct Shelf<K, T> {
    name: &'static str,
    slim: fn(K) -> T,
    map: fn(&mut World) -> &mut BTreeMap<String, T>,
    /// A cluster need not have this kind at all.
    optional: bool,
}

pub const POLICIES: Shelf<DynamicObject, world::Policy> = Shelf::new("policies", Into::into, |w| &mut w.policies);
pub const MESH_NODES: Shelf<DynamicObject, world::MeshNode> =
    Shelf::new("mesh nodes", Into::into, |w| &mut w.mesh_nodes);
const NODES: Shelf<core::Node, world::Node> = Shelf::new("nodes", Into::into, |w| &mut w.nodes);
const AGENTS: Shelf<core::Pod, world::Agent> = Shelf::new("agent pods", Into::into, |w| &mut w.agents);
const SERVICES: Shelf<core::Service, world::Service> = Shelf::new("services", Into::into, |w| &mut w.services);
const DNS_REPLICAS: Shelf<EndpointSlice, Vec<std::net::IpAddr>> =
    Shelf::new("DNS replicas", world::ready_addresses, |w| &mut w.dns_replicas);

const API_SERVERS: Shelf<EndpointSlice, Vec<std::net::IpAddr>> =
    Shelf::new("API servers", world::ready_addresses, |w| &mut w.api_servers);
const SERVICE_CIDRS: Shelf<DynamicObject, Vec<ipnet::IpNet>> =
    Shelf::new("Service ranges", world::service_cidrs, |w| &mut w.service_cidrs).optional();
pub const CILIUM_PODS: Shelf<core::Pod, cilium::Pod> = Shelf::new("Cilium pods", Into::into, |w| &mut w.cilium_pods);
pub const CILIUM_PINS: Shelf<DynamicObject, cilium::Pin> =
    Shelf::new("CiliumNodeConfigs", Into::into, |w| &mut w.cilium_pins).optional();

/// Each ConfigMap has a watch of its own, since RBAC can limit a watch to one name but not to several.
pub fn config_map(name: &str) -> Shelf<core::ConfigMap, world::ConfigMap> {
    let name = CONFIG_MAPS.into_iter().find(|known| *known == name).unwrap_or_default();
    Shelf::new(name, Into::into, |w| &mut w.config_maps)
}

const CONFIG_MAPS: [&str; 3] = [split_horizon::COREDNS, split_horizon::CUSTOM, split_horizon::OURS];

/// Our own kinds are decoded late, so that one object that cannot be read does not stop a watch.
pub fn untyped<K: Resource<DynamicType = ()>>(client: &Client) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &ApiResource::erase::<K>(&()))
}

pub fn start(client: &Client, config: &Config) -> (Cache, BoxStream<'static, Update>) {
    // Nodes are large, and a small page keeps the peak of memory low.
    let all = || watcher::Config::default().page_size(250);
    let service_cidr = GroupVersionKind::gvk("networking.k8s.io", "v1", "ServiceCIDR");
    let mut watches = vec![
        POLICIES.watch(untyped::<MeshPathPolicy>(client), all()),
        MESH_NODES.watch(untyped::<MeshPathNode>(client), all()),
        NODES.watch(Api::all(client.clone()), all()),
        AGENTS.watch(Api::namespaced(client.clone(), &config.namespace), all().labels(AGENT_PODS)),
        SERVICES.watch(Api::all(client.clone()), all()),
        SERVICE_CIDRS.watch(Api::all_with(client.clone(), &ApiResource::from_gvk(&service_cidr)), all()),
        CILIUM_PODS.watch(Api::namespaced(client.clone(), &config.cilium_namespace), all().labels(cilium::PODS)),
        CILIUM_PINS.watch(
            Api::namespaced_with(client.clone(), &config.cilium_namespace, &cilium::node_configs()),
            all().labels(cilium::PINS),
        ),
        API_SERVERS.watch(Api::namespaced(client.clone(), "default"), all().fields("metadata.name=kubernetes")),
        DNS_REPLICAS.watch(
            Api::namespaced(client.clone(), split_horizon::NAMESPACE),
            all().labels(&format!("kubernetes.io/service-name={}", config.dns_service)),
        ),
    ];
    for name in CONFIG_MAPS {
        let namespace = if name == split_horizon::OURS { &config.namespace } else { split_horizon::NAMESPACE };
        let api = Api::namespaced(client.clone(), namespace);
        watches.push(config_map(name).watch(api, all().fields(&format!("metadata.name={name}"))));
    }
    let (loading, streams): (_, Vec<_>) = watches.into_iter().unzip();
    (Cache { loading, ..Cache::default() }, futures::stream::select_all(streams).boxed())
}

impl<K, T> Shelf<K, T> {
    const fn new(name: &'static str, slim: fn(K) -> T, map: fn(&mut World) -> &mut BTreeMap<String, T>) -> Self {
        Self { name, slim, map, optional: false }
    }

    const fn optional(self) -> Self {
        Self { optional: true, ..self }
    }
}

impl<K, T> Shelf<K, T>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: PartialEq + Send + 'static,
{
    fn watch(self, api: Api<K>, config: watcher::Config) -> (&'static str, BoxStream<'static, Update>) {
        let name = self.name;
        let mut listed = Vec::new();
        let updates = watcher(api, config).default_backoff().filter_map(move |event| {
            std::future::ready(match event {
                Ok(Event::Init) => {
                    listed.clear();
                    None
                }
                Ok(Event::InitApply(object)) => {
                    listed.push(self.entry(object));
                    None
                }
                Ok(Event::InitDone) => Some(self.replace(std::mem::take(&mut listed))),
                Ok(Event::Apply(object)) => Some(self.put(object)),
                Ok(Event::Delete(object)) => Some(self.remove(identify(&object).0)),
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                    if self.optional && status.code == 404 =>
                {
                    Some(self.replace(Vec::new()))
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot watch {name}");
                    None
                }
            })
        });
        (name, updates.boxed())
    }

    fn entry(&self, object: K) -> (String, u64, T) {
        let (key, version) = identify(&object);
        (key, version, (self.slim)(object))
    }

    /// Stores an object from a watch or from the reply to a write, unless a later copy is already there.
    pub fn put(&self, object: K) -> Update {
        let (&Self { name, map, .. }, (key, version, slim)) = (self, self.entry(object));
        Box::new(move |cache| {
            let known = cache.versions.entry(name).or_default().entry(key.clone()).or_default();
            if version < *known {
                return false;
            }
            *known = version;
            let objects = map(&mut cache.world);
            let changed = objects.get(&key) != Some(&slim);
            objects.insert(key, slim);
            changed
        })
    }

    pub fn remove(&self, key: String) -> Update {
        let Self { name, map, .. } = *self;
        Box::new(move |cache| {
            cache.versions.entry(name).or_default().remove(&key);
            map(&mut cache.world).remove(&key).is_some()
        })
    }

    fn replace(&self, listed: Vec<(String, u64, T)>) -> Update {
        let Self { name, map, .. } = *self;
        Box::new(move |cache| {
            let (objects, versions) = (map(&mut cache.world), cache.versions.entry(name).or_default());
            let changed = !(versions.is_empty() && listed.is_empty()) || cache.loading.contains(&name);
            for key in std::mem::take(versions).keys() {
                objects.remove(key);
            }
            for (key, version, slim) in listed {
                versions.insert(key.clone(), version);
                objects.insert(key, slim);
            }
            cache.loading.retain(|watch| *watch != name);
            changed
        })
    }
}

fn identify(object: &impl Resource) -> (String, u64) {
    let key = match object.namespace() {
        Some(namespace) => format!("{namespace}/{}", object.name_any()),
        None => object.name_any(),
    };
    (key, object.resource_version().and_then(|version| version.parse().ok()).unwrap_or_default())
}
