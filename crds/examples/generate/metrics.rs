//! `docs/metrics.md`, from the catalog.

pub fn page() -> String {
    let mut lines = vec![
        "# Metrics\n\nEach agent exports those of its own node, for the sections that the node has. \
         [monitoring](monitoring.md) says how to scrape them.\n\n| Metric | Labels | Meaning |\n|---|---|---|"
            .to_owned(),
    ];
    let metrics = meshpath_telemetry::catalog::ALL.iter();
    lines.extend(metrics.map(|m| format!("| `{}` | {} | {} |", m.name, m.labels.join(", "), m.help)));
    lines.join("\n") + "\n"
}
