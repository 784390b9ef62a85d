//! Finds the UDP sockets that carry the tunnel.

use std::{collections::BTreeMap, io};

use super::tailscale::Tailscale;
use crate::kernel::{
    process::{self, Descriptor},
    sockets::{self, UdpSocket},
};

#[derive(Debug, Clone, PartialEq)]
pub struct VpnSocket {
    pub socket: UdpSocket,
    /// Nothing, where the agent may not look into the daemon.
    pub owner: Option<Descriptor>,
}

/// Remembers who owns each socket, so that `/proc` is searched only when a new one appears.
#[derive(Default)]
pub struct SocketFinder {
    /// By inode.
    owners: BTreeMap<u32, Owner>,
}

#[derive(Clone, Copy)]
enum Owner {
    Vpn(Option<Descriptor>),
    Other,
}

impl SocketFinder {
    pub fn find(&mut self, tailscale: &Tailscale) -> io::Result<Vec<VpnSocket>> {
        // These are of our own network namespace, which leaves out a tailscaled that runs in a pod.
        let listening = sockets::listening()?;
        if listening.iter().any(|socket| !self.owners.contains_key(&socket.inode)) {
            self.owners = owners(&listening, tailscale)?;
        }
        let owned = listening.into_iter().filter_map(|socket| match self.owners.get(&socket.inode)? {
            Owner::Vpn(owner) => Some(VpnSocket { socket, owner: *owner }),
            Owner::Other => None,
        });
        Ok(carrying_the_tunnel(owned.collect(), sockets::default_receive_buffer()?))
    }
}

fn owners(listening: &[UdpSocket], tailscale: &Tailscale) -> io::Result<BTreeMap<u32, Owner>> {
    let (held, advertised) = match process::sockets_of(process::named("tailscaled")?) {
        Ok(held) => (held, Vec::new()),
        // A daemon that we may not look into can still tell its port.
        Err(error) => (BTreeMap::new(), tailscale.status().ok().and_then(|status| status.own?.addrs).ok_or(error)?),
    };
    let owner = |socket: &UdpSocket| match held.get(&socket.inode) {
        Some(&descriptor) => Owner::Vpn(Some(descriptor)),
        None if advertised.iter().any(|endpoint| endpoint.port() == socket.port) => Owner::Vpn(None),
        None => Owner::Other,
    };
    Ok(listening.iter().map(|socket| (socket.inode, owner(socket))).collect())
}

/// tailscaled also opens short-lived sockets, for MagicDNS and port mapping. It sizes the buffers of the tunnel's alone.
fn carrying_the_tunnel(mut sockets: Vec<VpnSocket>, default_buffer: u32) -> Vec<VpnSocket> {
    let sized = |found: &VpnSocket| found.socket.receive_buffer != default_buffer;
    if sockets.iter().any(sized) {
        sockets.retain(sized);
    }
    sockets
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ports(buffers: &[(u16, u32)]) -> Vec<u16> {
        let found = buffers.iter().map(|&(port, receive_buffer)| VpnSocket {
            socket: UdpSocket { port, receive_buffer, ..UdpSocket::default() },
            owner: None,
        });
        carrying_the_tunnel(found.collect(), 212_992).iter().map(|found| found.socket.port).collect()
    }

    #[test]
    fn a_dns_query_in_flight_is_not_the_tunnel() {
        assert_eq!(ports(&[(41641, 425_984), (53211, 212_992)]), [41641]);
    }

    #[test]
    fn a_daemon_that_sizes_no_socket_still_has_a_port() {
        assert_eq!(ports(&[(41641, 212_992)]), [41641]);
    }
}
