//! One run: each direction through the tunnel, and then outside it.

use std::{
    io::{self, Read, Write},
    net::{IpAddr, TcpStream},
    thread,
    time::{Duration, Instant},
};

use meshpath_crds::throughput::{End, Path, Throughput as Settings, Transfer};

use super::connect::{PATIENCE, Role, exchange};
use crate::kernel::sockets;

const STREAMS: usize = 4;
const BLOCK: usize = 128 << 10;
/// The two agents hear of a run at different times.
const FIRST_CONTACT: Duration = Duration::from_secs(15);
/// How often a blocked stream looks at the clock.
const TICK: Duration = Duration::from_millis(100);

pub struct Session<'a> {
    pub id: &'a str,
    pub is_client: bool,
    pub own: &'a End,
    pub peer: &'a End,
    pub settings: &'a Settings,
    /// The path that the VPN takes to the peer now.
    pub path: &'a dyn Fn() -> Path,
    /// The drops of the VPN's sockets so far.
    pub drops: &'a dyn Fn() -> u64,
}

impl Session<'_> {
    pub fn run(&self) -> io::Result<Vec<Transfer>> {
        let role = |(own, peer): (IpAddr, IpAddr)| Role::new(self.is_client, own, peer, self.settings.port.get());
        let mut transfers = self.both_ways(&role((self.own.tunnel, self.peer.tunnel))?, FIRST_CONTACT, self.path)?;
        // Nodes at different sites cannot reach each other outside the tunnel, and that is no failure.
        if let Some(addresses) = self.own.outside.zip(self.peer.outside) {
            match role(addresses).and_then(|role| self.both_ways(&role, PATIENCE, &|| Path::Outside)) {
                Ok(baseline) => transfers.extend(baseline),
                Err(error) => tracing::info!(%error, "no baseline outside the tunnel"),
            }
        }
        Ok(transfers)
    }

    fn both_ways(&self, role: &Role, patience: Duration, path: &dyn Fn() -> Path) -> io::Result<Vec<Transfer>> {
        let control = role.meet(patience)?;
        if exchange(&control, &self.id.to_owned())? != self.id {
            return Err(io::Error::other("the peer is in another run"));
        }
        let one_way = |sent: bool| {
            let streams = (0..STREAMS).map(|_| role.meet(PATIENCE)).collect::<io::Result<Vec<_>>>()?;
            let (drops, fragments, length) = ((self.drops)(), sockets::fragments_made(), self.settings.duration.get());
            let ours = if sent { send(streams, length) } else { receive(streams, length) }?;
            let ours = Transfer {
                path: path(),
                socket_drops: (self.drops)().saturating_sub(drops),
                fragments: sockets::fragments_made().saturating_sub(fragments),
                ..ours
            };
            let theirs = exchange(&control, &ours)?;
            let (sender, receiver) = if sent { (ours, theirs) } else { (theirs, ours) };
            Ok(Transfer {
                sent,
                bits_per_second: receiver.bits_per_second,
                socket_drops: receiver.socket_drops,
                ..sender
            })
        };
        [self.is_client, !self.is_client].into_iter().map(one_way).collect()
    }
}

fn each<T: Send>(streams: Vec<TcpStream>, work: impl Fn(TcpStream) -> io::Result<T> + Sync) -> io::Result<Vec<T>> {
    thread::scope(|scope| {
        let threads: Vec<_> = streams.into_iter().map(|stream| scope.spawn(|| work(stream))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))).collect()
    })
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

/// Sends until the receiver, which keeps the time, hangs up.
fn send(streams: Vec<TcpStream>, length: Duration) -> io::Result<Transfer> {
    let (start, block) = (Instant::now(), vec![0x5a; BLOCK]);
    let statistics = each(streams, |mut stream| {
        stream.set_write_timeout(Some(TICK))?;
        // What is still queued at the end would otherwise go on filling the link.
        rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?;
        let (local, remote) = (stream.local_addr()?, stream.peer_addr()?);
        let mut statistics = None;
        while start.elapsed() < length + TICK * 10 && unless_blocked(stream.write(&block)).is_ok() {
            if statistics.is_none() && start.elapsed() + TICK * 3 > length {
                statistics = Some(sockets::tcp_statistics(local, remote).unwrap_or_default());
            }
        }
        Ok(statistics.unwrap_or_default())
    })?
    .concat();
    Ok(Transfer {
        round_trip_micros: statistics.iter().map(|&(micros, _)| micros.into()).min().unwrap_or_default(),
        retransmits: statistics.iter().map(|&(_, count)| u64::from(count)).sum(),
        ..Transfer::default()
    })
}

/// The first fifth is left out, since TCP starts slowly and a shaper starts with a burst.
fn receive(streams: Vec<TcpStream>, length: Duration) -> io::Result<Transfer> {
    let (start, warm_up) = (Instant::now(), length / 5);
    let bytes = each(streams, |mut stream| {
        stream.set_read_timeout(Some(TICK))?;
        let (mut block, mut counted) = (vec![0; BLOCK], 0);
        loop {
            match (unless_blocked(stream.read(&mut block))?, start.elapsed()) {
                (_, elapsed) if elapsed > length => return Ok(counted),
                (Some(0), _) => return Err(io::Error::other("the peer broke off")),
                (Some(read), elapsed) if elapsed > warm_up => counted += read as u64,
                _ => {}
            }
        }
    })?;
    let millis = u64::try_from(length.saturating_sub(warm_up).as_millis()).unwrap_or(u64::MAX);
    Ok(Transfer { bits_per_second: bytes.iter().sum::<u64>() * 8000 / millis, ..Transfer::default() })
}
