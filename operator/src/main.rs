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
mod plan;
mod split_horizon;
mod throughput;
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
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the controller until stopped
    Run {
        #[command(flatten)]
        config: Config,
        #[command(flatten)]
        logs: meshpath_telemetry::logs::Options,
        #[command(flatten)]
        http: meshpath_telemetry::http::Options,
    },
}

#[derive(Debug, Clone, Parser)]
pub struct Config {
    /// The namespace that MeshPath is installed in
    #[arg(long, env = "POD_NAMESPACE", default_value = "meshpath-system")]
    pub namespace: String,
    /// How long a deleted policy waits for its nodes to revert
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
    let Command::Run { config, logs, http } = Cli::parse().command;
    logs.install();
    match run(config, http).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(config: Config, http: meshpath_telemetry::http::Options) -> Result<(), Box<dyn std::error::Error>> {
    let shutdown = meshpath_telemetry::shutdown()?;
    let client = kube::Client::try_default().await?;
    let vitals = Arc::new(vitals::Vitals::default());
    http.serve(vitals.clone());
    tokio::select! {
        () = controller::run(client, &config, &vitals) => {}
        () = shutdown => {}
    }
    Ok(())
}
