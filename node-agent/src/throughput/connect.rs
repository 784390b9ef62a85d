//! The connections of one run. Every wait has a deadline, and only the scheduled peer is served.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{IpAddr, SocketAddr, TcpListener, TcpStream},
    time::{Duration, Instant},
};

use rustix::net::{AddressFamily, SocketType, sockopt};
use serde::{Serialize, de::DeserializeOwned};

/// For any one step between two ends that have met.
pub const PATIENCE: Duration = Duration::from_secs(5);
const REDIAL: Duration = Duration::from_millis(200);
const MAX_MESSAGE: u64 = 4096;

pub enum Role {
    Client { from: IpAddr, to: SocketAddr },
    Server { listener: TcpListener, peer: IpAddr },
}

impl Role {
    pub fn new(is_client: bool, own: IpAddr, peer: IpAddr, port: u16) -> io::Result<Self> {
        Ok(if is_client {
            Self::Client { from: own, to: (peer, port).into() }
        } else {
            Self::Server { listener: TcpListener::bind((own, port))?, peer }
        })
    }

    /// The next connection with the peer.
    pub fn meet(&self, patience: Duration) -> io::Result<TcpStream> {
        let start = Instant::now();
        let mut last_error = io::ErrorKind::TimedOut.into();
        while let Some(left) = patience.checked_sub(start.elapsed()).filter(|left| !left.is_zero()) {
            match self.attempt(left) {
                Ok(Some(stream)) => {
                    stream.set_read_timeout(Some(PATIENCE))?;
                    stream.set_write_timeout(Some(PATIENCE))?;
                    return Ok(stream);
                }
                // The server may not have been told of the run yet.
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                    last_error = error;
                    std::thread::sleep(REDIAL);
                }
                Err(error)
                    if error.kind() != io::ErrorKind::WouldBlock
                        && error.raw_os_error() != Some(rustix::io::Errno::INPROGRESS.raw_os_error()) =>
                {
                    return Err(error);
                }
                _ => {}
            }
        }
        Err(last_error)
    }

    fn attempt(&self, patience: Duration) -> io::Result<Option<TcpStream>> {
        match self {
            Self::Client { from, to } => {
                let family = if from.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
                let socket = rustix::net::socket(family, SocketType::STREAM, None)?;
                sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, Some(patience))?;
                rustix::net::bind(&socket, &SocketAddr::new(*from, 0))?;
                rustix::net::connect(&socket, to)?;
                Ok(Some(socket.into()))
            }
            Self::Server { listener, peer } => {
                sockopt::set_socket_timeout(listener, sockopt::Timeout::Recv, Some(patience))?;
                let (stream, from) = listener.accept()?;
                Ok((from.ip() == *peer).then_some(stream))
            }
        }
    }
}

/// Sends one value as a line of JSON, and reads the peer's.
pub fn exchange<T: Serialize + DeserializeOwned>(mut control: &TcpStream, ours: &T) -> io::Result<T> {
    control.write_all(format!("{}\n", serde_json::to_string(ours)?).as_bytes())?;
    let mut line = Vec::new();
    // A larger buffer could swallow the start of the next message.
    BufReader::with_capacity(1, control.take(MAX_MESSAGE)).read_until(b'\n', &mut line)?;
    serde_json::from_slice(&line).map_err(|_| io::Error::other("the peer broke off"))
}
