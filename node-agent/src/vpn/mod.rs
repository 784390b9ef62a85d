//! The VPN on this host.

mod local_api;
mod sockets;
pub mod tailscale;

pub use sockets::{SocketFinder, VpnSocket};
