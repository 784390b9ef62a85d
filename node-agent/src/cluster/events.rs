//! Publishes what happened on this node as Events on its MeshPathNode.

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use meshpath_telemetry::events::{self, Notice};
use tokio::sync::{
    broadcast::{Receiver, error::RecvError},
    watch,
};

/// A fight over the firewall must not become a flood of writes. The metrics still count every repair.
const SPACING: Duration = Duration::from_secs(2);

pub async fn publish(
    client: Client,
    mut notices: Receiver<Notice>,
    mut object: watch::Receiver<Option<ObjectReference>>,
) {
    loop {
        let notice = match notices.recv().await {
            Ok(notice) => notice,
            Err(RecvError::Lagged(_)) => continue,
            Err(RecvError::Closed) => return,
        };
        let Ok(Some(regarding)) = object.wait_for(Option::is_some).await.map(|known| known.clone()) else { return };
        events::publish(&client, "meshpath-agent", regarding, notice).await;
        tokio::time::sleep(SPACING).await;
    }
}
