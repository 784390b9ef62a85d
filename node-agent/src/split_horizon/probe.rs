//! Asks one server for the revision, and for each sample name.

use std::{io, net::IpAddr};

use hickory_proto::rr::{Name, RData, Record, RecordType};
use meshpath_crds::{
    split_horizon::{Check, REVISION_NAME},
    value::few,
};

use super::query;

#[derive(Debug, Clone, PartialEq)]
pub enum Outcome<'a> {
    Right,
    NotLoaded,
    /// The check, and what came in its place.
    Wrong(&'a Check, String),
    Silent(io::ErrorKind),
}

pub fn probe<'a>(server: IpAddr, revision: Option<&str>, checks: &'a [Check]) -> Outcome<'a> {
    let ask = || {
        if let Some(revision) = revision
            && !query::ask(server, REVISION_NAME, RecordType::TXT)?.iter().any(|r| r.data.to_string() == revision)
        {
            return Ok(Outcome::NotLoaded);
        }
        for check in checks {
            let answers =
                [query::ask(server, &check.name, RecordType::A)?, query::ask(server, &check.name, RecordType::AAAA)?]
                    .concat();
            if !is_right(check, &answers) {
                // Without the time to live, which counts down, and in one order, since CoreDNS shuffles.
                let mut shown: Vec<_> =
                    answers.iter().map(|record| format!("{} {}", record.name, record.data)).collect();
                shown.sort();
                return Ok(Outcome::Wrong(check, few(shown)));
            }
        }
        Ok(Outcome::Right)
    };
    ask().unwrap_or_else(|error: io::Error| Outcome::Silent(error.kind()))
}

/// Follows the answer from the name that was asked, as glibc does, and compares the addresses that it ends in.
fn is_right(check: &Check, answers: &[Record]) -> bool {
    let named = |name: &Name, text: &str| name.to_ascii().eq_ignore_ascii_case(&format!("{text}."));
    let aliased = answers.iter().any(|record| {
        named(&record.name, &check.name) && matches!(&record.data, RData::CNAME(alias) if named(alias, &check.target))
    });
    let owner = if aliased { &check.target } else { &*check.name };
    let mut found: Vec<_> = answers.iter().filter(|r| named(&r.name, owner)).filter_map(|r| r.data.ip_addr()).collect();
    let mut wanted = check.addresses.clone();
    found.sort_unstable();
    wanted.sort_unstable();
    found == wanted
}
