//! Thin adapters for the kernel. They speak netlink and `/proc`, run no program, and decide nothing.

pub mod events;
pub mod iptables;
mod netlink;
pub mod network;
pub mod nftables;
pub mod process;
pub mod sockets;
pub mod sysctl;
pub mod wireguard;
