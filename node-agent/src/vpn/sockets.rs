//! Finds the UDP sockets that carry the tunnel.

use std::{collections::BTreeMap, io};

use crate::kernel::{
    process::{self, Descriptor},
    sockets::{self, UdpSocket},
};

#[derive(Debug, Clone, PartialEq)]
pub struct VpnSocket {
    pub socket: UdpSocket,
    pub owner: Descriptor,
}

/// Remembers who owns each socket, so that `/proc` is searched only when a new one appears.
#[derive(Default)]
pub struct SocketFinder {
    owners: BTreeMap<u32, Option<Descriptor>>,
}

impl SocketFinder {
    pub fn find(&mut self) -> io::Result<Vec<VpnSocket>> {
        // These are of our own network namespace, which leaves out a tailscaled that runs in a pod.
        let listening = sockets::listening()?;
        if listening.iter().any(|socket| !self.owners.contains_key(&socket.inode)) {
            let held = process::sockets_of(process::named("tailscaled")?)?;
            self.owners = listening.iter().map(|socket| (socket.inode, held.get(&socket.inode).copied())).collect();
        }
        let owned = listening.into_iter().filter_map(|socket| {
            let owner = (*self.owners.get(&socket.inode)?)?;
            Some(VpnSocket { socket, owner })
        });
        Ok(carrying_the_tunnel(owned.collect(), sockets::default_receive_buffer()?))
    }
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
            owner: Descriptor { pid: 1, fd: 3 },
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
