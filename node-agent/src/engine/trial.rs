//! The trial of a new spec. It runs beside the worker, which goes on repairing while it waits on the network.
//!
//! ```text
//! Before ─▶ Trying ─ soak ─ lifelines intact? ─ yes ─▶ Passed
//!             ▲                    │ no
//!             └─────────────────  Back ─ healed, and broken again once it is back? ─ yes ─▶ Failed
//! ```

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    time::{Duration, Instant},
};

use meshpath_crds::Section;

use super::{
    Change,
    lifelines::{Baseline, Lifelines},
};
use crate::{error::Error, host::Host};

/// How long a worker waits for a step that is nearly always quick, to spare a status write in between.
const BRIEF: Duration = Duration::from_millis(150);
const RECHECK: Duration = Duration::from_secs(1);
/// tailscaled can take this long to leave a path that has died.
const OUTAGE: Duration = Duration::from_secs(8);
const HEALING: Duration = Duration::from_secs(20);
/// After going back did not help, it is not tried again for this long.
const REST: Duration = Duration::from_mins(5);

#[derive(Debug, Clone, PartialEq)]
pub enum Phase {
    Before,
    Trying,
    Back,
    Passed,
    /// With what was lost.
    Failed(String),
}

/// Counts all that a section does to traffic, where that can be counted. While it stands still, the section is innocent.
pub type Effect = fn() -> Option<u64>;

/// Dropping it ends the trial.
pub struct Trial {
    pub hash: String,
    phase: Phase,
    phases: mpsc::Receiver<Phase>,
    /// Tells the trial that the host is now as the phase says.
    obeyed: mpsc::Sender<()>,
    unanswered: bool,
    quick: bool,
}

impl Trial {
    pub fn start(section: Section, hash: &str, soak: Duration, effect: Effect, host: &Host) -> Result<Self, Error> {
        let ((announce, phases), (obeyed, obedience)) = (mpsc::channel(), mpsc::channel());
        let (host, tried) = (host.shared(), hash.to_owned());
        super::spawn("trial", move || {
            let Some(host) = host.upgrade() else { return };
            let enter = |phase: Phase| {
                announce.send(phase).ok()?;
                host.bells.ring(Change::Trial);
                obedience.recv().ok()
            };
            let wait = |time| (obedience.recv_timeout(time) == Err(RecvTimeoutError::Timeout)).then_some(());
            let baseline = Baseline::resume_or_take(section, &tried, &host);
            if let Some(verdict) = (Script { host: &host, effect, enter: &enter, wait: &wait }).run(baseline, soak) {
                Baseline::forget(section, &host);
                enter(verdict);
            }
        })?;
        let mut trial = Self {
            hash: hash.to_owned(),
            phase: Phase::Before,
            phases,
            obeyed,
            unanswered: false,
            quick: soak.is_zero(),
        };
        trial.advance(BRIEF);
        Ok(trial)
    }

    fn advance(&mut self, patience: Duration) -> bool {
        let Ok(phase) = self.phases.recv_timeout(patience) else { return false };
        (self.phase, self.unanswered) = (phase, true);
        true
    }

    pub fn phase(&mut self) -> Phase {
        self.advance(Duration::ZERO);
        self.phase.clone()
    }

    pub fn is_starting(&self) -> bool {
        self.phase == Phase::Before
    }

    /// Says that the phase is in force. Returns whether the next one has come already.
    pub fn obeyed(&mut self) -> bool {
        std::mem::take(&mut self.unanswered) && self.obeyed.send(()).is_ok() && self.quick && self.advance(BRIEF)
    }
}

/// Each step gives nothing once the trial has been dropped.
struct Script<'a> {
    host: &'a Host,
    effect: Effect,
    enter: &'a dyn Fn(Phase) -> Option<()>,
    wait: &'a dyn Fn(Duration) -> Option<()>,
}

impl Script<'_> {
    fn run(&self, mut baseline: Baseline, soak: Duration) -> Option<Phase> {
        (self.enter)(Phase::Trying)?;
        (self.wait)(soak)?;
        let (mut went_back, mut suspect) = (None::<Instant>, false);
        loop {
            let before = (self.effect)();
            match self.watch(&baseline, OUTAGE)? {
                Lifelines::Intact => return Some(Phase::Passed),
                Lifelines::ServerDown => {}
                Lifelines::Broken(_) if before.is_some() && before == (self.effect)() => baseline.peers.clear(),
                Lifelines::Broken(lost) if suspect => return Some(Phase::Failed(lost)),
                Lifelines::Broken(_) if went_back.is_some_and(|at| at.elapsed() < REST) => {}
                Lifelines::Broken(_) => {
                    (self.enter)(Phase::Back)?;
                    // Once is not enough, since an outage can end by itself at just that time.
                    suspect = self.watch(&baseline, HEALING)? == Lifelines::Intact;
                    if !suspect {
                        (went_back, baseline) = (Some(Instant::now()), Baseline::take(self.host));
                    }
                    (self.enter)(Phase::Trying)?;
                    (self.wait)(if suspect { soak } else { Duration::ZERO })?;
                }
            }
            (self.wait)(RECHECK)?;
        }
    }

    /// Checks until the lifelines are intact, or the time is up.
    fn watch(&self, baseline: &Baseline, time: Duration) -> Option<Lifelines> {
        let start = Instant::now();
        loop {
            let found = baseline.check(self.host);
            if found == Lifelines::Intact || start.elapsed() > time {
                return Some(found);
            }
            (self.wait)(RECHECK)?;
        }
    }
}
