//! Pings of a chosen size.

use std::{
    hash::{BuildHasher, RandomState},
    io,
    net::{IpAddr, UdpSocket},
    time::{Duration, Instant},
};

use rustix::net::{AddressFamily, SocketType, ipproto};

const ATTEMPTS: usize = 3;
const PATIENCE: Duration = Duration::from_millis(700);

/// Whether `peer` echoes a packet whose size, with its IP header, is `size`.
pub fn answers(peer: IpAddr, size: u32) -> io::Result<bool> {
    let (family, protocol, header, request, reply) = match peer {
        IpAddr::V4(_) => (AddressFamily::INET, ipproto::ICMP, 20, 8, 0),
        IpAddr::V6(_) => (AddressFamily::INET6, ipproto::ICMPV6, 40, 128, 129),
    };
    // Its calls are the same as a datagram socket's.
    let socket = UdpSocket::from(rustix::net::socket(family, SocketType::RAW, Some(protocol))?);
    socket.set_read_timeout(Some(PATIENCE))?;
    let mut packet = vec![0; (size as usize).saturating_sub(header).max(12)];
    packet[0] = request;
    // The identifier, the sequence number and the start of the data, which all come back.
    let token = RandomState::new().hash_one(peer).to_be_bytes();
    packet[4..12].copy_from_slice(&token);
    let sum = checksum(&packet[..12]);
    packet[2..4].copy_from_slice(&sum.to_be_bytes());

    // An IPv4 reply comes with its IP header.
    let (mut start, skip) = ([0; 32], if peer.is_ipv4() { header } else { 0 });
    for _ in 0..ATTEMPTS {
        if socket.connect((peer, 0)).and_then(|()| socket.send(&packet)).is_err() {
            return Ok(false);
        }
        let sent = Instant::now();
        while sent.elapsed() < PATIENCE && socket.recv(&mut start).is_ok() {
            if start[skip] == reply && start[skip + 4..skip + 12] == token {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn checksum(bytes: &[u8]) -> u16 {
    let add = |sum: u16, word: &[u8; 2]| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes(*word));
        sum + u16::from(carry)
    };
    !bytes.as_chunks().0.iter().fold(0, add)
}
