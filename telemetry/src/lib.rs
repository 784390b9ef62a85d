//! What the operator and the agent both do as daemons: log, publish Events and metrics, back off, and stop on a signal.

pub mod catalog;
pub mod events;
pub mod http;
pub mod logs;
pub mod metrics;

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use tokio::signal::unix::{SignalKind, signal};

const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// Resolves on SIGTERM or SIGINT. The handlers are installed by the call, before the future is first polled.
pub fn shutdown() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    })
}

/// The wait before a retry. It doubles from a fifth of a second, less a random part of up to a half.
pub fn backoff(failures: u32) -> Duration {
    let full = (Duration::from_millis(200) * (1 << failures.min(10))).min(LONGEST_BACKOFF);
    let percent = 50 + u32::try_from(RandomState::new().hash_one(failures) % 51).unwrap_or_default();
    full * percent / 100
}
