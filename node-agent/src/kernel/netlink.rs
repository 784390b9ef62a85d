//! Requests and replies, on one socket for each thread.

use std::{cell::RefCell, ffi::CStr, io, net::IpAddr};

use netlink_bindings::traits::{NetlinkChained, NetlinkRequest};
use netlink_socket2::NetlinkSocket;

pub const AF_INET: u8 = 2;
pub const AF_INET6: u8 = 10;
pub const UDP: u8 = 17;

thread_local! {
    // Kept open, because closing a netfilter socket waits for the kernel to free the last transaction.
    static SOCKET: RefCell<NetlinkSocket> = RefCell::default();
}

/// Sends a request, and collects what `read` makes of each reply.
pub fn query<R: NetlinkRequest, T>(
    request: &R,
    mut read: impl FnMut(R::ReplyType<'_>) -> Option<T>,
) -> io::Result<Vec<T>> {
    SOCKET.with_borrow_mut(|socket| {
        let mut replies = socket.request(request)?;
        let mut items = Vec::new();
        while let Some(reply) = replies.recv() {
            items.extend(read(reply?));
        }
        Ok(items)
    })
}

/// Sends a request that changes something, and waits for its acknowledgement.
pub fn command<R: NetlinkRequest>(request: &R) -> io::Result<()> {
    query(request, |_| Some(())).map(drop)
}

pub fn family(address: IpAddr) -> u8 {
    if address.is_ipv4() { AF_INET } else { AF_INET6 }
}

/// Sends a batch that `build` numbers from the given sequence number, and waits until all of it is acknowledged.
pub fn batch<B: NetlinkChained + Send + Sync>(build: impl FnOnce(u32) -> B) -> io::Result<()> {
    SOCKET.with_borrow_mut(|socket| {
        let batch = build(socket.reserve_seq(1024));
        let result = socket.request_chained(&batch).and_then(|mut replies| Ok(replies.recv_all()?));
        if result.is_err() {
            // The kernel queues an error for each failed message, and they would fill the socket.
            *socket = NetlinkSocket::new();
        }
        result
    })
}

pub fn text(name: &CStr) -> String {
    name.to_string_lossy().into_owned()
}
