//! One question to one DNS server, with no cache or search list in between.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket},
    time::Duration,
};

use hickory_proto::{
    op::{Edns, Message, Query},
    rr::{Name, Record, RecordType},
};

const TIMEOUT: Duration = Duration::from_secs(1);
const ATTEMPTS: usize = 3;
const MAX_REPLY: u16 = 1232;

/// The answer section of the reply.
pub fn ask(server: IpAddr, name: &str, kind: RecordType) -> io::Result<Vec<Record>> {
    let mut question = Message::query();
    let mut edns = Edns::new();
    edns.set_max_payload(MAX_REPLY);
    question.metadata.recursion_desired = true;
    question
        .add_query(Query::query(Name::from_ascii(format!("{name}.")).map_err(io::Error::other)?, kind))
        .set_edns(edns);

    let local: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((local, 0))?;
    socket.connect((server, 53))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    let mut buffer = [0; MAX_REPLY as usize];
    for _ in 0..ATTEMPTS {
        socket.send(&question.to_vec().map_err(io::Error::other)?)?;
        match socket.recv(&mut buffer) {
            Ok(len) => match Message::from_vec(&buffer[..len]).map_err(io::Error::other)? {
                reply if reply.metadata.id == question.metadata.id => return Ok(reply.answers),
                _ => {}
            },
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}
