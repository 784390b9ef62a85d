//! `splitHorizon`: proves, from this node, that cluster DNS serves what the operator wrote. It changes nothing.

mod query;

use std::{net::IpAddr, time::Duration};

use hickory_proto::rr::{RData, Record, RecordType};
use meshpath_crds::{
    Mode, NodeSpec, Section,
    split_horizon::{Check, DnsReason, Proof, REVISION_NAME},
    value::few,
};

use crate::{
    engine::{Change, Enforcer, Finding},
    error::Error,
    host::Host,
};

#[derive(Default)]
pub struct SplitHorizon;

impl Enforcer for SplitHorizon {
    const SECTION: Section = Section::SplitHorizon;
    const WAKES_ON: &'static [Change] = &[];
    const PERIOD: Duration = Duration::from_secs(30);
    type Settings = Proof;

    fn pass(&mut self, proof: &Proof, mode: Mode, spec: &NodeSpec, _: &Host) -> Result<Finding, Error> {
        let Some(&server) = spec.cluster.dns.iter().flat_map(|dns| &dns.service).next() else {
            let message = "The cluster has no DNS Service to ask. Give the operator its name with --dns-service.";
            return Ok(Finding::new(DnsReason::Unreachable, message));
        };
        Ok(prove(server, proof, mode).unwrap_or_else(|error| {
            let message =
                format!("Cluster DNS at {server} did not answer this node. Check CoreDNS and NetworkPolicies.");
            Finding { figures: format!("({error})"), ..Finding::new(DnsReason::Unreachable, message) }
        }))
    }

    fn revert(&mut self, _: &Host) -> Result<(), Error> {
        Ok(())
    }
}

fn prove(server: IpAddr, proof: &Proof, mode: Mode) -> std::io::Result<Finding> {
    if mode == Mode::Enforce {
        let loaded = query::ask(server, REVISION_NAME, RecordType::TXT)?;
        if !loaded.iter().any(|record| record.data.to_string() == proof.revision) {
            let message =
                format!("Cluster DNS at {server} has not loaded revision {}. Allow three minutes.", proof.revision);
            return Ok(Finding::new(DnsReason::NotLoaded, message));
        }
    }
    for check in &proof.checks {
        let answers = [RecordType::A, RecordType::AAAA].map(|kind| query::ask(server, &check.name, kind));
        let answers = answers.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
        if !is_right(check, &answers) {
            let evidence = format!("Cluster DNS at {server} answers {} with [{}]", check.name, few(&answers));
            return Ok(match mode {
                Mode::Enforce => Finding::new(DnsReason::WrongAnswer, format!("{evidence}, not {}.", check.target)),
                Mode::Audit => {
                    Finding::new(DnsReason::NotServed, format!("{evidence}. Enforce gives {}.", check.target))
                }
            });
        }
    }
    let names = few(proof.checks.iter().map(|check| format!("{} with {}", check.name, few(&check.addresses))));
    Ok(Finding::new(DnsReason::Served, format!("Cluster DNS at {server} answers {names}.")))
}

/// Follows the answer from the name that was asked, as glibc does, and compares the addresses that it ends in.
fn is_right(check: &Check, answers: &[Record]) -> bool {
    let named = |name: &hickory_proto::rr::Name, text: &str| name.to_ascii().eq_ignore_ascii_case(&format!("{text}."));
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
