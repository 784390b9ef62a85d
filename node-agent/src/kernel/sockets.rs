//! Sockets, as `ss` shows them.

use std::{fs, io, net::SocketAddr, os::fd::OwnedFd};

use netlink_bindings::inet_diag;
use rustix::net::{AddressFamily, SocketType, sockopt};

use super::netlink::{AF_INET, AF_INET6, UDP, family, query};

const TCP: u8 = 6;
const ESTABLISHED: u32 = 1 << 1;
const INET_DIAG_INFO: u8 = 1 << 1;
/// An unconnected UDP socket is in the state that TCP calls closed.
const UNCONNECTED: u32 = 1 << 7;
const INET_DIAG_SKMEMINFO: u8 = 1 << 6;
const SK_MEMINFO_RCVBUF: usize = 1;
const SK_MEMINFO_SNDBUF: usize = 3;
const SK_MEMINFO_DROPS: usize = 8;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct UdpSocket {
    pub port: u16,
    pub inode: u32,
    /// As the kernel counts it, which is twice what was asked for.
    pub receive_buffer: u32,
    pub send_buffer: u32,
    pub drops: u32,
}

/// The sockets that a process has bound to a port on every address.
pub fn listening() -> io::Result<Vec<UdpSocket>> {
    Ok([of_family(AF_INET)?, of_family(AF_INET6)?].concat())
}

fn of_family(family: u8) -> io::Result<Vec<UdpSocket>> {
    let header =
        inet_diag::ReqV2 { family, protocol: UDP, ext: INET_DIAG_SKMEMINFO, states: UNCONNECTED, ..Default::default() };
    query(&inet_diag::Request::new().op_udp_diag_dump(&header), |(socket, attrs)| {
        let (memory, _) = attrs.get_skmeminfo().ok()?.as_chunks();
        let word = |index: usize| memory.get(index).copied().map(u32::from_ne_bytes);
        (socket.sockid.src == [0; 16] && socket.inode != 0).then_some(UdpSocket {
            port: socket.sockid.sport(),
            inode: socket.inode,
            receive_buffer: word(SK_MEMINFO_RCVBUF)?,
            send_buffer: word(SK_MEMINFO_SNDBUF)?,
            drops: word(SK_MEMINFO_DROPS)?,
        })
    })
}

/// The receive buffer of a socket that nobody has sized. Older kernels hide the sysctl inside a container.
pub fn default_receive_buffer() -> io::Result<u32> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    u32::try_from(sockopt::socket_recv_buffer_size(socket)?).map_err(io::Error::other)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Direction {
    Receive,
    Send,
}

impl UdpSocket {
    /// The size of a buffer, as a program asks for it.
    pub fn size(&self, direction: Direction) -> u64 {
        u64::from(if direction == Direction::Receive { self.receive_buffer } else { self.send_buffer }) / 2
    }
}

/// Sizes a buffer past the machine's limit or, where that is not permitted, up to it.
pub fn resize(socket: &OwnedFd, direction: Direction, size: u64) -> io::Result<()> {
    let size = size.try_into().map_err(io::Error::other)?;
    Ok(match direction {
        Direction::Receive => sockopt::set_socket_recv_buffer_size_force(socket, size)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(socket, size)),
        Direction::Send => sockopt::set_socket_send_buffer_size_force(socket, size)
            .or_else(|_| sockopt::set_socket_send_buffer_size(socket, size)),
    }?)
}

/// The datagrams that all UDP sockets here have received. The kernel keeps no such count for one socket.
pub fn datagrams_received() -> u64 {
    snmp("Udp", "InDatagrams")
}

pub fn fragments_made() -> u64 {
    snmp("Ip", "FragCreates")
}

/// One of the kernel's counters, over IPv4 and IPv6.
fn snmp(protocol: &str, counter: &str) -> u64 {
    let [v4, v6] = ["/proc/net/snmp", "/proc/net/snmp6"].map(|file| fs::read_to_string(file).unwrap_or_default());
    let mut rows =
        v4.lines().filter_map(|line| line.strip_prefix(protocol)?.strip_prefix(':')).map(str::split_whitespace);
    let v4 =
        rows.next().zip(rows.next()).and_then(|(names, values)| names.zip(values).find(|(name, _)| *name == counter));
    let v6 = v6.lines().find_map(|line| line.strip_prefix(&format!("{protocol}6{counter} ")));
    v4.map(|(_, value)| value).into_iter().chain(v6).filter_map(|value| value.trim().parse::<u64>().ok()).sum()
}

/// The smallest round trip, in microseconds, and the retransmitted segments of each TCP connection between these ends.
pub fn tcp_statistics(local: SocketAddr, remote: SocketAddr) -> io::Result<Vec<(u32, u32)>> {
    let mut header = inet_diag::ReqV2 {
        family: family(local.ip()),
        protocol: TCP,
        ext: INET_DIAG_INFO,
        states: ESTABLISHED,
        ..Default::default()
    };
    header.sockid.set_sport(local.port());
    header.sockid.set_dport(remote.port());
    query(&inet_diag::Request::new().op_tcp_diag_dump(&header), |(_, attrs)| {
        attrs.get_tcp_info().ok().map(|info| (info.min_rtt, info.total_retrans))
    })
}
