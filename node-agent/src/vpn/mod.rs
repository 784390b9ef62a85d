//! The VPN on this host.

mod sockets;

pub use sockets::{SocketFinder, VpnSocket};
