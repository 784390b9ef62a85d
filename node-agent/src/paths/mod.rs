//! `PathsClean`: looks at the paths that the VPN really uses, whatever the guard says.

mod history;
mod judge;
mod leftover;

use std::{
    io,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use meshpath_crds::{ConditionType, Mode, Section, Status, paths::PathsReason};
use meshpath_telemetry::catalog;
use parking_lot::Mutex;

use self::{history::History, judge::Scene};
use crate::{
    engine::{self, Authority, Change, Finding, Observer, Orders},
    error::{Context, Error},
    guard::{self, Plan},
    host::Host,
    kernel::{iptables, network::Network},
    vpn::{
        peers::{self, Peer},
        tailscale::{self, Tailscale},
    },
};

/// An answer that was already on its way when the guard went on can still cause a switch.
const GUARD_LAG: Duration = Duration::from_secs(2);
const RECONNECT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Paths {
    history: Arc<Mutex<History>>,
    guarded_since: Option<Instant>,
    /// Switches to other addresses, and to pod addresses.
    switches: [u64; 2],
}

impl Observer for Paths {
    const CONDITION: ConditionType = ConditionType::PathsClean;
    const WAKES_ON: &'static [Change] = &[];
    const PERIOD: Duration = Duration::from_secs(10);

    fn look(&mut self, orders: &Orders, host: &Host) -> Result<Finding, Error> {
        let Some(plan) = coverage(orders, host)?.filter(|plan| !plan.pods.is_empty()) else {
            return Ok(Finding::new(PathsReason::PodRangesUnknown, "The pod ranges are not known. See GuardEnforced."));
        };
        if orders.authority != Authority::ReadOnly && Arc::weak_count(&self.history) == 0 {
            let (tailscale, history) = (host.tailscale.clone(), Arc::downgrade(&self.history));
            engine::spawn("logtap", move || follow_log(&tailscale, &history))?;
        }
        let now = Instant::now();
        let enforced = orders.spec.get(Section::Guard).is_some_and(|guard| guard.mode == Mode::Enforce);
        self.guarded_since = enforced.then(|| self.guarded_since.unwrap_or(now + GUARD_LAG));

        let kernel = wireguard_peers(&*host.network()?).to("read the WireGuard peers")?;
        let mut finding = match (tailscale_peers(host)?, kernel) {
            (Daemon::Unreadable(why), _) => {
                let message =
                    format!("tailscaled cannot be asked at {}. Check --tailscale-socket.", host.tailscale.0.display());
                Finding { figures: format!("({why})"), ..Finding::new(PathsReason::DaemonUnreadable, message) }
            }
            (Daemon::Down(why), None) => {
                Finding::new(PathsReason::NoMeshDaemon, format!("tailscaled is {why}, and there is no WireGuard link."))
            }
            (Daemon::Down(_), Some(peers)) => self.judge(peers, &plan, now),
            (Daemon::Up(peers), kernel) => {
                self.judge(peers.into_iter().chain(kernel.into_iter().flatten()).collect(), &plan, now)
            }
        };
        // That rule often has no visible effect until a Tailscale pod runs, so it yields to a fault that has one.
        if (finding.reason.status == Status::True || finding.reason == PathsReason::Flapping.into())
            && let Some(leftover) = leftover::finding(&iptables::udp_drops().to("read the filter table")?, &plan)
        {
            finding = Finding { samples: finding.samples, ..leftover };
        }
        for address in std::mem::take(&mut self.history.lock().uncounted) {
            self.switches[usize::from(plan.is_remote_pod(address.ip()))] += 1;
        }
        let switches = ["other", "pod"].into_iter().zip(self.switches);
        finding.samples.extend(switches.map(|(to, count)| catalog::PATH_SWITCHES.count(&[to], count)));
        Ok(finding)
    }
}

impl Paths {
    fn judge(&self, mut peers: Vec<Peer>, plan: &Plan, now: Instant) -> Finding {
        peers.sort_by(|a, b| a.name.cmp(&b.name));
        let mut history = self.history.lock();
        history.polled(&peers.iter().map(|peer| (peer.key.as_str(), (peer.path, peer.active))).collect(), now);
        Scene { peers: &peers, history: &history, plan, guarded_since: self.guarded_since, now }.judge()
    }
}

/// Nothing, where the guard refuses its spec and says so itself.
fn coverage(orders: &Orders, host: &Host) -> Result<Option<Plan>, Error> {
    match orders.spec.settings(Section::Guard).map(|settings| guard::coverage(&settings, &orders.spec, host)) {
        Some(Err(Error::Refused(_))) => Ok(None),
        other => other.transpose(),
    }
}

enum Daemon {
    Up(Vec<Peer>),
    Down(String),
    Unreadable(io::Error),
}

fn tailscale_peers(host: &Host) -> Result<Daemon, Error> {
    Ok(match host.tailscale.status() {
        Ok(status) if status.backend_state == "Running" => Daemon::Up(peers::of_tailscale(&status)),
        Ok(status) => Daemon::Down(format!("in state {}", status.backend_state)),
        Err(error) if tailscale::is_absent(&error) && host.vpn_sockets()?.is_empty() => {
            Daemon::Down("not running".into())
        }
        Err(error) => Daemon::Unreadable(error),
    })
}

/// Nothing, where there is no such link.
fn wireguard_peers(network: &Network) -> io::Result<Option<Vec<Peer>>> {
    let links = peers::wireguard_links(network).map(|(index, link)| peers::of_wireguard(index, link));
    let links = links.collect::<io::Result<Vec<_>>>()?;
    Ok((!links.is_empty()).then(|| links.concat()))
}

/// Outlives each daemon, and ends with the history.
fn follow_log(tailscale: &Tailscale, history: &Weak<Mutex<History>>) {
    while history.strong_count() > 0 {
        for (peer, address) in tailscale.choices().into_iter().flatten() {
            let Some(history) = history.upgrade() else { return };
            history.lock().chose(&peer, address, Instant::now());
        }
        std::thread::sleep(RECONNECT);
    }
}
