//! `CNICompatible`, which every node with a `guard`, a `tunnel` or a `cilium` section reports.

use crate::condition::reasons;

reasons! {
    /// Reasons of `CNICompatible`. Where there are several faults, the message lists them all.
    CniReason {
        /// None of the faults below was found.
        Compatible => True,
        /// The overlay runs over the tunnel, and the tunnel can pick the overlay as its path. Enforce the guard, or move
        /// the overlay to the nodes' own addresses.
        OverlayLoop => False,
        /// A route from the tailnet takes traffic for the pod, Service or local range. Stop advertising it, or stop
        /// accepting routes on this node.
        RouteShadowed => False,
        /// A pod or Service range lies in 100.64.0.0/10, which tailscaled drops unless it comes from the tunnel. Move
        /// the range, or set the node attribute `disable-linux-cgnat-drop-rule`.
        CGNATOverlap => False,
        /// The overlay's packets do not fit the interface that carries them. Lower the CNI's MTU to the given value.
        OverlayMTU => False,
        /// Cilium has taken the tunnel's MTU for its pods. Set `cilium.mtu`.
        CiliumTookMTU => False,
        /// Cilium has attached to the tunnel, and will follow its MTU. Set `cilium.mtu`, or `cilium.devices`.
        CiliumOnTunnel => False,
        /// No CiliumNodeConfig holds the wanted values yet. In Audit mode, Enforce would write it. It needs Cilium 1.16.
        CiliumNotPinned => False,
        /// Cilium's agent started before its configuration changed. Delete its pod, or set `restartAgents`.
        CiliumStale => False,
        /// Cilium's agent is not ready with the new configuration, and no other is restarted until it is. Read its log.
        CiliumNotReady => False,
        /// `cilium.devices` leaves out the interface that holds the node's IP, and was refused. Add it.
        DevicesOmitNodeIP => False,
    }
}
