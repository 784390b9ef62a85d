//! Thin adapters for the kernel. They speak netlink and `/proc`, run no program, and decide nothing.

pub mod bpf;
pub mod events;
pub mod icmp;
pub mod iptables;
pub mod links;
mod netlink;
pub mod network;
pub mod nftables;
pub mod offloads;
pub mod process;
pub mod routes;
pub mod sockets;
pub mod sysctl;
pub mod wireguard;
