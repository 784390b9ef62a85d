//! Follows this node's MeshPathNode, and writes its status. The workers never wait for any of this.

mod events;
mod status;

use std::{io, pin::pin, time::Duration};

use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Client, Resource,
    api::{Patch, PatchParams},
    core::DeserializeGuard,
    runtime::{WatchStreamExt, watcher},
};
use meshpath_crds::{MeshPathNode, NodeStatus};
use meshpath_telemetry::{backoff, http};
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout};

use self::status::{Seen, Urgency};
use crate::{
    boot,
    engine::Engine,
    error::{Context, Error},
    host::Locations,
};

/// However a node flaps, its health is written no more often than this.
const HEALTH_INTERVAL: Duration = Duration::from_secs(10);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn run(locations: Locations, node: String, pod: Option<String>, http: http::Options) -> Result<(), Error> {
    let (_claim, host) = boot::take_over(&locations)?;
    let notices = host.notices.subscribe();
    // The node is protected first, even if this turns out to be an error.
    let config = kube::Config::infer().await.map(|config| host.api.get_or_init(|| config).clone());
    let mut engine = Engine::start(host, None, &http)?;
    let client = config.map_err(io::Error::other).and_then(|config| Client::try_from(config).map_err(io::Error::other));
    let client = client.to("find the API server")?;
    let regarding = tokio::sync::watch::Sender::new(None);
    tokio::spawn(events::publish(client.clone(), notices, regarding.subscribe()));
    let api: Api<DeserializeGuard<MeshPathNode>> = Api::all(client);
    let only_ours = watcher::Config::default().fields(&format!("metadata.name={node}"));
    let mut changes = pin!(watcher(api.clone(), only_ours).default_backoff());

    let mut seen: Option<Seen> = None;
    let mut written = status::Written::default();
    let (mut health_due, mut retry_due) = (Instant::now(), Instant::now());
    let mut failures = 0;
    loop {
        let reports = engine.reports.borrow_and_update().clone();
        let next =
            seen.as_ref().and_then(|seen| status::next(seen, &reports, &written, pod.as_deref(), Timestamp::now()));
        let due = match &next {
            Some((_, Urgency::Health)) => health_due.max(retry_due),
            _ => retry_due,
        };
        tokio::select! {
            biased;
            Some(event) = changes.next() => match event {
                Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
                    regarding.send_replace(Some(object.object_ref(&())));
                    seen = Some(follow(object, seen.take(), &engine));
                }
                // A missing object is no order to revert. The operator will make it again.
                Ok(watcher::Event::Delete(_) | watcher::Event::Init) => seen = None,
                Ok(watcher::Event::InitDone) => {}
                Err(error) => tracing::warn!(%error, "cannot watch the MeshPathNode; the last spec stays in force"),
            },
            () = sleep_until(due), if next.is_some() => {
                let (Some((status, _)), Some(seen)) = (next, &mut seen) else { continue };
                match write(&api, &node, &status).await {
                    Ok(()) => {
                        (seen.status, written) = (status, status::Written::of(&reports));
                        (health_due, failures) = (Instant::now() + HEALTH_INTERVAL, 0);
                    }
                    Err(error) => {
                        tracing::warn!(%error, "cannot write the status");
                        (retry_due, failures) = (Instant::now() + backoff(failures), failures + 1);
                    }
                }
            }
            Ok(()) = engine.reports.changed() => {}
        }
    }
}

fn follow(object: DeserializeGuard<MeshPathNode>, before: Option<Seen>, engine: &Engine) -> Seen {
    match object.0 {
        Ok(node) => Seen {
            generation: node.metadata.generation.unwrap_or_default(),
            unreadable: status::unknown_sections(&node.spec),
            serial: Some(engine.give(node.spec)),
            status: node.status.unwrap_or_default(),
        },
        Err(invalid) => Seen { unreadable: Some(invalid.error), ..before.unwrap_or_default() },
    }
}

async fn write(
    api: &Api<DeserializeGuard<MeshPathNode>>,
    node: &str,
    status: &NodeStatus,
) -> Result<(), Box<dyn std::error::Error>> {
    let replace = serde_json::from_value(json!([{"op": "add", "path": "/status", "value": status}]))?;
    let params = PatchParams { field_manager: Some("meshpath-agent".into()), ..PatchParams::default() };
    timeout(WRITE_TIMEOUT, api.patch_status(node, &params, &Patch::<()>::Json(replace))).await??;
    Ok(())
}
