//! `buffers`: sizes the VPN's live sockets, and keeps floors under the kernel's limits.

mod limits;
mod loss;
mod sockets;

use std::time::{Duration, Instant};

use meshpath_crds::{
    Mode, NodeSpec, Section,
    buffers::{Buffers as Settings, BuffersReason},
};
use meshpath_telemetry::catalog;

pub use self::sockets::ASKED_FOR;
use self::{limits::Limit, sockets::Buffer};
use crate::{
    engine::{Change, Effect, Enforcer, Finding},
    error::Error,
    host::{Event, Host},
    kernel::sockets::{Direction, datagrams_received},
    vpn::VpnSocket,
};

const DROPPING: f64 = 0.01;
/// tailscaled logs each ping that it is asked for.
const PING_INTERVAL: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Buffers {
    meter: loss::Meter,
    /// A rebind resets every peer's path, so there is no second until one has helped.
    rebound: bool,
    round_trip: Option<(Instant, Option<Duration>)>,
}

impl Enforcer for Buffers {
    const SECTION: Section = Section::Buffers;
    const WAKES_ON: &'static [Change] = &[Change::Network];
    // A socket that opens has no event, though a change to the network often causes one.
    const PERIOD: Duration = Duration::from_secs(10);
    // Nothing that it does on the host can stop a packet.
    const EFFECT: Effect = || Some(0);
    type Settings = Settings;

    fn pass(&mut self, settings: &Settings, mode: Mode, _: &NodeSpec, host: &Host) -> Result<Finding, Error> {
        let limits = limits::converge(settings, mode, host)?;
        let live = if mode == Mode::Enforce { self.resize(settings, &limits, host)? } else { host.vpn_sockets()? };
        let received = datagrams_received();
        let drops = live.iter().map(|found| (found.socket.inode, found.socket.drops)).collect();
        let loss = self.meter.read(drops, received, Instant::now());
        let buffers = sockets::buffers(&live, settings);
        let mut finding = judge(&buffers, &limits, mode, loss.unwrap_or(0.0));
        finding.figures = match loss {
            Some(loss) => self.cost(loss, "in the last minute", host),
            None if buffers.iter().any(Buffer::is_clamped) => {
                self.cost(loss::share(self.meter.dropped, received), "so far", host)
            }
            None => String::new(),
        };
        for direction in [Direction::Receive, Direction::Send] {
            let smallest =
                buffers.iter().filter(|buffer| buffer.direction == direction).map(|buffer| buffer.size).min();
            finding.samples.extend(smallest.map(|size| catalog::SOCKET_BUFFER.count(&[&direction.to_string()], size)));
        }
        finding.samples.push(catalog::SOCKET_DROPS.count(&[], self.meter.dropped));
        finding.samples.extend(loss.map(|loss| catalog::SOCKET_LOSS.sample(&[], loss)));
        Ok(finding)
    }

    fn revert(&mut self, host: &Host) -> Result<(), Error> {
        let nothing = Settings::default();
        let resized = host.store.read(|state| !state.recorded(sockets::RECORD).is_empty());
        let live = if resized { host.vpn_sockets()? } else { Vec::new() };
        sockets::converge(&sockets::buffers(&live, &nothing), host)
            .and(limits::converge(&nothing, Mode::Enforce, host).map(drop))
    }
}

impl Buffers {
    /// Returns the sockets as they are afterwards.
    fn resize(&mut self, settings: &Settings, limits: &[Limit], host: &Host) -> Result<Vec<VpnSocket>, Error> {
        let clamped = |sockets: &[VpnSocket]| sockets::buffers(sockets, settings).iter().any(Buffer::is_clamped);
        let mut live = host.vpn_sockets()?;
        let was_clamped = clamped(&live);
        sockets::converge(&sockets::buffers(&live, settings), host)?;
        if was_clamped {
            live = host.vpn_sockets()?;
        }
        // A new socket would be no larger while the limits are low.
        if clamped(&live) && limits::shortfall(limits).is_none() && !self.rebound {
            self.rebound = true;
            let outcome =
                host.tailscale.rebind().map_or_else(|error| format!("That failed: {error}."), |()| String::new());
            host.warn(
                Event::Rebind,
                &format!("Asked tailscaled to reopen its sockets, which cannot be resized. {outcome}"),
            );
            live = host.vpn_sockets()?;
        }
        if was_clamped && !clamped(&live) {
            self.meter.restart();
        }
        self.rebound &= clamped(&live);
        Ok(live)
    }

