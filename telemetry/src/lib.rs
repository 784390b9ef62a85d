//! What the operator and the agent both do as daemons: log, publish Events and metrics, and stop on a signal.

pub mod catalog;
pub mod events;
pub mod http;
pub mod logs;
pub mod metrics;

use tokio::signal::unix::{SignalKind, signal};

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
