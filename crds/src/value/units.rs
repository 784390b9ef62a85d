//! Numbers with units: quantities and lengths of time.

use std::{borrow::Cow, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::Invalid;

/// The Kubernetes quantities that make sense here. `8m` is left out: it means 0.008, and is always a typo.
const QUANTITY: &str = r"^[0-9]{1,12}(\.[0-9]{1,3})?(k|M|G|Ki|Mi|Gi)?$";

pub(crate) fn quantity_schema(min: &str, max: &str, message: &str) -> Schema {
    let rule = format!(
        "isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('{min}')) \
         && !quantity(string(self)).isGreaterThan(quantity('{max}'))"
    );
    json_schema!({
        "x-kubernetes-int-or-string": true, "maxLength": 20, "pattern": QUANTITY,
        "x-kubernetes-validations": [{"rule": rule, "message": message}],
    })
}

/// Reads an integer or a [`QUANTITY`], rounding up as Kubernetes does.
pub(crate) fn quantity(json: &serde_json::Value) -> Option<u64> {
    let Some(text) = json.as_str() else { return json.as_u64() };
    regex::Regex::new(QUANTITY).ok()?.find(text)?;
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit: u64 = match &text[number.len()..] {
        "k" => 1_000,
        "M" => 1_000_000,
        "G" => 1_000_000_000,
        "Ki" => 1 << 10,
        "Mi" => 1 << 20,
        "Gi" => 1 << 30,
        _ => 1,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let thousandths: u64 = format!("{whole}{fraction:0<3}").parse().ok()?;
    Some(thousandths.checked_mul(unit)?.div_ceil(1000))
}

const SPAN: &str = "^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,7}s)?$";
const UNITS: [(char, u64); 3] = [('h', 3600), ('m', 60), ('s', 1)];

/// From `MIN` to `MAX` whole seconds, written as `90s` or `1h30m`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span<const MIN: u64, const MAX: u64>(pub(crate) u64);

impl<const MIN: u64, const MAX: u64> Span<MIN, MAX> {
    pub fn get(self) -> Duration {
        Duration::from_secs(self.0)
    }

    fn expected() -> String {
        format!("a time from {} to {}", String::from(Self(MIN)), String::from(Self(MAX)))
    }
}

impl<const MIN: u64, const MAX: u64> TryFrom<String> for Span<MIN, MAX> {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let parts =
            regex::Regex::new(SPAN).ok().and_then(|pattern| pattern.captures(&text)).filter(|_| !text.is_empty());
        let seconds = parts.map(|parts| {
            let parts = parts.iter().skip(1).zip(UNITS);
            parts
                .filter_map(|(part, (unit, seconds))| {
                    Some(part?.as_str().strip_suffix(unit)?.parse::<u64>().ok()? * seconds)
                })
                .sum()
        });
        seconds
            .filter(|s| (MIN..=MAX).contains(s))
            .map(Self)
            .ok_or_else(|| Invalid(format!("{text:?} is not {}", Self::expected())))
    }
}

impl<const MIN: u64, const MAX: u64> From<Span<MIN, MAX>> for String {
    fn from(Span(seconds): Span<MIN, MAX>) -> Self {
        let (unit, size) =
            UNITS.into_iter().find(|&(_, size)| seconds >= size && seconds % size == 0).unwrap_or(('s', 1));
        format!("{}{unit}", seconds / size)
    }
}

impl<const MIN: u64, const MAX: u64> JsonSchema for Span<MIN, MAX> {
    fn schema_name() -> Cow<'static, str> {
        format!("Span_{MIN}_{MAX}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string", "maxLength": 19, "pattern": SPAN,
            "x-kubernetes-validations": [{
                "rule": format!("duration(self) >= duration('{MIN}s') && duration(self) <= duration('{MAX}s')"),
                "message": format!("must be {}", Self::expected()),
            }],
        })
    }
}
