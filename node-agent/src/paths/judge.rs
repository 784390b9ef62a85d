//! The verdict on the peers' paths.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use meshpath_crds::{paths::PathsReason, value::few_if_any};
use meshpath_telemetry::catalog;

use super::history::{History, Trail};
use crate::{engine::Finding, guard::Plan, vpn::peers::Peer};

const FLAPPING: usize = 6;
/// Every search for a path passes through the relay.
const SETTLED_ON_RELAY: Duration = Duration::from_secs(10);

pub struct Scene<'a> {
    pub peers: &'a [Peer],
    pub history: &'a History,
    pub plan: &'a Plan,
    /// Since when a switch is held against the guard. Nothing, while none is enforced.
    pub guarded_since: Option<Instant>,
    pub now: Instant,
}

impl Scene<'_> {
    pub fn judge(&self) -> Finding {
        let on_pod = |peer: &Peer| peer.path.filter(|path| self.plan.is_remote_pod(path.ip()));
        let step = if self.guarded_since.is_some() {
            "The guard moves Tailscale within seconds; kernel WireGuard needs its endpoint corrected."
        } else {
            "Enforce the guard."
        };
        let finding = if let Some(peers) = self.named(|peer, _| on_pod(peer)) {
            Finding::new(PathsReason::OnPodPath, format!("The VPN runs over the pod network to {peers}. {step}"))
        } else if let Some(peers) = self.named(|_, trail| self.pushed_from(trail?)) {
            let step = "Open the VPN's UDP port between the nodes' own addresses.";
            let evidence = format!("Since the guard closed its pod path, a relay carries the traffic to {peers}.");
            Finding::new(PathsReason::PushedToRelay, format!("{evidence} {step}"))
        } else if let Some(peers) = self.named(|_, trail| self.flapped_to(trail?)) {
            let step = if self.guarded_since.is_some() { "Remove one of the competing paths." } else { step };
            Finding::new(PathsReason::Flapping, format!("The path keeps switching to {peers}. {step}"))
        } else {
            Finding::new(PathsReason::Clean, "No peer uses an address on the pod network.")
        };

        let kind = |peer: &Peer| match peer.path {
            _ if on_pod(peer).is_some() => "pod",
            Some(_) => "direct",
            None if peer.active => "relay",
            None => "idle",
        };
        let count = |path| catalog::PEERS.count(&[path], self.peers.iter().filter(|p| kind(p) == path).count() as u64);
        Finding { figures: self.switches(), samples: ["direct", "pod", "relay", "idle"].map(count).into(), ..finding }
    }

    /// The peers for which `fault` gives an address.
    fn named(&self, fault: impl Fn(&Peer, Option<&Trail>) -> Option<SocketAddr>) -> Option<String> {
        let found =
            self.peers.iter().filter_map(|peer| Some((&peer.name, fault(peer, self.history.peers.get(&peer.key))?)));
        few_if_any(found.map(|(name, address)| format!("{name} ({address})")))
    }

    fn pushed_from(&self, trail: &Trail) -> Option<SocketAddr> {
        let settled = self.guarded_since.is_some() && self.now.duration_since(trail.relayed_since?) >= SETTLED_ON_RELAY;
        (settled && self.plan.is_remote_pod(trail.address.ip())).then_some(trail.address)
    }

    fn flapped_to(&self, trail: &Trail) -> Option<SocketAddr> {
        let counted = trail.switches.iter().filter(|(at, _)| self.guarded_since.is_none_or(|since| *at >= since));
        let counted: Vec<_> = counted.map(|(_, address)| *address).collect();
        let pod = counted.iter().find(|address| self.plan.is_remote_pod(address.ip()));
        pod.or(counted.iter().min().filter(|_| counted.len() >= FLAPPING)).copied()
    }

    fn switches(&self) -> String {
        let counts =
            self.peers.iter().filter_map(|peer| Some((self.history.peers.get(&peer.key)?.switches.len(), &peer.name)));
        let mut counts: Vec<_> = counts.filter(|(count, _)| *count > 0).collect();
        counts.sort_by_key(|&(count, name)| (std::cmp::Reverse(count), name));
        let counts = few_if_any(counts.iter().map(|(count, name)| format!("{name} {count}")));
        counts.map(|counts| format!("Switches in the last ten minutes: {counts}.")).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAN: &str = "192.168.1.2:1";
    const POD: &str = "10.42.2.0:1";

    /// One peer takes these paths, a second apart, and is then seen on `path` for half a minute.
    fn verdict(trail: &[&str], path: Option<&str>, guarded_at: Option<u64>) -> &'static str {
        let (mut history, start) = (History::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        for (second, address) in (0..).zip(trail) {
            history.chose("k", address.parse().unwrap(), at(second));
        }
        let path = path.map(|path| path.parse().unwrap());
        history.polled(&[("k", (path, true))].into(), at(30));
        let nets = |net: &str| vec![net.parse().unwrap()];
        let plan = Plan { pods: nets("10.42.0.0/16"), own: nets("10.42.1.0/24"), ports: [1].into(), doubt: None };
        let peers = [Peer { key: "k".into(), name: "n2".into(), path, active: true, ..Peer::default() }];
        Scene { peers: &peers, history: &history, plan: &plan, guarded_since: guarded_at.map(at), now: at(60) }
            .judge()
            .reason
            .name
    }

    #[test]
    fn each_fault_has_its_own_reason() {
        assert_eq!(verdict(&[], Some(POD), None), "OnPodPath");
        assert_eq!(verdict(&[LAN, POD, LAN], Some(LAN), None), "Flapping");
        assert_eq!(verdict(&[LAN, "192.168.2.2:1"].repeat(4), Some(LAN), Some(0)), "Flapping");
        assert_eq!(verdict(&[POD], None, Some(5)), "PushedToRelay");
    }

    #[test]
    fn a_local_pod_an_ordinary_relay_and_what_came_before_the_guard_are_no_fault() {
        assert_eq!(verdict(&[LAN, "10.42.1.9:1"], Some("10.42.1.9:1"), None), "Clean");
        assert_eq!(verdict(&[LAN], None, Some(5)), "Clean");
        assert_eq!(verdict(&[LAN, POD, LAN], Some(LAN), Some(2)), "Clean");
    }
}
