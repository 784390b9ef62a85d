//! Turns a policy's verdicts into the conditions that GitOps tools read, a write, and Events.

use k8s_openapi::jiff::Timestamp;
use meshpath_crds::{Condition, ConditionType, PolicyStatus, Reason, Status, policy::DeliveryReason};
use meshpath_telemetry::events::Notice;

use super::Write;
use crate::world::Policy;

/// `Ready` and, as kstatus expects, one of `Reconciling` and `Stalled` while it is not True.
pub fn delivery_conditions(reason: Reason, message: &str, now: Timestamp) -> Vec<Condition> {
    let passing = [DeliveryReason::WaitingForNodes, DeliveryReason::WriteFailed, DeliveryReason::Reverting];
    let why =
        if passing.map(Reason::from).contains(&reason) { ConditionType::Reconciling } else { ConditionType::Stalled };
    let ready = Condition::new(ConditionType::Ready, reason, message, now);
    let why = Condition { status: Status::True, ..Condition::new(why, reason, message, now) };
    if reason.status == Status::True { vec![ready] } else { vec![ready, why] }
}

/// The write that a new status needs, with an Event for each verdict that changed.
pub fn write(name: &str, policy: &Policy, mut status: PolicyStatus) -> Option<Write> {
    let old = &policy.status;
    status.conditions = status.conditions.into_iter().map(|condition| condition.following(&old.conditions)).collect();
    if status == *old {
        return None;
    }
    let new_generation = status.observed_generation != old.observed_generation;
    let is_new = |c: &&Condition| !old.conditions.iter().any(|o| o.kind == c.kind && o.reason == c.reason);
    let changed: Vec<_> = status.conditions.iter().filter(is_new).collect();
    let notice = |c: &&Condition| {
        let warning = c.is(ConditionType::Stalled) || (c.is(ConditionType::Compliant) && c.status == Status::False);
        let settled = c.status == Status::True && !c.is(ConditionType::Reconciling);
        (warning || settled).then(|| Notice { warning, reason: c.reason.clone(), note: c.message.clone() })
    };
    let mut notices: Vec<_> = changed.iter().filter_map(notice).collect();
    for lost in
        status.overridden.iter().filter(|l| !old.overridden.iter().any(|o| (o.section, &o.by) == (l.section, &l.by)))
    {
        let note = format!("Lost {} to policy {} on {} of the selected nodes.", lost.section, lost.by, lost.nodes);
        notices.push(Notice { warning: true, reason: "Overridden".into(), note });
    }
    let urgent = new_generation || !changed.is_empty();
    Some(Write::PolicyStatus { name: name.to_owned(), status, urgent, notices })
}
