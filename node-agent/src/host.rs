//! What all workers share: the state file, and views of the host that are costly to take.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock, Weak},
};

use meshpath_crds::condition::clip;
use meshpath_telemetry::events::Notice;
use parking_lot::Mutex;
use tokio::sync::broadcast;

use crate::{
    brake::BrakeFile,
    engine::Bells,
    error::{Context, Error},
    guard::Writers,
    kernel::{network::Network, sysctl::Sysctls},
    state::Store,
    vpn::{self, VpnSocket, tailscale::Tailscale},
    wireguard::Keys,
};

#[derive(Debug, Clone, clap::Args)]
pub struct Locations {
    /// Where the agent keeps its specs and the values that it found
    #[arg(long, global = true, value_name = "DIR", default_value = "/var/lib/meshpath")]
    pub state_dir: PathBuf,
    /// tailscaled's LocalAPI socket
    #[arg(long, global = true, value_name = "PATH", default_value = "/var/run/tailscale/tailscaled.sock")]
    pub tailscale_socket: PathBuf,
    /// Where the host's /proc/sys is mounted writable
    #[arg(long, global = true, value_name = "DIR", default_value = "/proc/sys")]
    pub sysctl_dir: PathBuf,
    /// Where WireGuard's preshared keys are, one in each file
    #[arg(long, global = true, value_name = "DIR", default_value = "/etc/meshpath/preshared-keys")]
    pub preshared_key_dir: PathBuf,
}

#[derive(Debug, Clone, Copy, strum::Display)]
pub enum Event {
    GuardRepaired,
    FilterRewritten,
    Rebind,
}

pub struct Host {
    pub store: Store,
    pub sysctls: Sysctls,
    pub keys: Keys,
    pub brake: BrakeFile,
    /// The way to the API server, where there is one.
    pub api: OnceLock<kube::Config>,
    pub tailscale: Tailscale,
    pub writers: Mutex<Writers>,
    /// Events to publish. When they come faster than that, the oldest are dropped.
    pub notices: broadcast::Sender<Notice>,
    pub bells: Bells,
    this: Weak<Self>,
    network: Mutex<Option<Arc<Network>>>,
    sockets: Mutex<vpn::SocketFinder>,
}

impl Host {
    /// A host that may be changed. Only one process at a time can hold it.
    pub fn lock(locations: Locations) -> Result<Arc<Self>, Error> {
        Ok(Self::new(Store::open(&locations.state_dir)?, locations))
    }

    /// A host to look at, which needs no lock and saves nothing.
    pub fn look(locations: Locations) -> Arc<Self> {
        Self::new(Store::copy_of(&locations.state_dir), locations)
    }

    fn new(store: Store, locations: Locations) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            bells: Bells::default(),
            store,
            brake: BrakeFile::within(&locations.state_dir),
            api: OnceLock::new(),
            sysctls: Sysctls(locations.sysctl_dir),
            keys: Keys { state_dir: locations.state_dir, preshared_dir: locations.preshared_key_dir },
            tailscale: Tailscale(locations.tailscale_socket),
            writers: Mutex::default(),
            notices: broadcast::Sender::new(8),
            network: Mutex::default(),
            sockets: Mutex::default(),
        })
    }

    /// A handle for a thread that outlives one pass.
    pub fn shared(&self) -> Weak<Self> {
        self.this.clone()
    }

    /// Logs something that happened and, in a cluster, publishes it as an Event.
    pub fn warn(&self, reason: Event, note: &str) {
        let note = clip(note);
        tracing::warn!(%reason, "{note}");
        let _ = self.notices.send(Notice { warning: true, reason: reason.to_string(), note });
    }

    /// The links, addresses and routes, as of the last change that the kernel announced.
    pub fn network(&self) -> Result<Arc<Network>, Error> {
        let mut cached = self.network.lock();
        if let Some(network) = &*cached {
            return Ok(network.clone());
        }
        Ok(cached.insert(Arc::new(Network::read().to("read the links and routes")?)).clone())
    }

    pub fn forget_network(&self) {
        *self.network.lock() = None;
    }

    /// The sockets on which tailscaled carries the tunnel.
    pub fn vpn_sockets(&self) -> Result<Vec<VpnSocket>, Error> {
        self.sockets.lock().find(&self.tailscale).to("list tailscaled's sockets")
    }
}

#[cfg(test)]
impl Host {
    /// A host whose paths lead nowhere.
    pub fn for_tests() -> Arc<Self> {
        let nowhere = PathBuf::from("/nonexistent");
        Self::look(Locations {
            state_dir: nowhere.clone(),
            tailscale_socket: nowhere.clone(),
            sysctl_dir: nowhere.clone(),
            preshared_key_dir: nowhere,
        })
    }
}
