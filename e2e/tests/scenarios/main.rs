//! The scenarios. Each reads as a story: break it, see the fault, apply the policy, see it gone.
//!
//! They need root, `e2e/lab/tools.sh` and `make image`; `make test` sees to the last two. A cluster takes some ten
//! CPU-seconds to start, so a story on one has several chapters, and whatever a bare host can show is shown on one.

// A failed step ends its scenario, also in a chapter that clippy does not know to be part of a test.
#![allow(clippy::unwrap_used, clippy::panic)]

mod availability;
mod brake;
mod buffers;
mod check;
mod cilium;
mod coredns_key;
mod crashes;
mod discovery;
mod dns_causes;
mod examples;
mod gitops;
mod guard;
mod install;
mod lab;
mod lifecycle;
mod monitoring;
mod neighbours;
mod paths;
mod privileges;
mod rollout;
mod split_horizon;
mod standalone;
mod throughput;
mod tunnel;
mod validation;
mod wireguard;
