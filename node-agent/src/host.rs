//! What all workers share: the state file, and views of the host that are costly to take.

use std::{path::PathBuf, sync::Arc};

use parking_lot::Mutex;

use crate::{
    error::{Context, Error},
    kernel::{network::Network, sysctl::Sysctls},
    state::Store,
    vpn::{self, VpnSocket},
};

#[derive(Debug, Clone, clap::Args)]
pub struct Paths {
    /// Where the agent keeps its specs and the values that it found
    #[arg(long, global = true, value_name = "DIR", default_value = "/var/lib/meshpath")]
    pub state_dir: PathBuf,
    /// tailscaled's LocalAPI socket
    #[arg(long, global = true, value_name = "PATH", default_value = "/var/run/tailscale/tailscaled.sock")]
    pub tailscale_socket: PathBuf,
    /// Where the host's /proc/sys is mounted writable
    #[arg(long, global = true, value_name = "DIR", default_value = "/proc/sys")]
    pub sysctl_dir: PathBuf,
}

pub struct Host {
    pub store: Store,
    pub sysctls: Sysctls,
    network: Mutex<Option<Arc<Network>>>,
    sockets: Mutex<vpn::SocketFinder>,
}

impl Host {
    /// A host that may be changed. Only one process at a time can hold it.
    pub fn lock(paths: Paths) -> Result<Self, Error> {
        Ok(Self::new(Store::open(&paths.state_dir)?, paths))
    }

    /// A host to look at, which needs no lock and saves nothing.
    pub fn look(paths: Paths) -> Self {
        Self::new(Store::in_memory(), paths)
    }

    fn new(store: Store, paths: Paths) -> Self {
        Self { store, sysctls: Sysctls(paths.sysctl_dir), network: Mutex::default(), sockets: Mutex::default() }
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
        self.sockets.lock().find().to("list tailscaled's sockets")
    }
}

#[cfg(test)]
impl Host {
    /// A host whose paths lead nowhere.
    pub fn for_tests() -> Self {
        let nowhere = PathBuf::from("/nonexistent");
        Self::look(Paths { state_dir: nowhere.clone(), tailscale_socket: nowhere.clone(), sysctl_dir: nowhere })
    }
}
