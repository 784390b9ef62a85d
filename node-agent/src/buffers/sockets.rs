//! The VPN's live sockets, whose size no sysctl changes.

use std::fmt;

use meshpath_crds::buffers::{Buffers as Settings, Bytes};

use crate::{
    error::Error,
    host::Host,
    kernel::sockets::{self, Direction},
    vpn::VpnSocket,
};

/// What tailscaled asks for. A higher floor is for the limit alone.
pub const ASKED_FOR: Bytes = Bytes(7 << 20);
pub const RECORD: &str = "socket.";

/// One direction of one socket.
#[derive(Debug, Clone, Copy)]
pub struct Buffer<'a> {
    of: &'a VpnSocket,
    pub direction: Direction,
    pub size: u64,
    wanted: Option<u64>,
}

pub fn buffers<'a>(sockets: &'a [VpnSocket], settings: &Settings) -> Vec<Buffer<'a>> {
    let floors = [(Direction::Receive, settings.rmem_max), (Direction::Send, settings.wmem_max)];
    let buffer = |of: &'a VpnSocket, (direction, floor): (_, Option<Bytes>)| Buffer {
        of,
        direction,
        size: of.socket.size(direction),
        wanted: floor.map(|floor| floor.min(ASKED_FOR).0),
    };
    sockets.iter().flat_map(|socket| floors.map(|floor| buffer(socket, floor))).collect()
}

impl Buffer<'_> {
    pub fn is_clamped(&self) -> bool {
        self.wanted.is_some_and(|wanted| self.size < wanted)
    }

    fn record(&self) -> String {
        format!("{RECORD}{}.{}", self.of.socket.inode, self.direction)
    }

    /// A refusal is no error: the size that is read back tells.
    fn resize(&self, size: u64) {
        let Some(owner) = self.of.owner else { return };
        if let Err(error) = owner.borrow(self.of.socket.inode).and_then(|s| sockets::resize(&s, self.direction, size)) {
            tracing::debug!(%error, "cannot resize tailscaled's socket");
        }
    }
}

impl fmt::Display for Buffer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "tailscaled's socket on port {} has a {} buffer of {}",
            self.of.socket.port,
            self.direction,
            Bytes(self.size)
        )?;
        match self.wanted {
            Some(wanted) if self.is_clamped() => write!(f, ", and needs {}.", Bytes(wanted)),
            _ => write!(f, "."),
        }
    }
}

/// Grows each clamped buffer, and restores each that has no floor.
pub fn converge(buffers: &[Buffer], host: &Host) -> Result<(), Error> {
    for buffer in buffers {
        match buffer.wanted {
            Some(wanted) if buffer.is_clamped() => {
                host.store.update(|state| state.record(&buffer.record(), buffer.size, wanted))?;
                buffer.resize(wanted);
            }
            Some(_) => {}
            None => host
                .store
                .read(|state| state.original(&buffer.record(), buffer.size))
                .into_iter()
                .for_each(|size| buffer.resize(size)),
        }
    }
    let held: Vec<_> = buffers.iter().filter(|buffer| buffer.wanted.is_some()).map(Buffer::record).collect();
    host.store.update(|state| state.forget_gone(RECORD, &held))
}
