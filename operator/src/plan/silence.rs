//! An agent that is gone cannot take back its last report, so the operator does.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use meshpath_crds::{Condition, Reason, condition::NodeReason};

use super::{Plan, View, Write};
use crate::{Config, world::World};

pub const DOWN: &str = "The node is down, so nothing can be observed on it.";
pub const NO_AGENT: &str = "No running agent reports for this node. Look at its meshpath-agent pod.";
/// An agent reports before kubelet calls it ready.
const STARTING: Duration = Duration::from_secs(20);

pub fn mark(world: &World, config: &Config, view: &View, now: Timestamp, plan: &mut Plan) {
    let Some(status) = view.status().filter(|_| !view.alive) else { return };
    let unready = status.agent_pod.as_ref().and_then(|pod| world.agent(config, pod)).map(|agent| agent.unready_since);
    let (since, message) = match (view.node.down_since, unready) {
        (Some(since), _) => (since, DOWN),
        (None, Some(since)) => (since.and_then(|since| since.saturating_add(STARTING).ok()).unwrap_or(now), NO_AGENT),
        (None, None) => (now, NO_AGENT),
    };
    let Reason { name, status: unknown, .. } = NodeReason::AgentUnavailable.into();
    // An agent that has written since is running after all, as it can be without its kubelet.
    let written_since = status.conditions.iter().any(|condition| condition.last_transition_time.0 > since);
    if since > now {
        plan.wake_at(since);
    } else if !written_since && status.conditions.iter().any(|condition| condition.reason != name) {
        let last_transition_time = meshpath_crds::value::stored_time(now);
        let ours = Condition {
            kind: String::new(),
            status: unknown,
            reason: name.into(),
            message: message.into(),
            last_transition_time,
        };
        let conditions = status
            .conditions
            .iter()
            .map(|old| Condition { kind: old.kind.clone(), ..ours.clone() }.following(&status.conditions));
        plan.writes.push(Write::NodeConditions { name: view.name.to_owned(), conditions: conditions.collect() });
    }
}
