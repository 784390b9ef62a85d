//! A Kubernetes label selector, with the checks that the built-in type leaves to its own admission.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::value::{Invalid, List, text};

const MAX_LABELS: usize = 32;
const KEY: &str = "^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";

text!(LabelKey, 317, KEY, "a label key");
text!(LabelValue, 63, "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$", "a label value");

pub const HOSTNAME: &str = "kubernetes.io/hostname";

pub type Labels = BTreeMap<String, String>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Selector {
    /// Labels that a node must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, LabelValue>", extend(
        "maxProperties" = MAX_LABELS,
        "x-kubernetes-validations" = [{"rule": format!("self.all(key, key.matches('{KEY}'))"),
                                       "message": "every key must be a label key"}],
    ))]
    pub match_labels: BTreeMap<LabelKey, LabelValue>,
    /// Requirements that must all hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_LABELS), extend("x-kubernetes-list-type" = "atomic"))]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.values) == (self.operator in ['In', 'NotIn'])", "message": VALUES, "fieldPath": ".values",
}]))]
pub struct Requirement {
    /// The label to test.
    pub key: LabelKey,
    /// The test.
    pub operator: Operator,
    /// The values for In and NotIn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<List<LabelValue, 256>>,
}

const VALUES: &str = "In and NotIn need values, and Exists and DoesNotExist take none";

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    /// Whether it selects every node.
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(&**key).is_some_and(|found| **found == **value))
            && self.match_expressions.iter().all(|requirement| requirement.holds(labels))
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        if self.match_labels.len().max(self.match_expressions.len()) > MAX_LABELS {
            return Err(Invalid(format!("spec.nodeSelector: more than {MAX_LABELS} labels or expressions")));
        }
        let wrong = |r: &Requirement| r.values.is_some() != matches!(r.operator, Operator::In | Operator::NotIn);
        match self.match_expressions.iter().position(wrong) {
            Some(i) => Err(Invalid(format!("spec.nodeSelector.matchExpressions[{i}].values: {VALUES}"))),
            None => Ok(()),
        }
    }
}

impl Requirement {
    fn holds(&self, labels: &Labels) -> bool {
        let found = labels.get(&*self.key);
        let listed = || self.values.iter().flat_map(|v| v.iter()).any(|value| found.is_some_and(|f| **f == **value));
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => found.is_some(),
            Operator::DoesNotExist => found.is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_operator_follows_kubernetes() {
        let labels = Labels::from([("tier".into(), "edge".into())]);
        for (key, operator, values, expected) in [
            ("tier", "In", json!(["edge"]), true),
            ("tier", "In", json!(["core"]), false),
            ("tier", "NotIn", json!(["edge"]), false),
            ("zone", "NotIn", json!(["a"]), true),
            ("tier", "Exists", json!(null), true),
            ("zone", "Exists", json!(null), false),
            ("zone", "DoesNotExist", json!(null), true),
        ] {
            let json = json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
            assert_eq!(
                serde_json::from_value::<Selector>(json).unwrap().matches(&labels),
                expected,
                "{key} {operator}"
            );
        }
    }
}
