//! `throughput`: takes part in the runs that the operator schedules, and judges their results.

mod connect;
mod judge;
mod measure;

use std::{
    net::IpAddr,
    sync::mpsc::{self, TryRecvError},
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use meshpath_crds::{
    Mode, NodeSpec, Section,
    throughput::{Measured, Outcome, Path, Run, Throughput as Settings},
    value::stored_time,
};

use self::measure::Session;
use crate::{
    engine::{self, Change, Enforcer, Finding, Published},
    error::Error,
    guard,
    host::Host,
    vpn::peers,
};

const KEPT_RUNS: usize = 5;
/// The run's threads yield to the rest of the agent, so that a repair of the guard never waits for them.
const NICENESS: i32 = 5;

#[derive(Default)]
pub struct Throughput {
    running: Option<mpsc::Receiver<Outcome>>,
    /// Newest first. Nothing, until they are read from the state file.
    runs: Option<Vec<Outcome>>,
    measured: Option<Measured>,
}

impl Enforcer for Throughput {
    const SECTION: Section = Section::Throughput;
    const WAKES_ON: &'static [Change] = &[Change::RunFinished, Change::Network];
    const PERIOD: Duration = Duration::from_mins(1);
    type Settings = Settings;

    fn pass(&mut self, settings: &Settings, _: Mode, spec: &NodeSpec, host: &Host) -> Result<Finding, Error> {
        let runs = self.runs.get_or_insert_with(|| host.store.read(|state| state.runs.clone()));
        if let Some(result) =
            self.running.as_ref().map(mpsc::Receiver::try_recv).filter(|r| *r != Err(TryRecvError::Empty))
        {
            self.running = None;
            runs.splice(..0, result);
            runs.truncate(KEPT_RUNS);
            host.store.update(|state| state.runs.clone_from(runs))?;
        }
        let (network, now) = (host.network()?, Timestamp::now());
        let tunnel = network.link(&settings.interface).map(|(index, _)| index);
        let tunnel_address = tunnel.and_then(|index| network.addresses_on(index).map(|net| net.addr()).min());

        // The last run stays in the spec when it is over.
        let is_open = |run: &&Run| {
            now.duration_since(run.started.0).unsigned_abs() < settings.longest_run() * 2
                && runs.iter().all(|done| done.id != run.id)
        };
        if let Some(run) = spec.cluster.run.as_ref().filter(is_open).filter(|_| self.running.is_none()) {
            let (send, receive) = mpsc::channel();
            let (run, settings, spec, host) = (run.clone(), settings.clone(), spec.clone(), host.shared());
            engine::spawn("measure", move || {
                let Some(host) = host.upgrade() else { return };
                let _ = rustix::process::setpriority_process(None, NICENESS);
                let _ = send.send(take_part(&run, tunnel_address, &settings, &spec, &host));
                host.bells.ring(Change::RunFinished);
            })?;
            self.running = Some(receive);
        }

        let (finding, unconfirmed) = judge::judge(runs, settings, now);
        self.measured = Some(Measured { tunnel_address, unconfirmed, last_run: runs.first().cloned() });
        Ok(finding)
    }

    /// Nothing was changed. Old results stay in the state file, and stop counting as they age.
    fn revert(&mut self, _: &Host) -> Result<(), Error> {
        Ok(())
    }

    fn publish(&self) -> Published {
        Published { throughput: self.measured.clone(), ..Published::default() }
    }
}

fn take_part(run: &Run, own_address: Option<IpAddr>, settings: &Settings, spec: &NodeSpec, host: &Host) -> Outcome {
    let is_client = own_address == Some(run.client.tunnel);
    let (own, peer) = if is_client { (&run.client, &run.server) } else { (&run.server, &run.client) };
    let path = || path_to(peer.tunnel, settings, spec, host).unwrap_or_default();
    let drops = || host.vpn_sockets().iter().flatten().map(|found| u64::from(found.socket.drops)).sum();
    let result = Session { id: &run.id, is_client, own, peer, settings, path: &path, drops: &drops }.run();
    let error = result.as_ref().err().map(|error| match error.kind() {
        std::io::ErrorKind::WouldBlock => "timed out".to_owned(),
        _ => error.to_string(),
    });
    Outcome {
        id: run.id.clone(),
        finished: stored_time(Timestamp::now()),
        peer: peer.node.clone(),
        error,
        transfers: result.unwrap_or_default(),
    }
}

fn path_to(peer: IpAddr, settings: &Settings, spec: &NodeSpec, host: &Host) -> Option<Path> {
    let network = host.network().ok()?;
    let (index, link) = network.link(&settings.interface)?;
    let peers = peers::on(index, link, host).ok()?;
    let Some(path) = peers.iter().find(|known| known.address == Some(peer))?.path else { return Some(Path::Relay) };
    let pods = guard::coverage(&spec.settings(Section::Guard).unwrap_or_default(), spec, host).ok()?;
    Some(if pods.is_remote_pod(path.ip()) { Path::Pod } else { Path::Direct })
}
