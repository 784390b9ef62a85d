//! Finds the iptables rule that people install by hand for the same fault.

use meshpath_crds::{paths::PathsReason, value::overlap};

use crate::{cni, engine::Finding, guard::Plan, kernel::iptables::UdpDrop};

pub fn finding(rules: &[UdpDrop], plan: &Plan) -> Option<Finding> {
    let commands: Vec<_> = rules.iter().filter(|rule| is_hand_made_guard(rule, plan)).map(removal).collect();
    (!commands.is_empty()).then(|| {
        let evidence =
            "A hand-made iptables rule drops the VPN's port for pods, which pushes Tailscale pods onto a relay.";
        Finding::new(
            PathsReason::LeftoverRule,
            format!("{evidence} Once the guard is on, run: {}", commands.join("; ")),
        )
    })
}

fn is_hand_made_guard(rule: &UdpDrop, plan: &Plan) -> bool {
    let port = [rule.source_port, rule.destination_port].iter().flatten().any(|port| plan.ports.contains(port));
    let pods = [rule.source, rule.destination].iter().flatten().any(|net| plan.pods.iter().any(|p| overlap(p, net)));
    port && (pods || rule.in_link.as_deref().is_some_and(cni::is_pod_link))
}

fn removal(rule: &UdpDrop) -> String {
    let family = if rule.ipv6 { "ip6" } else { "ip" };
    // iptables deletes only a rule that is spelled out in full, and a name from the host is not pasted into a command.
    if rule.has_more || rule.in_link.is_some() {
        return format!("nft delete rule {family} filter {} handle {}", rule.chain, rule.handle);
    }
    let options = [
        rule.source.map(|net| format!(" -s {net}")),
        rule.destination.map(|net| format!(" -d {net}")),
        Some(" -p udp".to_owned()),
        rule.source_port.map(|port| format!(" --sport {port}")),
        rule.destination_port.map(|port| format!(" --dport {port}")),
    ];
    format!("{family}tables -D {}{} -j DROP", rule.chain, options.into_iter().flatten().collect::<String>())
}
