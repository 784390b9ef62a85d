//! `splitHorizon`: proves, from this node, that cluster DNS serves what the operator wrote. It changes nothing.

mod judge;
mod probe;
mod query;

use std::{net::IpAddr, thread, time::Duration};

use hickory_proto::rr::RecordType;
use meshpath_crds::{
    Mode, NodeSpec, Section,
    split_horizon::{Check, ClusterDns, DnsReason, Proof},
};
use meshpath_telemetry::catalog;

use self::{
    judge::{Answer, Role},
    probe::{Outcome, probe},
};
use crate::{
    engine::{Change, Enforcer, Finding},
    error::Error,
    host::Host,
    kernel::network::Network,
    vpn::tailscale::is_tailnet,
};

#[derive(Default)]
pub struct SplitHorizon;

impl Enforcer for SplitHorizon {
    const SECTION: Section = Section::SplitHorizon;
    const WAKES_ON: &'static [Change] = &[];
    const PERIOD: Duration = Duration::from_secs(30);
    type Settings = Proof;

    fn pass(&mut self, proof: &Proof, mode: Mode, spec: &NodeSpec, host: &Host) -> Result<Finding, Error> {
        let Some(dns) = spec.cluster.dns.as_ref().filter(|dns| !dns.service.is_empty()) else {
            let message = "The cluster has no DNS Service to ask. Give the operator its name with --dns-service.";
            return Ok(Finding::new(DnsReason::Unreachable, message));
        };
        let network = host.network()?;
        // Side by side, so that silent replicas cost one timeout and not one each.
        let (answers, hairpin) = thread::scope(|scope| {
            let ask = |(role, server)| {
                // A cache may be right about every name and know nothing of the revision.
                let revision = (mode == Mode::Enforce && role == Role::Replica).then_some(proof.revision.as_str());
                scope.spawn(move || Answer { role, server, outcome: probe(server, revision, &proof.checks) })
            };
            let asked: Vec<_> = servers(dns, &network).map(ask).collect();
            let hairpin = host_hairpin(&proof.checks);
            (asked.into_iter().filter_map(|thread| thread.join().ok()).collect::<Vec<_>>(), hairpin)
        });

        let mut finding = judge::judge(&answers, proof, dns, mode);
        finding.message += &hairpin.unwrap_or_default();
        let verdicts =
            answers.iter().filter(|answer| answer.role == Role::Replica).map(|answer| match answer.outcome {
                Outcome::Right => "right",
                Outcome::NotLoaded | Outcome::Wrong(..) => "wrong",
                Outcome::Silent(_) => "unreachable",
            });
        let count =
            |wanted| catalog::DNS_REPLICAS.count(&[wanted], verdicts.clone().filter(|v| *v == wanted).count() as u64);
        finding.samples = ["right", "wrong", "unreachable"].map(count).into();
        Ok(finding)
    }

    fn revert(&mut self, _: &Host) -> Result<(), Error> {
        Ok(())
    }
}

/// Each replica, and then what pods on this node really ask. NodeLocal DNSCache may hold the Service's own address.
fn servers(dns: &ClusterDns, network: &Network) -> impl Iterator<Item = (Role, IpAddr)> {
    let cache = network.addresses.iter().filter(|address| network.name(address.link) == "nodelocaldns");
    let cache: Vec<_> = cache.map(|address| address.net.addr()).collect();
    let service = dns.service.first().copied().filter(|address| !cache.contains(address));
    let replicas = dns.replicas.iter().map(|&address| (Role::Replica, address));
    replicas.chain(service.map(|a| (Role::Service, a))).chain(cache.into_iter().map(|a| (Role::NodeLocal, a)))
}

/// The node's own resolver never asks CoreDNS, so no rule can help it.
fn host_hairpin(checks: &[Check]) -> Option<String> {
    let resolvers = std::fs::read_to_string("/etc/resolv.conf").ok()?;
    let resolver = resolvers.lines().find_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok())?;
    let answers =
        checks.iter().map_while(|check| Some((check, query::ask(resolver, &check.name, RecordType::A).ok()?)));
    answers.into_iter().find_map(|(check, records)| {
        let address = records.iter().filter_map(|record| record.data.ip_addr()).filter(|&a| is_tailnet(a)).min()?;
        Some(format!(
            " The node itself still resolves {} to {address} on the tailnet, so image pulls and host-network pods hairpin.",
            check.name
        ))
    })
}
