//! Values that cannot be wrong once parsed.

mod units;

use std::{borrow::Cow, fmt, ops::Deref};

use ipnet::IpNet;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use self::units::Span;
pub(crate) use self::units::{quantity, quantity_schema};

/// Why a value was refused. The text starts with the field's path where that is known.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// Decodes the JSON found at `field`, naming the exact field in any error.
pub fn decode<T: DeserializeOwned>(field: &str, json: &serde_json::Value) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(json).map_err(|error| {
        match format!("{field}.{}", error.path()).trim_matches('.') {
            "" => Invalid(error.inner().to_string()),
            path => Invalid(format!("{path}: {}", error.inner())),
        }
    })
}

/// Gives a type a hand-written schema.
macro_rules! schema {
    ($name:ty, {$($schema:tt)+}) => {
        $crate::value::schema!($name, schemars::json_schema!({$($schema)+}));
    };
    ($name:ty, $schema:expr) => {
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }
            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                $schema
            }
        }
    };
}
pub(crate) use schema;

/// Declares a string type whose one pattern serves both the parser and the schema.
macro_rules! text {
    ($(#[$doc:meta])* $name:ident, $max:literal, $pattern:expr, $expected:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = $crate::value::Invalid;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                static PATTERN: std::sync::LazyLock<Option<regex::Regex>> =
                    std::sync::LazyLock::new(|| regex::Regex::new($pattern).ok());
                if text.len() > $max {
                    Err($crate::value::Invalid(format!("longer than {} characters", $max)))
                } else if PATTERN.as_ref().is_some_and(|pattern| pattern.is_match(&text)) {
                    Ok(Self(text))
                } else {
                    Err($crate::value::Invalid(format!("{text:?} is not {}", $expected)))
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::value::Invalid;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.to_owned().try_into()
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }

        $crate::value::schema!($name, {"type": "string", "maxLength": $max, "pattern": $pattern});
    };
}
pub(crate) use text;

text!(
    /// The name of a namespace or a Service.
    DnsLabel, 63, "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", "a name of lower-case letters, digits and hyphens"
);
text!(
    /// The name of a node or a policy, or a DNS domain.
    ObjectName, 253, r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$",
    "a name of lower-case letters, digits, hyphens and dots"
);

text!(
    /// The name of a network interface.
    Interface, 15, "^[A-Za-z0-9][-A-Za-z0-9_.]*$", "an interface name of letters, digits, hyphens, underscores and dots"
);

impl Interface {
    pub fn tailscale() -> Self {
        Self("tailscale0".into())
    }
}

/// One to `MAX` items. An empty list is refused, since leaving the field out has a meaning of its own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<T>", bound(deserialize = "T: Deserialize<'de> + PartialEq"))]
pub struct List<T, const MAX: usize, const UNIQUE: bool = false>(Vec<T>);

/// A [`List`] of scalars without repeats, which server-side apply merges item by item.
pub type Set<T, const MAX: usize> = List<T, MAX, true>;

impl<T: PartialEq, const MAX: usize, const UNIQUE: bool> TryFrom<Vec<T>> for List<T, MAX, UNIQUE> {
    type Error = Invalid;

    fn try_from(items: Vec<T>) -> Result<Self, Invalid> {
        if !(1..=MAX).contains(&items.len()) {
            return Err(Invalid(format!("must have 1 to {MAX} items, not {}", items.len())));
        }
        match (0..items.len()).find(|&i| UNIQUE && items[..i].contains(&items[i])) {
            Some(i) => Err(Invalid(format!("item {i} is a duplicate"))),
            None => Ok(Self(items)),
        }
    }
}

impl<T, const MAX: usize, const UNIQUE: bool> Deref for List<T, MAX, UNIQUE> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: JsonSchema, const MAX: usize, const UNIQUE: bool> JsonSchema for List<T, MAX, UNIQUE> {
    fn schema_name() -> Cow<'static, str> {
        format!("List_{}_{MAX}_{UNIQUE}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "array", "items": generator.subschema_for::<T>(), "minItems": 1, "maxItems": MAX,
            "x-kubernetes-list-type": if UNIQUE { "set" } else { "atomic" },
        })
    }
}

