//! `meshpath-agent check`: a diagnosis that changes nothing.

use k8s_openapi::jiff::Timestamp;
use meshpath_crds::{Assignment, Mode, NodeSpec, Section, Status, value::Interface};
use serde_json::{Value, json};

use crate::{
    buffers, cni,
    engine::{self, Authority, Reports},
    error::Error,
    host::{Host, Locations},
    policy_file::{self, Source},
    standalone,
    state::State,
    terminal::{print, table},
};

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

/// Returns whether every condition is True.
pub fn run(locations: Locations, source: Option<&Source>, output: Output) -> Result<bool, Error> {
    let host = Host::look(locations);
    let spec = source.map_or_else(|| usual(&host), standalone::read)?;
    let reports = engine::once(spec.clone(), Authority::ReadOnly, host.brake.or_annotation(&spec), &host);
    let fix = source.is_none().then(|| fix(&spec, &reports)).flatten();
    print(&match (output, &fix) {
        (Output::Json, _) => {
            format!("{:#}\n", json!({"conditions": reports.conditions(Timestamp::now()), "policy": fix}))
        }
        (Output::Text, None) => table(&reports),
        (Output::Text, Some(policy)) => format!(
            "{}\nThis policy fixes what MeshPath can fix here. Give it to `kubectl apply`, or to `meshpath-agent apply \
             --policy FILE`:\n\n---\n{}",
            table(&reports),
            policy_file::to_yaml(policy)
        ),
    })?;
    Ok(reports.findings().all(|(_, finding)| finding.reason.status == Status::True))
}

/// What an agent here enforces, and for every other section what suits most hosts.
fn usual(host: &Host) -> Result<NodeSpec, Error> {
    let mut spec = host.store.read(State::confirmed);
    spec.set(Section::Throughput, None);
    let network = host.network()?;
    let has_pods = cni::discover(&network, &spec.cluster) != cni::PodRanges::default();
    let size = format!("{}Mi", buffers::ASKED_FOR.0 >> 20);
    for (section, settings) in [
        (Section::Guard, has_pods.then(|| json!({}))),
        (Section::Buffers, Some(json!({"rmemMax": size, "wmemMax": size}))),
        // Without an MTU, only a harmful one is a finding.
        (Section::Tunnel, network.link(&Interface::tailscale()).map(|_| json!({}))),
    ] {
        let usual = settings.map(|settings| Assignment::new("check", Mode::Audit, settings));
        spec.set(section, spec.get(section).cloned().or(usual));
    }
    Ok(spec)
}

/// A policy replaces the one before, so it also keeps what is enforced here already, apart from what other nodes share.
fn fix(spec: &NodeSpec, reports: &Reports) -> Option<Value> {
    let fails = |section: Section| {
        reports.findings().any(|(kind, found)| section.own_condition() == kind && found.reason.status == Status::False)
    };
    let given = spec.sections.iter().filter_map(|(name, given)| Some((name.parse::<Section>().ok()?, given)));
    let given: Vec<_> = given
        .filter(|(s, given)| {
            !s.needs_cluster() && *s != Section::Wireguard && (fails(*s) || given.mode == Mode::Enforce)
        })
        .collect();
    given.iter().any(|(section, _)| fails(*section)).then(|| {
        let sections = given.iter().map(|(section, given)| (section.to_string(), (*given.settings).clone()));
        let mut spec = Value::Object(sections.collect());
        if fails(Section::Tunnel) {
            spec["tunnel"]["mtu"] = json!("Auto");
        }
        json!({"apiVersion": policy_file::API_VERSION, "kind": "MeshPathPolicy", "metadata": {"name": "default"}, "spec": spec})
    })
}
