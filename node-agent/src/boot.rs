//! `meshpath-agent boot`: protects the host from start-up until the cluster's agent takes over.

use std::{
    fs::File,
    sync::Arc,
    time::{Duration, Instant},
};

use meshpath_telemetry::http;

use crate::{
    engine::Engine,
    error::{Context, Error},
    host::{Host, Locations},
    policy_file::Source,
    standalone, state,
};

/// The cluster's agent holds a lock on this file for as long as it lives.
const CLAIM: &str = "handover";
const POLL: Duration = Duration::from_millis(500);
const HANDOVER: Duration = Duration::from_secs(30);

fn claim_file(locations: &Locations) -> Result<File, Error> {
    state::create_dir(&locations.state_dir)?;
    File::create(locations.state_dir.join(CLAIM)).to(format!("create {CLAIM} in {}", locations.state_dir.display()))
}

/// Enforces the policy file if there is one, and else what was confirmed before the reboot.
pub async fn run(locations: Locations, source: Source, http: http::Options) -> Result<(), Error> {
    let claim = claim_file(&locations)?;
    let is_claimed = || claim.try_lock().is_err() || claim.unlock().is_err();
    if is_claimed() {
        return sd_notify::notify(&[sd_notify::NotifyState::Ready]).to("tell systemd");
    }
    // Even beside a file the saved state comes first, so that a bad edit does not leave the host unguarded.
    let mut engine = Engine::start(Host::lock(locations)?, None, &http)?;
    let mut follower = standalone::Follower::new(source);
    let serial = follower.follow(&engine).unwrap_or_default();
    let _ = engine.reports.wait_for(|reports| reports.answer(serial)).await;
    sd_notify::notify(&[sd_notify::NotifyState::Ready]).to("tell systemd")?;
    while !is_claimed() {
        tokio::time::sleep(standalone::REREAD).await;
        follower.follow(&engine);
    }
    tracing::info!("handing over to the cluster's agent");
    Ok(())
}

/// Locks the host, after asking an agent from `boot` to leave. Its changes stay in force meanwhile.
pub fn take_over(locations: &Locations) -> Result<(Option<File>, Arc<Host>), Error> {
    // On a full disk there may be no file to claim, and that is no reason to leave the host unguarded.
    let claim = claim_file(locations).ok().filter(|claim| claim.lock_shared().is_ok());
    let start = Instant::now();
    loop {
        match Host::lock(locations.clone()) {
            Err(error) if error.is_busy() && start.elapsed() < HANDOVER => std::thread::sleep(POLL),
            other => return Ok((claim, other?)),
        }
    }
}
