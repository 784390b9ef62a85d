//! The commands that need no cluster.

use std::{io::Write, time::Duration};

use k8s_openapi::jiff::Timestamp;
use meshpath_crds::{NodeSpec, Status, node::DeliveryState};

use crate::{
    engine::{self, Authority, Engine, Reports},
    error::{Context, Error},
    host::{Host, Paths},
    policy_file::Source,
};

/// Editors and ConfigMap mounts replace a file in ways that a watch on it would miss.
const REREAD: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

pub async fn run(paths: Paths, source: Source) -> Result<(), Error> {
    let first = source.read()?;
    first.passed_over.iter().for_each(|note| tracing::warn!("{note}"));
    let engine = Engine::start(Host::lock(paths)?, Some(first.spec))?;
    let mut last_error = None;
    loop {
        tokio::time::sleep(REREAD).await;
        let error = source.read().map(|resolved| engine.give(resolved.spec)).err().map(|error| error.to_string());
        if let Some(error) = error.as_ref().filter(|_| error != last_error) {
            tracing::error!(error, "keeping the last good policy");
        }
        last_error = error;
    }
}

pub fn apply(paths: &Paths, source: &Source) -> Result<bool, Error> {
    let spec = read(source)?;
    // A dry run comes first, so that one refused section does not leave the file half applied.
    let trial = engine::once(spec.clone(), Authority::ReadOnly, &Host::look(paths.clone()))?;
    if trial.deliveries().any(|delivery| delivery.state == DeliveryState::Refused) {
        print(&table(&trial))?;
        eprintln!("error: a section was refused, so nothing was changed");
        return Ok(false);
    }
    let reports = engine::once(spec, Authority::Explicit, &Host::lock(paths.clone())?)?;
    print(&table(&reports))?;
    Ok(reports.deliveries().all(|delivery| delivery.state == DeliveryState::Applied))
}

pub fn revert(paths: Paths) -> Result<bool, Error> {
    let reports = engine::once(NodeSpec::default(), Authority::Explicit, &Host::lock(paths)?)?;
    let clean = reports.findings().next().is_none();
    print(&if clean { "Reverted.\n".to_owned() } else { table(&reports) })?;
    Ok(clean)
}

pub fn check(paths: Paths, source: &Source, output: Output) -> Result<bool, Error> {
    let reports = engine::once(read(source)?, Authority::ReadOnly, &Host::look(paths))?;
    print(&match output {
        Output::Text => table(&reports),
        Output::Json => format!("{:#}\n", serde_json::json!({"conditions": reports.conditions(Timestamp::now())})),
    })?;
    Ok(reports.findings().all(|(_, finding)| finding.reason.status == Status::True))
}

fn read(source: &Source) -> Result<NodeSpec, Error> {
    let resolved = source.read()?;
    resolved.passed_over.iter().for_each(|note| eprintln!("note: {note}"));
    Ok(resolved.spec)
}

fn table(reports: &Reports) -> String {
    let conditions = reports.conditions(Timestamp::now());
    let rows = conditions.iter().map(|c| format!("{:<14}  {:<7}  {:<15}  {}\n", c.kind, c.status, c.reason, c.message));
    rows.collect::<Vec<_>>().concat()
}

/// Unlike `print!`, this does not panic when the reader has gone.
fn print(text: &str) -> Result<(), Error> {
    std::io::stdout().write_all(text.as_bytes()).to("write the report")
}
