//! Decides when the status needs writing.

use k8s_openapi::jiff::Timestamp;
use meshpath_crds::{
    Condition, ConditionType, NodeSpec, NodeStatus, Section, condition::NodeReason, node::DeliveryState, value::few,
};

use crate::engine::Reports;

/// The MeshPathNode as the API server has it.
#[derive(Debug, Default)]
pub struct Seen {
    pub generation: i64,
    /// The serial under which the workers were given its spec.
    pub serial: Option<u64>,
    /// What in it this version cannot read.
    pub unreadable: Option<String>,
    pub status: NodeStatus,
}

/// The messages that were last written, without their figures.
#[derive(Debug, Default, PartialEq)]
pub struct Written(Vec<String>);

impl Written {
    pub fn of(reports: &Reports) -> Self {
        Self(reports.findings().map(|(_, finding)| finding.message.clone()).collect())
    }
}

#[derive(Debug, PartialEq)]
pub enum Urgency {
    /// The operator is waiting for it.
    Delivery,
    Health,
}

pub fn unknown_sections(spec: &NodeSpec) -> Option<String> {
    let unknown: Vec<_> = spec.sections.keys().filter(|name| name.parse::<Section>().is_err()).collect();
    (!unknown.is_empty()).then(|| format!("unknown section {}", few(unknown)))
}

/// The status to write, if it says anything new.
pub fn next(
    seen: &Seen,
    reports: &Reports,
    written: &Written,
    pod: Option<&str>,
    now: Timestamp,
) -> Option<(NodeStatus, Urgency)> {
    // Waiting for every worker makes one write of one spec.
    if !reports.answer(seen.serial.unwrap_or_default()) {
        return None;
    }
    let mut conditions = reports.conditions(now);
    if let Some(error) = &seen.unreadable {
        let message = format!("The agent cannot read all of its spec, and keeps what it had: {error}. Upgrade it.");
        conditions[0] = Condition::new(ConditionType::Ready, NodeReason::InvalidSpec, &message, now);
    }
    let old = &seen.status;
    let new = NodeStatus {
        observed_generation: seen.generation,
        agent_pod: pod.map(str::to_owned),
        paused: reports.is_paused(),
        public_key: reports.published(|published| published.public_key.clone()),
        throughput: reports.published(|published| published.throughput.clone()),
        sections: reports.deliveries().cloned().collect(),
        conditions: conditions.into_iter().map(|condition| condition.following(&old.conditions)).collect(),
    };
    let delivery = |status: &NodeStatus| {
        let sections = status
            .sections
            .iter()
            .map(|s| (s.name.clone(), s.policy.clone(), s.hash.clone(), s.state == DeliveryState::Soaking));
        (
            status.observed_generation,
            status.paused,
            status.agent_pod.clone(),
            status.public_key.clone(),
            status.throughput.clone(),
            sections.collect::<Vec<_>>(),
        )
    };
    let verdicts = |status: &NodeStatus| {
        let conditions = status.conditions.iter().map(|c| (c.kind.clone(), c.status, c.reason.clone()));
        (conditions.collect::<Vec<_>>(), status.sections.iter().map(|s| s.state).collect::<Vec<_>>())
    };
    if delivery(&new) != delivery(old) {
        Some((new, Urgency::Delivery))
    } else if verdicts(&new) != verdicts(old) || (new != *old && Written::of(reports) != *written) {
        Some((new, Urgency::Health))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use meshpath_crds::guard::GuardReason;

    use super::*;
    use crate::engine::{Finding, Published, Report};

    fn reports(reason: GuardReason, message: &str, figures: &str) -> Reports {
        let finding = Some(Finding { figures: figures.into(), ..Finding::new(reason, message) });
        Reports(vec![Some(Report {
            serial: 1,
            condition: ConditionType::GuardEnforced,
            finding,
            delivery: None,
            published: Published::default(),
        })])
    }

    #[test]
    fn figures_alone_cause_no_write_and_only_delivery_is_urgent() {
        let first = reports(GuardReason::Enforced, "port 1", "5 drops");
        let mut seen = Seen { generation: 1, serial: Some(1), ..Seen::default() };
        let (status, urgency) = next(&seen, &first, &Written::default(), None, Timestamp::UNIX_EPOCH).unwrap();
        assert_eq!(urgency, Urgency::Delivery);
        seen.status = status;

        let after = |seen: &Seen, now| next(seen, &now, &Written::of(&first), None, Timestamp::MAX).map(|(_, u)| u);
        assert_eq!(after(&seen, reports(GuardReason::Enforced, "port 1", "9 drops")), None);
        assert_eq!(after(&seen, reports(GuardReason::Enforced, "port 2", "")), Some(Urgency::Health));
        assert_eq!(after(&seen, reports(GuardReason::NoPorts, "port 1", "")), Some(Urgency::Health));
        let newer = Seen { generation: 2, serial: Some(2), ..seen };
        assert_eq!(after(&newer, first.clone()), None, "the workers have not seen that spec");
    }
}
