//! What a new spec must not break: the way to the API server, and full-size packets to the peers.

use std::{error::Error, io, net::IpAddr, time::Duration};

use meshpath_crds::{
    Section,
    value::{Interface, few},
};
use serde::{Deserialize, Serialize};

use crate::{
    host::Host,
    vpn::peers::{self, MAX_PINGED, Peer},
};

const API_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq)]
pub enum Lifelines {
    Intact,
    /// The API server's host refused the connection. So the network works, and the fault is not this node's.
    ServerDown,
    /// What does not answer, in words.
    Broken(String),
}

/// The peers that answered before the change.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    /// That of the spec on trial.
    hash: String,
    pub peers: Vec<IpAddr>,
}

/// Every peer, with its address and the size of a full packet to it.
fn peers(host: &Host) -> Vec<(Peer, (IpAddr, u32))> {
    let network = host.network().unwrap_or_default();
    let links = network.link(&Interface::tailscale()).into_iter().chain(peers::wireguard_links(&network));
    let peers =
        links.flat_map(|(index, link)| peers::on(index, link, host).into_iter().flatten().map(|peer| (peer, link.mtu)));
    peers.filter_map(|(peer, mtu)| peer.address.map(|address| (peer, (address, mtu)))).collect()
}

impl Baseline {
    pub fn take(host: &Host) -> Self {
        let active: Vec<_> = peers(host)
            .into_iter()
            .filter(|(peer, _)| peer.active)
            .map(|(_, target)| target)
            .take(MAX_PINGED)
            .collect();
        let answers = peers::ping(&active).unwrap_or_default();
        let answered = active.iter().zip(answers).filter(|(_, answered)| *answered);
        Self { peers: answered.map(|((address, _), _)| *address).collect(), ..Self::default() }
    }

    /// An agent that restarts in a trial can no longer see who answered without the new spec, so that is saved.
    pub fn resume_or_take(section: Section, hash: &str, host: &Host) -> Self {
        let saved =
            host.store.read(|state| state.baselines.get(section.name()).filter(|saved| saved.hash == hash).cloned());
        let baseline = saved.unwrap_or_else(|| Self { hash: hash.to_owned(), ..Self::take(host) });
        if !baseline.peers.is_empty() {
            let _ = host.store.update(|state| drop(state.baselines.insert(section.to_string(), baseline.clone())));
        }
        baseline
    }

    pub fn forget(section: Section, host: &Host) {
        let _ = host.store.update(|state| drop(state.baselines.remove(section.name())));
    }

    pub fn check(&self, host: &Host) -> Lifelines {
        let api = host.api.get().map_or(Lifelines::Intact, connect);
        // A peer that the new spec has removed is not missed.
        let mut asked = if self.peers.is_empty() { Vec::new() } else { peers(host) };
        asked.retain(|(_, (address, _))| self.peers.contains(address));
        let answers = peers::ping(&asked.iter().map(|(_, target)| *target).collect::<Vec<_>>()).unwrap_or_default();
        let silent = few(asked.iter().zip(answers).filter(|(_, answered)| !answered).map(|((peer, _), _)| &peer.name));
        match api {
            Lifelines::Intact if !silent.is_empty() => Lifelines::Broken(format!("full-size packets to {silent}")),
            api => api,
        }
    }
}

/// On a connection of its own, since one that is already open can outlive a rule that stops new ones.
fn connect(config: &kube::Config) -> Lifelines {
    let ask = async {
        tokio::time::timeout(API_TIMEOUT, kube::Client::try_from(config.clone()).ok()?.apiserver_version()).await.ok()
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let was_refused = |error: &kube::Error| {
        let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
        causes.any(|cause| {
            cause.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::ConnectionRefused)
        })
    };
    match runtime.ok().and_then(|runtime| runtime.block_on(ask)) {
        Some(Ok(_) | Err(kube::Error::Api(_))) => Lifelines::Intact,
        Some(Err(error)) if was_refused(&error) => Lifelines::ServerDown,
        _ => Lifelines::Broken("the API server".into()),
    }
}
