//! The harness for MeshPath's scenarios and demo: thin handles on the scripts in `lab/`.
//!
//! ```text
//! Lab ─┬─ lan()   the router: control plane, upstream DNS, Tailscale's control server, and where kubectl runs
//!      ├─ node(n) ─┐
//!      └─ pod(n) ──┴─ Host: runs shell commands, and spawns Daemons        guest::run: a script in QEMU
//! ```
//!
//! A lab has no route out, and every command runs inside it, so nothing here touches this machine's network.

// A failed step ends its scenario, and the panic's message is the report.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::missing_panics_doc)]
// Most commands are run for their effect, and only some for their output.
#![allow(clippy::return_self_not_must_use)]

mod cluster;
pub mod dns;
pub mod guest;
mod host;
pub mod iperf;
mod lab;
pub mod probe;
pub mod tailnet;
pub mod wait;

use std::path::{Path, PathBuf};

pub use cluster::{condition, policy};
pub use host::{Daemon, Host, Output};
pub use lab::{Lab, Plan};

/// The root of the repository.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// One of the static programs that `make image` leaves behind.
pub fn binary(name: &str) -> PathBuf {
    let path = checkout().join("target/bin").join(name);
    assert!(path.exists(), "{} is missing: run `make image`", path.display());
    path
}

fn script(name: &str) -> PathBuf {
    checkout().join("e2e/lab").join(name)
}
