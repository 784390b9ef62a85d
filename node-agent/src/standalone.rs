//! The commands that need no cluster.

use std::time::Duration;

use meshpath_crds::{NodeSpec, node::DeliveryState};

use crate::{
    engine::{self, Authority, Engine},
    error::Error,
    host::{Host, Paths},
    policy_file::Source,
    terminal::{print, table},
};

/// Editors and ConfigMap mounts replace a file in ways that a watch on it would miss.
const REREAD: Duration = Duration::from_secs(2);

pub async fn run(paths: Paths, source: Source, http: meshpath_telemetry::http::Options) -> Result<(), Error> {
    let first = source.read()?;
    first.passed_over.iter().for_each(|note| tracing::warn!("{note}"));
    let engine = Engine::start(Host::lock(paths)?, Some(first.spec), &http)?;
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
    let reports = engine::once(spec, Authority::Explicit, &*Host::lock(paths.clone())?)?;
    print(&table(&reports))?;
    Ok(reports.deliveries().all(|delivery| delivery.state == DeliveryState::Applied))
}

pub fn revert(paths: Paths) -> Result<bool, Error> {
    let reports = engine::once(NodeSpec::default(), Authority::Explicit, &*Host::lock(paths)?)?;
    let clean = reports.findings().next().is_none();
    print(&if clean { "Reverted.\n".to_owned() } else { table(&reports) })?;
    Ok(clean)
}

pub fn read(source: &Source) -> Result<NodeSpec, Error> {
    let resolved = source.read()?;
    resolved.passed_over.iter().for_each(|note| eprintln!("note: {note}"));
    Ok(resolved.spec)
}
