//! What workers report.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use meshpath_crds::{
    Condition, ConditionType, Reason, Status, condition::NodeReason, node::Delivery, throughput::Measured,
    wireguard::PublicKey,
};
use meshpath_telemetry::metrics::Sample;

const PAUSED: &str = "Nothing is enforced here until the annotation meshpath.io/paused and the file `paused` in the state \
                      folder are gone.";

/// A judgement: the evidence, and for a failure the next step.
#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    pub reason: Reason,
    pub message: String,
    /// Measurements that follow the message. They move all the time, so a change in them alone is not news.
    pub figures: String,
    pub samples: Vec<Sample>,
}

impl Finding {
    pub fn new(reason: impl Into<Reason>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into(), figures: String::new(), samples: Vec::new() }
    }

    /// Several findings for one condition. The worst gives the reason, and leads the message.
    pub fn joined(first: Self, more: impl IntoIterator<Item = Self>) -> Self {
        more.into_iter().fold(first, |so_far, next| {
            let (lead, rest) = if next.reason.status < so_far.reason.status { (next, so_far) } else { (so_far, next) };
            let join = |lead: String, rest: String| format!("{lead} {rest}").trim().to_owned();
            let samples = [lead.samples, rest.samples].concat();
            Self {
                reason: lead.reason,
                message: join(lead.message, rest.message),
                figures: join(lead.figures, rest.figures),
                samples,
            }
        })
    }

    pub fn text(&self) -> String {
        format!("{} {}", self.message, self.figures).trim_end().to_owned()
    }
}

/// What a worker adds to the node's status, for the operator to act on.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Published {
    pub public_key: Option<PublicKey>,
    pub throughput: Option<Measured>,
    pub paused: bool,
}

/// The result of one pass of one worker.
#[derive(Debug, Clone, PartialEq)]
pub struct Report {
    /// The serial of the orders that it answers.
    pub serial: u64,
    pub condition: ConditionType,
    /// Nothing, where the condition does not apply.
    pub finding: Option<Finding>,
    pub delivery: Option<Delivery>,
    pub published: Published,
}

impl Report {
    fn gist(&self) -> Option<(Reason, &str)> {
        self.finding.as_ref().map(|finding| (finding.reason, finding.message.as_str()))
    }
}

/// The latest report of each worker, where it has made one.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reports(pub Vec<Option<Report>>);

impl Reports {
    /// Stores a worker's report, and returns whether it is news.
    pub(super) fn replace(&mut self, worker: usize, report: Report) -> bool {
        let old = self.0[worker].as_ref();
        let judged_anew = old.and_then(Report::gist) != report.gist();
        if let Some(finding) = report.finding.as_ref().filter(|_| judged_anew) {
            let Reason { name: reason, status, .. } = finding.reason;
            if status == Status::True {
                tracing::info!(condition = %report.condition, %status, reason, "{}", finding.text());
            } else {
                tracing::warn!(condition = %report.condition, %status, reason, "{}", finding.text());
            }
        }
        let news = judged_anew
            || old.is_none_or(|old| {
                (old.serial, &old.delivery, &old.published) != (report.serial, &report.delivery, &report.published)
            });
        self.0[worker] = Some(report);
        news
    }

    /// Whether every worker has answered these orders.
    pub fn answer(&self, serial: u64) -> bool {
        self.0.iter().all(|report| report.as_ref().is_some_and(|report| report.serial == serial))
    }

    pub fn findings(&self) -> impl Iterator<Item = (ConditionType, &Finding)> {
        self.0.iter().flatten().filter_map(|report| Some((report.condition, report.finding.as_ref()?)))
    }

    pub fn deliveries(&self) -> impl Iterator<Item = &Delivery> {
        self.0.iter().flatten().filter_map(|report| report.delivery.as_ref())
    }

    pub fn published<T>(&self, part: impl Fn(&Published) -> Option<T>) -> Option<T> {
        self.0.iter().flatten().find_map(|report| part(&report.published))
    }

    pub fn is_paused(&self) -> bool {
        self.0.iter().flatten().any(|report| report.published.paused)
    }

    /// The summary `Ready`, and then each condition that applies.
    pub fn conditions(&self, now: Timestamp) -> Vec<Condition> {
        let mut by_kind = BTreeMap::new();
        for (kind, finding) in self.findings() {
            let earlier = by_kind.remove(&kind);
            by_kind.insert(kind, Finding::joined(finding.clone(), earlier));
        }
        let condition = |(kind, finding): (_, Finding)| Condition::new(kind, finding.reason, &finding.text(), now);
        let mut conditions: Vec<_> = by_kind.into_iter().map(condition).collect();
        let ready = if self.is_paused() {
            Condition::new(ConditionType::Ready, NodeReason::Paused, PAUSED, now)
        } else {
            Condition::summary(&conditions, now)
        };
        conditions.insert(0, ready);
        conditions
    }
}
