//! Every metric. `docs/metrics.md` is generated from this list.

use crate::metrics::Metric;

macro_rules! catalog {
    ($($constant:ident $name:literal [$($label:literal),*] $help:literal;)+) => {
        $(pub static $constant: Metric = Metric { name: $name, labels: &[$($label),*], help: $help };)+
        pub static ALL: &[&Metric] = &[$(&$constant),+];
    };
}

catalog! {
    NODE_CONDITION "meshpath_node_condition" ["condition", "status", "reason"]
        "1 for the current status and reason of each condition of this node.";
    GUARD_DROPS "meshpath_guard_dropped_packets_total" ["direction"]
        "Packets that the guard dropped, sent or received. Replacing or repairing its table does not reset this.";
    GUARD_REPAIRS "meshpath_guard_repairs_total" ["process"]
        "Repairs of the guard, by the process that damaged it. After eight names, the rest count as other.";
    FILTER_REWRITES "meshpath_filter_rewrites_total" ["process"]
        "Transactions that replaced the filter table or deleted from its INPUT chain, by process, limited in the same way.";
    PATH_SWITCHES "meshpath_path_switches_total" ["to"]
        "Switches of a peer to a different address, which is a pod or other.";
    PEERS "meshpath_peers" ["path"]
        "Peers by the path in use: direct, pod, relay or idle.";
    SOCKET_BUFFER "meshpath_socket_buffer_bytes" ["direction"]
        "The smallest receive or send buffer among the VPN's sockets, without the kernel's doubling.";
    SOCKET_DROPS "meshpath_socket_dropped_packets_total" []
        "Packets that the VPN's sockets dropped for lack of room.";
    SOCKET_LOSS "meshpath_socket_loss_ratio" []
        "Those drops over the last minute, as an estimated share of what arrived.";
    DNS_REPLICAS "meshpath_dns_replicas" ["verdict"]
        "CoreDNS replicas by what this node found: right, wrong or unreachable.";
    HANDSHAKE_AGE "meshpath_wireguard_handshake_age_seconds" ["interface", "peer"]
        "The time since the last handshake with each member that has had one.";
    WIREGUARD_BYTES "meshpath_wireguard_bytes_total" ["interface", "peer", "direction"]
        "Bytes sent to and received from each member.";
    THROUGHPUT "meshpath_throughput_bytes_per_second" ["path", "direction"]
        "The rate of the last run, through the tunnel or outside it, sent or received.";
    THROUGHPUT_ROUND_TRIP "meshpath_throughput_round_trip_seconds" ["path", "direction"]
        "The smallest round trip that TCP saw in that transfer.";
    POLICY_CONDITION "meshpath_policy_condition" ["policy", "condition", "status", "reason"]
        "From the operator: 1 for the current status and reason of each condition of each policy.";
    POLICY_NODES "meshpath_policy_nodes" ["policy", "state"]
        "From the operator: each policy's selected, applied and compliant nodes.";
    OPERATOR_WRITES "meshpath_operator_writes_total" ["result"]
        "From the operator: writes to the API server, ok or error.";
}
