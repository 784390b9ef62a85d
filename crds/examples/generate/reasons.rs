//! `docs/reasons.md`, from the doc comments of the reason enums.

use meshpath_crds::{
    Reason, buffers, condition, guard, neighbours, paths, policy, split_horizon, throughput, tunnel, wireguard,
};

const GROUPS: &[(&str, &[Reason])] = &[
    ("Policy: Ready, Reconciling and Stalled", policy::DeliveryReason::ALL),
    ("Policy: a DNS rule that is not served", split_horizon::RuleReason::ALL),
    ("Policy: Compliant", policy::ComplianceReason::ALL),
    ("Node: Ready, and any other condition", condition::NodeReason::ALL),
    ("Node: GuardEnforced", guard::GuardReason::ALL),
    ("Node: PathsClean", paths::PathsReason::ALL),
    ("Node: BuffersSized", buffers::BuffersReason::ALL),
    ("Node: SplitHorizonServed", split_horizon::DnsReason::ALL),
    ("Node: TunnelTuned", tunnel::TunnelReason::ALL),
    ("Node: CNICompatible", neighbours::CniReason::ALL),
    ("Node: WireGuardConnected", wireguard::WireGuardReason::ALL),
    ("Node: ThroughputMet", throughput::ThroughputReason::ALL),
];

pub fn page() -> String {
    let mut lines = vec![
        "# Reasons\n\nLook up the reason that `kubectl describe` or `meshpath-agent check` gives. The condition's own \
         message has the evidence."
            .to_owned(),
    ];
    for (title, reasons) in GROUPS {
        lines.push(format!("\n## {title}\n\n| Reason | Status | Meaning and remedy |\n|---|---|---|"));
        lines.extend(reasons.iter().map(|r| format!("| `{}` | {} |{} |", r.name, r.status, r.help)));
    }
    lines.join("\n") + "\n"
}
