//! The first step of an uninstall, for a hook that has no kubectl.

use std::time::Duration;

use kube::{
    Client, ResourceExt,
    api::{DeleteParams, ListParams},
};
use meshpath_crds::{MeshPathPolicy, value::few};
use tokio::time::{Instant, sleep};

use crate::watch::untyped;

/// Deletes every policy, and waits for the running operator to release them. It gives up with a warning and no error,
/// or an uninstall would hang on an operator that is broken.
pub async fn delete_policies(client: &Client, patience: Duration) -> kube::Result<()> {
    let (policies, all, start) = (untyped::<MeshPathPolicy>(client), ListParams::default(), Instant::now());
    policies.delete_collection(&DeleteParams::default(), &all).await?;
    loop {
        let left = policies.list(&all).await?.items;
        if left.is_empty() {
            return Ok(());
        }
        if start.elapsed() > patience {
            tracing::warn!(
                "gave up waiting for {}; run `make clean-cluster`",
                few(left.iter().map(ResourceExt::name_any))
            );
            return Ok(());
        }
        sleep(Duration::from_secs(1)).await;
    }
}
