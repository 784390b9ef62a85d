//! The kernel's announcements. Each reader blocks until there is something to say.

use std::io;

use netlink_bindings::{consts, nftables};
use netlink_socket2::MulticastSocketRaw;
use rustix::io::Errno;

use super::netlink::text;

const NFNLGRP_NFTABLES: u32 = 7;
const NFT_MSG_NEWGEN: u16 = 15;
/// Links, then IPv4 addresses and routes, then IPv6 addresses and routes.
const RTNL_GROUPS: [u32; 5] = [1, 5, 7, 9, 11];

fn subscribe(protocol: i32, groups: &[u32]) -> io::Result<MulticastSocketRaw> {
    let mut socket = MulticastSocketRaw::new(u16::try_from(protocol).map_err(io::Error::other)?)?;
    groups.iter().try_for_each(|&group| socket.listen(group))?;
    Ok(socket)
}

/// The next message's type and body, or nothing where the kernel dropped messages that we were too slow for.
fn receive(socket: &mut MulticastSocketRaw) -> io::Result<Option<(u16, &[u8])>> {
    match socket.recv().map_err(io::Error::from) {
        Ok((header, body)) => Ok(Some((header.message_type, body))),
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOBUFS | Errno::INTR)) => Ok(None),
        Err(error) => Err(error),
    }
}

pub struct NetworkChanges(MulticastSocketRaw);

impl NetworkChanges {
    pub fn subscribe() -> io::Result<Self> {
        subscribe(consts::NETLINK_ROUTE, &RTNL_GROUPS).map(Self)
    }

    pub fn wait(&mut self) -> io::Result<()> {
        receive(&mut self.0).map(drop)
    }
}

/// One nftables transaction.
#[derive(Debug, Default)]
pub struct Commit {
    /// The names of the tables that it changed.
    pub tables: Vec<String>,
    /// Announcements were dropped, so any table may have changed.
    pub incomplete: bool,
}

pub struct Commits(MulticastSocketRaw);

impl Commits {
    pub fn subscribe() -> io::Result<Self> {
        subscribe(consts::NETLINK_NETFILTER, &[NFNLGRP_NFTABLES]).map(Self)
    }

    pub fn wait(&mut self) -> io::Result<Commit> {
        let mut commit = Commit::default();
        loop {
            let Some((kind, body)) = receive(&mut self.0)? else {
                return Ok(Commit { incomplete: true, ..commit });
            };
            if kind & 0xff == NFT_MSG_NEWGEN {
                return Ok(commit);
            }
            // Every kind of object gives its table's name as its first attribute, just as a table does.
            let table = nftables::OpNewtableDo::decode_request(body).1.get_name().map(text);
            commit.tables.extend(table.ok().filter(|name| !commit.tables.contains(name)));
        }
    }
}
