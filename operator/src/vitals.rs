//! What the operator says about itself over HTTP.

use std::time::{Duration, Instant};

use meshpath_telemetry::{catalog, metrics::Sample};
use parking_lot::Mutex;

use crate::world::World;

/// Every write has a timeout, so a pass that takes this long is stuck.
const STUCK: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct Vitals(Mutex<State>);

#[derive(Default)]
struct State {
    busy_since: Option<Instant>,
    /// Nothing, until the caches are full.
    policies: Option<Vec<Sample>>,
    writes: u64,
    errors: u64,
}

impl Vitals {
    /// A replica that waits for the Lease is ready, and says nothing about policies.
    pub fn stand_by(&self) {
        let mut state = self.0.lock();
        (state.busy_since, state.policies) = (None, Some(Vec::new()));
    }

    pub fn begin_pass(&self) {
        self.0.lock().busy_since = Some(Instant::now());
    }

    pub fn count_write(&self, ok: bool) {
        let state = &mut *self.0.lock();
        *(if ok { &mut state.writes } else { &mut state.errors }) += 1;
    }

    pub fn end_pass(&self, world: &World) {
        let mut samples = Vec::new();
        for (name, policy) in &world.policies {
            let status = &policy.status;
            for c in &status.conditions {
                samples.push(catalog::POLICY_CONDITION.count(&[name, &c.kind, &c.status.to_string(), &c.reason], 1));
            }
            let counts = [
                ("selected", status.selected_nodes),
                ("applied", status.applied_nodes),
                ("compliant", status.compliant_nodes),
            ];
            samples.extend(counts.map(|(state, count)| catalog::POLICY_NODES.sample(&[name, state], count.into())));
        }
        let mut state = self.0.lock();
        (state.busy_since, state.policies) = (None, Some(samples));
    }
}

impl meshpath_telemetry::http::Vitals for Vitals {
    fn is_live(&self) -> bool {
        self.0.lock().busy_since.is_none_or(|since| since.elapsed() < STUCK)
    }

    fn is_ready(&self) -> bool {
        self.0.lock().policies.is_some()
    }

    fn samples(&self) -> Vec<Sample> {
        let state = self.0.lock();
        let writes = [("ok", state.writes), ("error", state.errors)]
            .map(|(result, n)| catalog::OPERATOR_WRITES.count(&[result], n));
        state.policies.iter().flatten().cloned().chain(writes).collect()
    }
}
