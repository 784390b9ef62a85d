//! Runs the workers: each on its own thread, so that a slow or failing one never delays another.

mod keeper;
mod lifelines;
mod observer;
mod report;
mod trial;
mod vitals;
mod wake;

use std::{
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use meshpath_crds::{NodeSpec, Status};
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::{
    keeper::{Enforcer, Keeper},
    lifelines::Baseline,
    observer::{Observer, Watch},
    report::{Finding, Published, Report, Reports},
    trial::Effect,
    wake::{Bells, Change},
};
use crate::{
    brake::Brake,
    buffers::Buffers,
    cilium::Cilium,
    error::{Context, Error},
    guard::Guard,
    host::Host,
    neighbours::Neighbours,
    paths::Paths,
    split_horizon::SplitHorizon,
    throughput::Throughput,
    tunnel::Tunnel,
    wireguard::WireGuard,
};

/// While something is wrong, its end should be seen soon.
const UNWELL_PERIOD: Duration = Duration::from_secs(3);
const IDLE_PERIOD: Duration = Duration::from_hours(1);
/// The kernel announces a change to nftables under the name of the thread that made it.
pub const THREAD_PREFIX: &str = "meshpath-";

/// Every worker. One that observes comes after those whose effect it sees.
fn workers() -> Vec<Box<dyn Worker>> {
    vec![
        Keeper::<Guard>::boxed(),
        Watch::<Paths>::boxed(),
        Keeper::<Buffers>::boxed(),
        Keeper::<SplitHorizon>::boxed(),
        Keeper::<WireGuard>::boxed(),
        Keeper::<Tunnel>::boxed(),
        Keeper::<Cilium>::boxed(),
        Keeper::<Throughput>::boxed(),
        Watch::<Neighbours>::boxed(),
    ]
}

/// Reports on one condition, which another worker may share.
pub trait Worker: Send {
    fn name(&self) -> &'static str;
    /// The changes that call for a pass at once.
    fn wakes_on(&self) -> &'static [Change];
    /// The longest wait until the next pass, while all is well.
    fn period(&self) -> Duration;
    fn pass(&mut self, orders: &Orders, host: &Host) -> Report;
}

/// A spec, and what the workers may do about it.
#[derive(Debug, Clone)]
pub struct Orders {
    pub spec: NodeSpec,
    pub authority: Authority,
    /// Counts the specs that this process was given, so that a report can be matched to one.
    pub serial: u64,
    pub brake: Option<Brake>,
    /// Whether a new spec is tried before it is confirmed. One pass alone cannot do that.
    pub tries: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Authority {
    /// Someone gave this spec, so a section that it lacks is to be reverted.
    Explicit,
    /// It was read from the state file, so nothing is to be reverted.
    Remembered,
    /// Nothing is to be changed.
    ReadOnly,
}

/// One pass of every worker.
pub fn once(spec: NodeSpec, authority: Authority, brake: Option<Brake>, host: &Host) -> Reports {
    remember_cluster(&spec, host);
    let orders = Orders { spec, authority, serial: 0, brake, tries: false };
    Reports(workers().iter_mut().map(|worker| Some(worker.pass(&orders, host))).collect())
}

fn remember_cluster(spec: &NodeSpec, host: &Host) {
    if let Err(error) = host.store.update(|state| state.cluster = spec.cluster.clone()) {
        tracing::warn!(%error, "the facts about the cluster will not survive a restart");
    }
}

pub struct Engine {
    host: Arc<Host>,
    orders: watch::Sender<Arc<Orders>>,
    pub reports: watch::Receiver<Reports>,
}

impl Engine {
    /// Starts the workers on the given spec or, without one, on what the state file holds.
    pub fn start(
        host: Arc<Host>,
        spec: Option<NodeSpec>,
        http: &meshpath_telemetry::http::Options,
    ) -> Result<Self, Error> {
        let authority = if spec.is_some() { Authority::Explicit } else { Authority::Remembered };
        let spec = spec.unwrap_or_else(|| host.store.read(crate::state::State::resumed));
        let orders = watch::Sender::new(Arc::new(Orders { spec, authority, serial: 0, brake: None, tries: true }));

        let workers = workers();
        let (publish, reports) = watch::channel(Reports(vec![None; workers.len()]));
        // Subscribing comes before the first pass, so that no change falls between the two.
        wake::listen(&host)?;
        let vitals = Arc::new(vitals::Vitals::new(reports.clone()));
        http.serve(vitals.clone());
        for (index, worker) in workers.into_iter().enumerate() {
            let ear = host.bells.subscribe(worker.wakes_on());
            let (host, orders, publish, vitals) = (host.clone(), orders.subscribe(), publish.clone(), vitals.clone());
            spawn(worker.name(), move || {
                work(worker, &host, &orders, &ear, &vitals.busy_since[index], |report| {
                    publish.send_if_modified(|reports| reports.replace(index, report));
                });
            })?;
        }
        Ok(Self { host, orders, reports })
    }

    /// Gives the workers an explicit spec, and returns the serial that their reports on it will carry.
    pub fn give(&self, spec: NodeSpec) -> u64 {
        let current = self.orders.borrow().clone();
        if current.authority == Authority::Explicit && current.spec == spec {
            return current.serial;
        }
        remember_cluster(&spec, &self.host);
        let serial = current.serial + 1;
        self.orders.send_replace(Arc::new(Orders {
            spec,
            authority: Authority::Explicit,
            serial,
            brake: None,
            tries: true,
        }));
        self.host.bells.ring_all();
        serial
    }
}

fn work(
    mut worker: Box<dyn Worker>,
    host: &Host,
    orders: &watch::Receiver<Arc<Orders>>,
    ear: &mpsc::Receiver<()>,
    busy_since: &Mutex<Option<Instant>>,
    publish: impl Fn(Report),
) {
    loop {
        let mut orders = orders.borrow().clone();
        if let Some(brake) = host.brake.or_annotation(&orders.spec) {
            Arc::make_mut(&mut orders).brake = Some(brake);
        }
        *busy_since.lock() = Some(Instant::now());
        let report = worker.pass(&orders, host);
        *busy_since.lock() = None;
        let period = match &report.finding {
            None if report.delivery.is_none() => IDLE_PERIOD,
            Some(finding) if finding.reason.status == Status::True => worker.period(),
            _ => worker.period().min(UNWELL_PERIOD),
        };
        publish(report);
        if ear.recv_timeout(period) == Err(mpsc::RecvTimeoutError::Disconnected) {
            return;
        }
    }
}

pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    std::thread::Builder::new()
        .name(format!("{THREAD_PREFIX}{name}"))
        .spawn(body)
        .map(drop)
        .to(format!("start the {name} thread"))
}
