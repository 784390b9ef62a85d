//! `make bench`: each measure beside its baseline, in one run. Nothing else should be running on the machine.

// A failed step ends the run, and the panic's message is the report.
#![allow(clippy::unwrap_used, clippy::panic, clippy::cast_precision_loss)]

mod driver;
mod idle;
mod latency;
mod scale;
mod statistics;
mod tcp;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
struct Cli {
    /// The measures to take [default: all]
    measures: Vec<Measure>,
    /// The cluster sizes for `scale`
    #[arg(long, value_delimiter = ',', default_value = "50,500,5000")]
    nodes: Vec<usize>,
    /// Run one of the parts that talk to the API server. They run inside a lab
    #[arg(long, hide = true)]
    drive: Option<driver::Task>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Measure {
    Repair,
    Delivery,
    Tcp,
    Idle,
    Scale,
}

fn main() {
    let Cli { measures, nodes, drive } = Cli::parse();
    if let Some(task) = drive {
        return driver::run(task, nodes[0]);
    }
    for measure in if measures.is_empty() { Measure::value_variants() } else { &measures } {
        match measure {
            Measure::Repair => latency::repair(),
            Measure::Delivery => latency::delivery(),
            Measure::Tcp => tcp::run(),
            Measure::Idle => idle::run(),
            Measure::Scale => scale::run(&nodes),
        }
    }
}

/// Starts a lab without its progress lines.
fn quietly(plan: meshpath_e2e::Plan) -> meshpath_e2e::Lab {
    plan.start_with_progress(|_| {})
}

/// A field of `/proc/PID/status`, in MiB.
fn mebibytes(host: &meshpath_e2e::Host, pid: &str, field: &str) -> f64 {
    host.sh(&format!("awk '/^{field}:/ {{ print $2 / 1024 }}' /proc/{pid}/status")).parse().unwrap()
}
