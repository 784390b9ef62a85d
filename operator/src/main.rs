//! The MeshPath cluster controller.
//!
//! Watches keep a slim copy of the cluster, the [`world`]. On each change a pure function [`plan`]s the writes that the
//! whole world needs, and [`write`] makes them. Nothing is counted or queued, so a new process carries on where the last
//! one stopped.
//!
//! ```text
//! policies, Nodes, Services, CoreDNS ─▶ World ─▶ plan ─▶ MeshPathNode specs, the DNS key, policy status
//! ```

mod cilium;
mod controller;
mod leader;
mod plan;
mod split_horizon;
mod throughput;
mod uninstall;
mod vitals;
mod watch;
mod wireguard;
mod world;
mod write;

use std::{process::ExitCode, sync::Arc, time::Duration};

use clap::{Parser, Subcommand};
use meshpath_crds::value::ObjectName;

/// Resolves MeshPathPolicies into a spec for each node, and sums up what the nodes report.
#[derive(Debug, Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logs: meshpath_telemetry::logs::Options,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the controller until stopped
    Run {
        #[command(flatten)]
        config: Config,
        /// Work only while holding the Lease meshpath-operator, so that several replicas can run
        #[arg(long)]
        leader_elect: bool,
        #[command(flatten)]
        http: meshpath_telemetry::http::Options,
    },
    /// Delete every policy, and wait while the running operator reverts the nodes
    DeletePolicies {
        /// How long to wait before giving up with a warning
        #[arg(long, default_value = "4m", value_parser = humantime::parse_duration)]
        timeout: Duration,
    },
}

#[derive(Debug, Clone, Parser)]
pub struct Config {
    /// The namespace that MeshPath is installed in
    #[arg(long, env = "POD_NAMESPACE", default_value = "meshpath-system")]
    pub namespace: String,
    /// How long a deleted policy waits for a node to revert
    #[arg(long, env = "MESHPATH_REVERT_DEADLINE", default_value = "2m", value_parser = humantime::parse_duration)]
    pub revert_deadline: Duration,
    /// The cluster's DNS domain [default: read from the Corefile, else cluster.local]
    #[arg(long, env = "MESHPATH_CLUSTER_DOMAIN")]
    pub cluster_domain: Option<ObjectName>,
    /// The name of the DNS Service in kube-system
    #[arg(long, env = "MESHPATH_DNS_SERVICE", default_value = "kube-dns")]
    pub dns_service: String,
    /// How long CoreDNS may take to load new rules before they are rolled back
    #[arg(long, env = "MESHPATH_DNS_LOAD_DEADLINE", default_value = "5m", value_parser = humantime::parse_duration)]
    pub dns_load_deadline: Duration,
    /// The namespace that Cilium is installed in
    #[arg(long, env = "MESHPATH_CILIUM_NAMESPACE", default_value = "kube-system")]
    pub cilium_namespace: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { command, logs } = Cli::parse();
    logs.install();
    match run(command).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> Result<(), Box<dyn std::error::Error>> {
    let client = kube::Client::try_default().await?;
    let (config, leader_elect, http) = match command {
        Command::Run { config, leader_elect, http } => (config, leader_elect, http),
        Command::DeletePolicies { timeout } => return Ok(uninstall::delete_policies(&client, timeout).await?),
    };
    let (shutdown, vitals) = (meshpath_telemetry::shutdown()?, Arc::new(vitals::Vitals::default()));
    http.serve(vitals.clone());
    if leader_elect {
        return leader::run(client, &config, &vitals, shutdown).await;
    }
    tokio::select! {
        () = controller::run(client, &config, &vitals) => {}
        () = shutdown => {}
    }
    Ok(())
}
