//! The loop: take in changes, plan, write.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{FutureExt, StreamExt};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use meshpath_telemetry::backoff;
use tokio::time::{Instant, sleep_until, timeout};

use crate::{
    Config,
    plan::{self, Write},
    vitals::Vitals,
    watch::{self, Cache},
    write,
};

/// After this many writes the watches get their turn, so that a large change does not leave the world stale.
const WRITES_PER_PASS: usize = 500;
const CONCURRENT_WRITES: usize = 32;
const WRITE_TIMEOUT: Duration = Duration::from_secs(15);
/// A status that only counts progress is written this often at most.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_hours(1);

pub async fn run(client: Client, config: &Config, vitals: &Vitals) {
    let (mut cache, mut updates) = watch::start(&client, config);
    let mut pacing = Pacing::default();
    let mut due = Instant::now() + IDLE;
    let mut rested = Instant::now();
    loop {
        tokio::select! {
            Some(update) = updates.next() => if update(&mut cache) {
                due = due.min(rested.max(Instant::now()));
            },
            () = sleep_until(due) => {
                while let Some(Some(update)) = updates.next().now_or_never() {
                    update(&mut cache);
                }
                due = Instant::now() + IDLE;
                if cache.is_full() {
                    vitals.begin_pass();
                    (due, rested) = pass(&client, config, &mut cache, &mut pacing, vitals).await;
                    vitals.end_pass(&cache.world);
                }
            }
        }
    }
}

/// Returns when the next pass is due if nothing changes, and the soonest that it may come if something does.
async fn pass(
    client: &Client,
    config: &Config,
    cache: &mut Cache,
    pacing: &mut Pacing,
    vitals: &Vitals,
) -> (Instant, Instant) {
    let (started, now) = (Instant::now(), Timestamp::now());
    let plan = plan::plan(&cache.world, config, &pacing.errors(), now);
    // Planning reads the whole world, so in a large cluster it must leave time for the watches.
    let rested = Instant::now() + started.elapsed() * 4;

    let mut due = started + plan.again_at.map_or(IDLE, |at| at.duration_since(now).unsigned_abs());
    pacing.forget_all_but(&plan.writes);
    let mut writes = Vec::new();
    for write in plan.writes {
        match pacing.hold(&write) {
            Some(until) => due = due.min(until),
            None if writes.len() < WRITES_PER_PASS => writes.push(write),
            None => {}
        }
    }

    let world = &cache.world;
    let attempts = futures::stream::iter(writes)
        .map(|write| async move {
            let result = timeout(WRITE_TIMEOUT, write::make(client, world, &write)).await;
            let result = result.map_err(|_| "timed out".to_owned()).and_then(|made| made.map_err(describe));
            (write, result)
        })
        .buffer_unordered(CONCURRENT_WRITES);
    for (write, result) in attempts.collect::<Vec<_>>().await {
        pacing.note(&write, result.as_ref().err());
        vitals.count_write(result.is_ok());
        if let Ok(Some(update)) = result {
            update(cache);
        }
        due = due.min(rested);
    }
    (due, rested)
}

fn describe(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        other => other.to_string(),
    }
}

/// Holds back each object's writes on its own, so that one that keeps failing does not delay the rest.
#[derive(Default)]
struct Pacing(BTreeMap<String, Pace>);

struct Pace {
    not_before: Instant,
    failures: u32,
    error: Option<String>,
}

impl Pacing {
    fn errors(&self) -> BTreeMap<String, String> {
        // One failure is most often a conflict with a change that the watch is about to bring.
        let lasting = self.0.iter().filter(|(_, pace)| pace.failures > 1);
        lasting.filter_map(|(target, pace)| Some((target.clone(), pace.error.clone()?))).collect()
    }

    fn forget_all_but(&mut self, writes: &[Write]) {
        if !self.0.is_empty() {
            let wanted: BTreeSet<_> = writes.iter().map(Write::target).collect();
            self.0.retain(|target, pace| {
                wanted.contains(target) || (pace.error.is_none() && pace.not_before > Instant::now())
            });
        }
    }

    fn hold(&self, write: &Write) -> Option<Instant> {
        let pace = self.0.get(&write.target())?;
        let applies = pace.error.is_some() || !matches!(write, Write::PolicyStatus { urgent: true, .. });
        (applies && pace.not_before > Instant::now()).then_some(pace.not_before)
    }

    fn note(&mut self, write: &Write, error: Option<&String>) {
        let target = write.target();
        let failures = self.0.remove(&target).map_or(0, |pace| pace.failures);
        let (wait, failures) = match error {
            Some(error) => {
                tracing::warn!(error, "cannot write {target}");
                (backoff(failures), failures + 1)
            }
            None if matches!(write, Write::NodeSpec { .. }) => return,
            // Spacing out the other writes keeps a fight with another controller cheap.
            None => (PROGRESS_INTERVAL, 0),
        };
        self.0.insert(target, Pace { not_before: Instant::now() + wait, failures, error: error.cloned() });
    }
}
