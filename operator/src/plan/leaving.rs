//! A deleted policy waits, up to a deadline, for its nodes to revert.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use meshpath_crds::{ConditionType, PolicyStatus, condition::clip, policy::DeliveryReason, value::few};
use meshpath_telemetry::events::Notice;

use super::{Write, nodes::View, status};
use crate::world::{FINALIZER, Policy};

/// The nodes that may still hold something of this policy.
pub fn holdouts<'a>(name: &str, policy: &Policy, views: &[View<'a>]) -> Vec<&'a str> {
    let holds = |view: &&View| {
        // An agent that has not answered the latest spec may have applied the one before without saying so.
        let answered =
            view.object.zip(view.status()).is_some_and(|(o, status)| status.observed_generation == o.generation);
        let selected = policy.spec.as_ref().is_ok_and(|spec| spec.node_selector.matches(&view.node.labels));
        view.has_leftover_of(name) || (selected && !answered)
    };
    views.iter().filter(holds).map(|view| view.name).collect()
}

/// The patience is for one node. A rollout that keeps moving may take longer.
pub fn deadline(name: &str, deleted_at: Timestamp, views: &[View], patience: Duration) -> Timestamp {
    let waves = views.iter().flat_map(|view| &view.wanted.waves).filter(|wave| wave.policy == name);
    waves.map(|wave| wave.since.0).fold(deleted_at, Timestamp::max).saturating_add(patience).unwrap_or(Timestamp::MAX)
}

pub fn next(name: &str, policy: &Policy, waiting: &[&str], overdue: bool, now: Timestamp) -> Option<Write> {
    if !waiting.is_empty() && !overdue {
        let message = format!("Waiting for {} to revert.", few(waiting));
        let mut conditions = status::delivery_conditions(DeliveryReason::Reverting.into(), &message, now);
        conditions.extend(policy.status.conditions.iter().filter(|c| c.is(ConditionType::Compliant)).cloned());
        let status = PolicyStatus { observed_generation: policy.generation, conditions, ..policy.status.clone() };
        return status::write(name, policy, status);
    }
    let notice = if waiting.is_empty() {
        Notice { warning: false, reason: "Reverted".into(), note: "Every node has reverted.".into() }
    } else {
        let note = format!(
            "Released at the deadline. An agent reverts when it returns; where none will, run `meshpath-agent revert`. \
             Not reverted ({}): {}",
            waiting.len(),
            waiting.join(", ")
        );
        Notice { warning: true, reason: "RevertTimedOut".into(), note: clip(&note) }
    };
    let finalizers = policy.finalizers.iter().filter(|finalizer| *finalizer != FINALIZER).cloned().collect();
    Some(Write::Finalizers { name: name.to_owned(), finalizers, notices: vec![notice] })
}
