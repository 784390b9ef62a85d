//! `PathsClean`, which every node with a `guard` reports.

use crate::condition::reasons;

reasons! {
    /// Reasons of `PathsClean`.
    PathsReason {
        /// The VPN was asked, and no peer uses a pod address of another node.
        Clean => True,
        /// The named peers use a pod address now. Enforce the guard. Tailscale then moves within seconds; kernel
        /// WireGuard needs its endpoint corrected.
        OnPodPath => False,
        /// In the last ten minutes, and since the guard went on, a peer switched onto a pod address or switched six
        /// times. Enforce the guard, or remove one of the competing paths.
        Flapping => False,
        /// The named peers had a direct path before the guard, and now use a relay. Open the VPN's UDP port between
        /// the nodes' own addresses.
        PushedToRelay => False,
        /// A hand-made iptables rule drops the VPN's port for pods, which pushes Tailscale pods onto a relay. The
        /// message has the command that removes it. Remove whatever installs it at boot too.
        LeftoverRule => False,
        /// Neither tailscaled nor kernel WireGuard is running here. Start one, or set `--tailscale-socket`.
        NoMeshDaemon => Unknown,
        /// tailscaled is running, but its LocalAPI does not answer. The message has the error.
        DaemonUnreadable => Unknown,
        /// The pod ranges are not known, so paths cannot be judged. See `GuardEnforced`.
        PodRangesUnknown => Unknown,
    }
}
