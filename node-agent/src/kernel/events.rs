//! The kernel's announcements. Each reader blocks until there is something to say.

use std::io;

use netlink_bindings::{consts, nftables};
use netlink_socket2::MulticastSocketRaw;
use rustix::io::Errno;

use super::netlink::text;

const NFNLGRP_NFTABLES: u32 = 7;
const NFT_MSG_DELTABLE: u16 = 2;
const NFT_MSG_DELRULE: u16 = 8;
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
    /// It replaced the filter table, or deleted from its INPUT chain. kube-proxy's own syncs do neither.
    pub rewrites_filter: bool,
    /// The pid, as the first PID namespace counts, and the name of the thread that made it. Nothing, where
    /// announcements were dropped, so that any table may have changed.
    pub writer: Option<(i32, String)>,
}

pub struct Commits(MulticastSocketRaw);

impl Commits {
    pub fn subscribe() -> io::Result<Self> {
        subscribe(consts::NETLINK_NETFILTER, &[NFNLGRP_NFTABLES]).map(Self)
    }

    pub fn wait(&mut self) -> io::Result<Commit> {
        let mut commit = Commit::default();
        loop {
            let Some((kind, body)) = receive(&mut self.0)? else { return Ok(commit) };
            if kind & 0xff == NFT_MSG_NEWGEN {
                let (_, writer) = nftables::OpGetgenDo::decode_request(body);
                let pid = writer.get_proc_pid().unwrap_or_default().cast_signed();
                return Ok(Commit {
                    writer: Some((pid, writer.get_proc_name().map(text).unwrap_or_default())),
                    ..commit
                });
            }
            // Every kind of object gives its table's name as its first attribute, just as a table does.
            let Ok(table) = nftables::OpNewtableDo::decode_request(body).1.get_name() else { continue };
            commit.rewrites_filter |= table == c"filter"
                && match kind & 0xff {
                    NFT_MSG_DELTABLE => true,
                    NFT_MSG_DELRULE => {
                        nftables::OpNewruleDo::decode_request(body).1.get_chain().is_ok_and(|chain| chain == c"INPUT")
                    }
                    _ => false,
                };
            if !commit.tables.iter().any(|known| known.as_bytes() == table.to_bytes()) {
                commit.tables.push(text(table));
            }
        }
    }
}
