//! The commands that need no cluster.

use std::time::{Duration, Instant};

use meshpath_crds::{NodeSpec, node::DeliveryState};

use crate::{
    brake::{Brake, BrakeFile},
    engine::{self, Authority, Engine},
    error::{Context, Error},
    host::{Host, Locations},
    policy_file::Source,
    terminal::{print, table},
};

/// Editors and ConfigMap mounts replace a file in ways that a watch on it would miss.
pub const REREAD: Duration = Duration::from_secs(2);
const REVERT_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn run(locations: Locations, source: Source, http: meshpath_telemetry::http::Options) -> Result<(), Error> {
    let engine = Engine::start(Host::lock(locations)?, Some(source.read()?.spec), &http)?;
    let mut follower = Follower::new(source);
    loop {
        follower.follow(&engine);
        tokio::time::sleep(REREAD).await;
    }
}

/// Gives the engine each new version of a policy file.
pub struct Follower {
    source: Source,
    /// What was last logged about it.
    complaints: Vec<String>,
}

impl Follower {
    pub fn new(source: Source) -> Self {
        Self { source, complaints: Vec::new() }
    }

    /// Returns the serial of the spec, if the file is good.
    pub fn follow(&mut self, engine: &Engine) -> Option<u64> {
        let (serial, complaints) = match self.source.read() {
            Ok(resolved) => (Some(engine.give(resolved.spec)), resolved.passed_over),
            // A node in a cluster has no file.
            Err(_) if !self.source.path.exists() => (None, Vec::new()),
            Err(error) => (None, vec![format!("keeping the last good policy: {error}")]),
        };
        for complaint in complaints.iter().filter(|complaint| !self.complaints.contains(complaint)) {
            tracing::warn!("{complaint}");
        }
        self.complaints = complaints;
        serial
    }
}

pub fn apply(locations: &Locations, source: &Source) -> Result<bool, Error> {
    let spec = read(source)?;
    let brake = BrakeFile::within(&locations.state_dir);
    if brake.read().is_some() {
        eprintln!("error: this host is paused, so nothing was changed. Remove {}", brake.0.display());
        return Ok(false);
    }
    // A dry run comes first, so that one refused section does not leave the file half applied.
    let trial = engine::once(spec.clone(), Authority::ReadOnly, None, &Host::look(locations.clone()));
    if trial.deliveries().any(|delivery| delivery.state.is_failure()) {
        print(&table(&trial))?;
        eprintln!("error: a section was refused, so nothing was changed");
        return Ok(false);
    }
    let reports = engine::once(spec, Authority::Explicit, None, &*Host::lock(locations.clone())?);
    print(&table(&reports))?;
    Ok(reports.deliveries().all(|delivery| delivery.state == DeliveryState::Applied))
}

pub fn revert(locations: &Locations) -> Result<bool, Error> {
    let host = match Host::lock(locations.clone()) {
        Err(error) if error.is_busy() => return revert_through_the_running_agent(locations),
        other => other?,
    };
    let reports = engine::once(NodeSpec::default(), Authority::Explicit, None, &host);
    let clean = reports.findings().next().is_none();
    print(&if clean { "Reverted.\n".to_owned() } else { table(&reports) })?;
    Ok(clean)
}

fn revert_through_the_running_agent(locations: &Locations) -> Result<bool, Error> {
    let brake = BrakeFile::within(&locations.state_dir);
    brake.ask_for_revert().to(format!("create {}", brake.0.display()))?;
    let start = Instant::now();
    while !Host::look(locations.clone()).store.read(|state| state.sections.is_empty()) {
        if start.elapsed() > REVERT_TIMEOUT || brake.read() != Some(Brake::Revert) {
            eprintln!("error: the running agent has not finished reverting. Its log says why");
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    print(&format!("Reverted. The running agent is paused until you remove {}.\n", brake.0.display())).map(|()| true)
}

pub fn read(source: &Source) -> Result<NodeSpec, Error> {
    let resolved = source.read()?;
    resolved.passed_over.iter().for_each(|note| eprintln!("note: {note}"));
    Ok(resolved.spec)
}