    fn cost(&mut self, loss: f64, when: &str, host: &Host) -> String {
        if loss <= 0.0 {
            return String::new();
        }
        self.round_trip.take_if(|(at, _)| at.elapsed() > PING_INTERVAL);
        let (_, round_trip) = *self.round_trip.get_or_insert_with(|| {
            let status = host.tailscale.status().unwrap_or_default();
            let busy = status.peers().find_map(|(_, peer)| peer.address().filter(|_| peer.active));
            (Instant::now(), busy.and_then(|peer| host.tailscale.round_trip(peer)))
        });
        let ceiling = round_trip.map_or(String::new(), |time| {
            let rate = loss::ceiling(loss, time);
            format!(
                " At the measured round trip of {time:.1?}, that holds one TCP stream to an estimated {rate:.1} Mbit/s."
            )
        });
        format!("It dropped about {:.2}% of what arrived {when}.{ceiling}", loss * 100.0)
    }
}

fn judge(buffers: &[Buffer], limits: &[Limit], mode: Mode, loss: f64) -> Finding {
    let short = limits::shortfall(limits);
    let Some(buffer) = buffers.iter().find(|buffer| buffer.is_clamped()).or(buffers.first()) else {
        let message = "Every floor is met, but no VPN socket is open, so the effect cannot be seen. Start tailscaled.";
        return short.unwrap_or_else(|| Finding::new(BuffersReason::NoVpnSocket, message));
    };
    let (reason, step) = match (buffer.is_clamped(), mode, &short) {
        (true, Mode::Audit, _) => (BuffersReason::SocketClamped, " Enforce mode resizes it in place."),
        (true, Mode::Enforce, Some(_)) => (BuffersReason::SocketClamped, ""),
        (true, Mode::Enforce, None) => {
            (BuffersReason::RestartNeeded, " It could be neither resized nor reopened. Restart tailscaled.")
        }
        _ if loss >= DROPPING => (BuffersReason::Dropping, " It still overflows. Give tailscaled more CPU."),
        _ => (BuffersReason::Sized, ""),
    };
    Finding::new(reason, format!("{buffer}{step} {}", short.map(|short| short.message).unwrap_or_default()).trim_end())
}

#[cfg(test)]
mod tests {
    use meshpath_crds::buffers::Bytes;

    use super::*;
    use crate::kernel::{sockets::UdpSocket, sysctl::Sysctl};

    fn verdict(size: Option<u32>, limit: u64, mode: Mode, loss: f64) -> &'static str {
        let socket = |size| UdpSocket { receive_buffer: size * 2, ..UdpSocket::default() };
        let live: Vec<_> = size.map(|size| VpnSocket { socket: socket(size), owner: None }).into_iter().collect();
        let floor = Bytes(8 << 20);
        let limits = [Limit { name: "net.core.rmem_max", floor, now: Sysctl::HostOnly(Some(limit)) }];
        judge(&sockets::buffers(&live, &Settings { rmem_max: Some(floor), wmem_max: None }), &limits, mode, loss)
            .reason
            .name
    }

    #[test]
    fn the_socket_decides_and_the_sysctl_does_not() {
        assert_eq!(verdict(Some(212_992), 8 << 20, Mode::Audit, 0.0), "SocketClamped");
        assert_eq!(verdict(Some(212_992), 8 << 20, Mode::Enforce, 0.0), "RestartNeeded");
        assert_eq!(verdict(Some(7 << 20), 212_992, Mode::Enforce, 0.0), "Sized");
        assert_eq!(verdict(Some(7 << 20), 8 << 20, Mode::Enforce, 0.02), "Dropping");
        assert_eq!(verdict(None, 8 << 20, Mode::Enforce, 0.0), "NoVpnSocket");
    }
}
