//! CoreDNS as this cluster has it set up, and the writes that put a snippet into it.

use std::net::IpAddr;

use meshpath_crds::{
    split_horizon::{ClusterDns, MAX_REPLICAS, MAX_SHADOWS, Shadow, below},
    value,
};
use serde_json::json;

use super::{corefile::Corefile, merge::Entry};
use crate::{
    Config,
    plan::Write,
    world::{ConfigMap, Service, World},
};

pub const NAMESPACE: &str = "kube-system";
/// The ConfigMap that holds the Corefile.
pub const COREDNS: &str = "coredns";
/// The ConfigMap that the Corefile of k3s and AKS imports.
pub const CUSTOM: &str = "coredns-custom";
/// Imports are read in order of name, and the first template that matches wins.
pub const KEY: &str = "00-meshpath.override";

pub struct CoreDns<'a> {
    main: Option<&'a ConfigMap>,
    custom: Option<&'a ConfigMap>,
    pub corefile: Corefile,
}

impl<'a> CoreDns<'a> {
    pub fn of(world: &'a World) -> Self {
        let [main, custom] = [COREDNS, CUSTOM].map(|name| world.config_maps.get(&format!("{NAMESPACE}/{name}")));
        let text = main.and_then(|main| main.data.get("Corefile"));
        Self { main, custom, corefile: Corefile::new(text.map_or("", String::as_str)) }
    }

    fn owner(&self) -> Option<&'static str> {
        self.main?.owner
    }

    /// Whether the snippet needs a block in the Corefile, and nobody would fight us over one.
    pub fn takes_block(&self) -> bool {
        self.corefile.lacks_import() && self.owner().is_none()
    }

    fn other_keys(&self) -> impl Iterator<Item = (&'a String, &'a String)> {
        self.custom.into_iter().flat_map(|custom| &custom.data).filter(|(key, _)| *key != KEY)
    }

    /// A hash of everything but our snippet that decides whether CoreDNS can load.
    pub fn context(&self) -> String {
        value::hash(&json!([self.corefile.with_block(None), self.other_keys().collect::<Vec<_>>()]))
    }

    pub fn facts(&self, world: &World, config: &Config, inline: bool, entries: &[Entry]) -> ClusterDns {
        let service = match world.services.get(&format!("{NAMESPACE}/{}", config.dns_service)) {
            Some(Service::ClusterIps(addresses)) => addresses.clone(),
            _ => Vec::new(),
        };
        // A dual-stack pod is listed once for each family.
        let primary = |address: &&IpAddr| service.first().is_none_or(|first| first.is_ipv4() == address.is_ipv4());
        let mut replicas: Vec<_> = world.dns_replicas.values().flatten().filter(primary).copied().collect();
        replicas.sort_unstable();
        replicas.dedup();
        replicas.truncate(MAX_REPLICAS);
        ClusterDns {
            service,
            replicas,
            not_imported: self.corefile.lacks_import() && !inline,
            corefile_owner: self.owner().map(str::to_owned),
            shadows: self.shadows(entries),
        }
    }

    fn shadows(&self, entries: &[Entry]) -> Vec<Shadow> {
        let imported = self
            .other_keys()
            .map(|(key, text)| (format!("{CUSTOM}, key {key}"), Corefile::new(text), key.ends_with(".server")));
        let mut shadows = Vec::new();
        for (place, text, has_servers) in
            imported.chain([(format!("{COREDNS}, key Corefile"), self.corefile.clone(), true)])
        {
            let (servers, rewrites) =
                (if has_servers { text.other_server_zones() } else { Vec::new() }, text.rewritten_zones());
            for (server, zone) in servers.into_iter().map(|z| (true, z)).chain(rewrites.into_iter().map(|z| (false, z)))
            {
                let related = |ours: &str| ours == zone || below(ours, &zone).or(below(&zone, ours)).is_some();
                if zone.len() <= 253 && entries.iter().any(|entry| related(entry.host.zone())) {
                    shadows.push(Shadow { server, zone, place: place.clone() });
                }
            }
        }
        shadows.dedup();
        shadows.truncate(MAX_SHADOWS);
        shadows
    }

    /// Puts the snippet in one of its two places, and takes it out of the other.
    pub fn writes(&self, snippet: Option<String>, inline: bool) -> Vec<Write> {
        let (block, key) = if inline { (snippet, None) } else { (None, snippet) };
        let mut writes = Vec::new();
        if self.custom.and_then(|custom| custom.data.get(KEY)) != key.as_ref() {
            writes.push(Write::Keys {
                config_map: format!("{NAMESPACE}/{CUSTOM}"),
                keys: [(KEY, key)].into(),
                over: None,
            });
        }
        let wanted = self.corefile.with_block(block.as_deref());
        if let Some(main) = self.main.filter(|main| main.owner.is_none() && wanted != self.corefile.text) {
            let keys = [("Corefile", Some(wanted))].into();
            writes.push(Write::Keys {
                config_map: format!("{NAMESPACE}/{COREDNS}"),
                keys,
                over: Some(main.version.clone()),
            });
        }
        writes
    }
}
