//! What the agent says about itself over HTTP.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use meshpath_telemetry::{catalog, metrics::Sample};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Reports;

/// Every wait has a timeout, so a pass that takes this long is stuck.
const STUCK: Duration = Duration::from_mins(5);

pub struct Vitals {
    reports: watch::Receiver<Reports>,
    /// For each worker.
    pub busy_since: Vec<Mutex<Option<Instant>>>,
}

impl Vitals {
    pub fn new(reports: watch::Receiver<Reports>) -> Self {
        let busy_since = reports.borrow().0.iter().map(|_| Mutex::default()).collect();
        Self { reports, busy_since }
    }
}

impl meshpath_telemetry::http::Vitals for Vitals {
    fn is_live(&self) -> bool {
        self.busy_since.iter().all(|since| since.lock().is_none_or(|since| since.elapsed() < STUCK))
    }

    /// It does not wait for compliance, or one unhealthy node would hold up the DaemonSet's rollout.
    fn is_ready(&self) -> bool {
        self.reports.borrow().0.iter().all(Option::is_some)
    }

    fn samples(&self) -> Vec<Sample> {
        let reports = self.reports.borrow().clone();
        let conditions = reports.conditions(Timestamp::now()).into_iter();
        let conditions =
            conditions.map(|c| catalog::NODE_CONDITION.count(&[&c.kind, &c.status.to_string(), &c.reason], 1));
        conditions.chain(reports.findings().flat_map(|(_, finding)| finding.samples.clone())).collect()
    }
}