/// An address range that is plausibly a private network: no host bits, and far from a default route.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Cidr(IpNet);

impl Cidr {
    pub fn net(&self) -> IpNet {
        self.0
    }
}

impl TryFrom<String> for Cidr {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let net = parse_prefix(&text)?;
        if net.prefix_len() < 8 {
            Err(Invalid(format!("{net} is too wide: the prefix must be /8 or longer")))
        } else if net != net.trunc() {
            Err(Invalid(format!("{net} has host bits set: write {}", net.trunc())))
        } else {
            Ok(Self(net))
        }
    }
}

/// As strict as the API server, which refuses the leading zeros and IPv4-mapped forms that `ipnet` accepts.
pub(crate) fn parse_prefix(text: &str) -> Result<IpNet, Invalid> {
    let parsed = text.split_once('/').and_then(|(address, length)| {
        let net = IpNet::new(address.parse().ok()?, length.parse().ok()?).ok()?;
        (net.addr().to_canonical() == net.addr() && net.prefix_len().to_string() == length).then_some(net)
    });
    parsed.ok_or_else(|| Invalid(format!("{text:?} is not a CIDR such as 10.42.0.0/16")))
}

schema!(Cidr, {
    "type": "string", "maxLength": 43,
    "x-kubernetes-validations": [
        {"rule": "isCIDR(self)", "message": "must be a CIDR such as 10.42.0.0/16"},
        {"rule": "!isCIDR(self) || cidr(self).prefixLength() >= 8", "message": "the prefix must be /8 or longer"},
        {"rule": "!isCIDR(self) || cidr(self) == cidr(self).masked()", "message": "must have no host bits set"},
    ],
});

/// A whole number from `MIN` to `MAX`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "i64")]
pub struct Within<const MIN: u16, const MAX: u16>(u16);

/// A UDP or TCP port.
pub type Port = Within<1, 65535>;

impl<const MIN: u16, const MAX: u16> Within<MIN, MAX> {
    pub(crate) const fn of(number: u16) -> Self {
        Self(number)
    }

    pub fn get(&self) -> u16 {
        self.0
    }
}

impl<const MIN: u16, const MAX: u16> TryFrom<i64> for Within<MIN, MAX> {
    type Error = Invalid;

    fn try_from(number: i64) -> Result<Self, Invalid> {
        let within = u16::try_from(number).ok().filter(|number| (MIN..=MAX).contains(number));
        within.map(Self).ok_or_else(|| Invalid(format!("{number} is not a number from {MIN} to {MAX}")))
    }
}

impl<const MIN: u16, const MAX: u16> JsonSchema for Within<MIN, MAX> {
    fn schema_name() -> Cow<'static, str> {
        format!("Within_{MIN}_{MAX}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "integer", "minimum": MIN, "maximum": MAX})
    }
}

/// Whether two ranges share an address.
pub fn overlap(a: &IpNet, b: &IpNet) -> bool {
    a.contains(b) || b.contains(a)
}

pub(crate) fn address(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "maxLength": 45})
}

/// The schema of a list of addresses or ranges that the operator writes.
pub(crate) fn addresses<const MAX: usize>(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array", "maxItems": MAX, "items": {"type": "string", "maxLength": 49},
        "x-kubernetes-list-type": "atomic",
    })
}

/// A time as the API keeps it, in whole seconds, so that a value equals its stored copy.
pub fn stored_time(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

/// Joins the first few items for a message, and counts the rest.
pub fn few<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(5).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}

pub fn few_if_any<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> Option<String> {
    Some(few(items)).filter(|shown| !shown.is_empty())
}

/// A short, stable name for a value. Equal values give equal hashes in every release.
pub fn hash(json: &serde_json::Value) -> String {
    use sha2::{Digest, Sha256};
    let mut sorted = json.clone();
    sorted.sort_all_objects();
    format!("{:.12x}", Sha256::digest(sorted.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_is_twelve_digits_and_never_changes() {
        assert_eq!(hash(&serde_json::json!({})), "44136fa355b3");
    }

    #[test]
    fn a_long_list_is_cut_and_counted() {
        assert_eq!(few(1..=2), "1, 2");
        assert_eq!(few(1..=9), "1, 2, 3, 4, 5 and 4 more");
    }
}
