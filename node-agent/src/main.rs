//! The MeshPath node agent: keeps one host at its spec, and reports what it observes.
//!
//! A spec comes from the [`cluster`] or from a [`policy_file`]. The [`engine`] gives each section a worker, which
//! observes the host through the thin adapters in [`kernel`], plans and judges with pure functions, and returns a
//! finding. What must outlive the process is in [`state`].
//!
//! ```text
//! MeshPathNode or file ─▶ engine ─▶ observe → plan → apply → judge ─▶ findings ─▶ status or terminal
//!                            ▲── kernel events
//! ```

mod boot;
mod brake;
mod buffers;
mod check;
mod cilium;
mod cluster;
mod cni;
mod engine;
mod error;
mod guard;
mod host;
mod kernel;
mod neighbours;
mod paths;
mod policy_file;
mod split_horizon;
mod standalone;
mod state;
mod terminal;
mod throughput;
mod tunnel;
mod vpn;
mod wireguard;

use std::{path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand};

use crate::{error::Error, policy_file::Source};

/// Keeps a mesh VPN on this host fast.
#[derive(Debug, Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    locations: host::Locations,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Keep this host at its spec until stopped. Stopping undoes nothing
    #[command(group = clap::ArgGroup::new("spec").args(["node_name", "policy"]).required(true))]
    Run {
        /// Take the spec from the MeshPathNode with this name, and report there
        #[arg(long, conflicts_with = "node_label")]
        node_name: Option<String>,
        /// Take the spec from this file, and follow changes to it
        #[arg(long, value_name = "FILE")]
        policy: Option<PathBuf>,
        #[command(flatten)]
        labels: policy_file::NodeLabels,
        /// The pod that this agent runs in, by which the operator tells that its reports are current
        #[arg(long, env = "POD_NAME", hide = true)]
        pod_name: Option<String>,
        #[command(flatten)]
        logs: meshpath_telemetry::logs::Options,
        #[command(flatten)]
        http: meshpath_telemetry::http::Options,
    },
    /// Enforce the saved state, or a policy file, from start-up until the cluster's agent takes over. For systemd
    Boot {
        /// Follow this file, if it exists
        #[arg(long, value_name = "FILE", default_value = "/etc/meshpath/policy.yaml")]
        policy: PathBuf,
        #[command(flatten)]
        labels: policy_file::NodeLabels,
        #[command(flatten)]
        logs: meshpath_telemetry::logs::Options,
        #[command(flatten)]
        http: meshpath_telemetry::http::Options,
    },
    /// Enforce a policy file once. Exits 0 when applied, 1 when refused or failed, and 2 on bad input
    Apply {
        /// The policy file
        #[arg(long, value_name = "FILE")]
        policy: PathBuf,
        #[command(flatten)]
        labels: policy_file::NodeLabels,
    },
    /// Undo everything that MeshPath changed on this host. A running agent is paused, so that it stays undone
    Revert,
    /// Diagnose this host and change nothing. Exits 0 when clean, 1 on findings, and 2 on bad input
    Check {
        /// The policy file to judge the host by [default: look for the usual faults, and print a policy that fixes them]
        #[arg(long, value_name = "FILE")]
        policy: Option<PathBuf>,
        #[command(flatten)]
        labels: policy_file::NodeLabels,
        /// The form of the report
        #[arg(long, short, default_value = "text")]
        output: check::Output,
    },
}

fn main() -> ExitCode {
    match dispatch(Cli::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(if matches!(error, Error::Input(_)) { 2 } else { 1 })
        }
    }
}

/// Returns whether the command found all well.
fn dispatch(Cli { command, locations }: Cli) -> Result<bool, Error> {
    match command {
        Command::Run { node_name, policy, labels, pod_name, logs, http } => {
            logs.install();
            match policy {
                Some(path) => serve(standalone::run(locations, Source { path, labels }, http)),
                None => serve(cluster::run(locations, node_name.unwrap_or_default(), pod_name, http)),
            }
        }
        Command::Boot { policy, labels, logs, http } => {
            logs.install();
            serve(boot::run(locations, Source { path: policy, labels }, http))
        }
        Command::Apply { policy, labels } => standalone::apply(&locations, &Source { path: policy, labels }),
        Command::Revert => standalone::revert(&locations),
        Command::Check { policy, labels, output } => {
            check::run(locations, policy.map(|path| Source { path, labels }).as_ref(), output)
        }
    }
}

fn serve(work: impl Future<Output = Result<(), Error>>) -> Result<bool, Error> {
    use crate::error::Context;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().to("start the runtime")?;
    runtime.block_on(async {
        let shutdown = meshpath_telemetry::shutdown().to("handle signals")?;
        tokio::select! {
            result = work => result.map(|()| true),
            () = shutdown => Ok(true),
        }
    })
}
