//! Leader election. Nothing is handed over, since every decision is made from the cluster's own objects.

use std::time::Duration;

use kube::Client;
use kube_lease_manager::{LeaseCreateMode, LeaseManagerBuilder};

use crate::{Config, controller, vitals::Vitals};

const LEASE: &str = "meshpath-operator";
const LEASE_SECONDS: u64 = 15;
const RENEW_BEFORE_SECONDS: u64 = 5;
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs the controller whenever this process holds the Lease, and gives the Lease up on `shutdown`.
pub async fn run(
    client: Client,
    config: &Config,
    vitals: &Vitals,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Box<dyn std::error::Error>> {
    let mut lease = LeaseManagerBuilder::new(client.clone(), LEASE)
        .with_namespace(&config.namespace)
        .with_create_mode(LeaseCreateMode::AutoCreate)
        .with_duration(LEASE_SECONDS)
        .with_grace(RENEW_BEFORE_SECONDS);
    if let Ok(pod) = std::env::var("POD_NAME") {
        lease = lease.with_identity(pod);
    }
    let (mut leading, renewal) = lease.build().await?.watch().await;
    let lead = async {
        loop {
            vitals.stand_by();
            leading.wait_for(|leading| *leading).await?;
            tracing::info!("leading");
            tokio::select! {
                () = controller::run(client.clone(), config, vitals) => {}
                lost = leading.wait_for(|leading| !leading) => drop(lost?),
            }
            tracing::warn!("lost the lease");
        }
    };
    let result: Result<(), tokio::sync::watch::error::RecvError> = tokio::select! {
        result = lead => result,
        () = shutdown => Ok(()),
    };
    // Closing the channel releases the Lease, so that the other replica need not wait for it to run out.
    drop(leading);
    let _ = tokio::time::timeout(RELEASE_TIMEOUT, renewal).await;
    Ok(result?)
}
