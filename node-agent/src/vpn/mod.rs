//! The VPN on this host.

mod local_api;
pub mod peers;
mod sockets;
pub mod tailscale;

pub use sockets::{SocketFinder, VpnSocket};
