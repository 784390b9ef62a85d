//! Kubernetes Events.
//!
//! kube's `Recorder` folds Events with one reason into a series and keeps only the first note. Ours name a different
//! node or process each time, so each is created whole.

use std::time::Duration;

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, Client, api::ObjectMeta, api::PostParams};

/// Something that happened, for `kubectl describe`.
#[derive(Debug, Clone, PartialEq)]
pub struct Notice {
    pub warning: bool,
    pub reason: String,
    /// At most 1,024 bytes.
    pub note: String,
}

/// Publishes an Event about a cluster-scoped object. A failure is only logged: no work waits on an Event.
pub async fn publish(client: &Client, program: &str, regarding: ObjectReference, notice: Notice) {
    let event = Event {
        metadata: ObjectMeta { generate_name: Some(format!("{program}-")), ..ObjectMeta::default() },
        event_time: Some(MicroTime(Timestamp::now())),
        type_: Some(if notice.warning { "Warning" } else { "Normal" }.to_owned()),
        action: Some("Reconcile".to_owned()),
        reason: Some(notice.reason),
        note: Some(notice.note),
        regarding: Some(regarding),
        reporting_controller: Some(format!("meshpath.io/{program}")),
        reporting_instance: Some(program.to_owned()),
        ..Event::default()
    };
    let events = Api::namespaced(client.clone(), "default");
    match tokio::time::timeout(Duration::from_secs(5), events.create(&PostParams::default(), &event)).await {
        Ok(Ok(_)) => {}
        Ok(Err(error)) => tracing::warn!(%error, "cannot publish an Event"),
        Err(_) => tracing::warn!("timed out publishing an Event"),
    }
}
