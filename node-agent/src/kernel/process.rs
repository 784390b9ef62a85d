//! Processes, through `/proc`.

use std::{collections::BTreeMap, fs, io, os::fd::OwnedFd, path::Path};

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// An open file of another process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Descriptor {
    pub pid: i32,
    pub fd: i32,
}

impl Descriptor {
    /// Our own handle on the same socket. The number may have been reused since, so the inode is checked.
    pub fn borrow(self, inode: u32) -> io::Result<OwnedFd> {
        let process = pidfd_open(Pid::from_raw(self.pid).ok_or(io::ErrorKind::NotFound)?, PidfdFlags::empty())?;
        let file = pidfd_getfd(process, self.fd, PidfdGetfdFlags::empty())?;
        if rustix::fs::fstat(&file)?.st_ino == u64::from(inode) {
            Ok(file)
        } else {
            Err(io::ErrorKind::NotFound.into())
        }
    }
}

/// The name of the parent of a process with this name, while that is still running.
pub fn parent_name(pid: i32, child: &str) -> Option<String> {
    // On a node that is a container, a pid that the kernel announces belongs to another namespace.
    let pid = if name(pid).as_deref() == Some(child) { pid } else { *named(child).ok()?.last()? };
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    name(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?)
}

/// A process's short name, or nothing if it has exited.
pub fn name(pid: i32) -> Option<String> {
    Some(fs::read_to_string(format!("/proc/{pid}/comm")).ok()?.trim_end().to_owned())
}

pub fn named(wanted: &str) -> io::Result<Vec<i32>> {
    Ok(numbered("/proc")?.filter(|&pid| name(pid).as_deref() == Some(wanted)).collect())
}

/// The sockets that these processes hold, by inode.
pub fn sockets_of(pids: Vec<i32>) -> io::Result<BTreeMap<u32, Descriptor>> {
    let mut sockets = BTreeMap::new();
    for pid in pids {
        for fd in unless_gone(numbered(format!("/proc/{pid}/fd")))?.into_iter().flatten() {
            let target = unless_gone(fs::read_link(format!("/proc/{pid}/fd/{fd}")))?;
            let inode = target.and_then(|t| t.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok());
            sockets.extend(inode.map(|inode: u32| (inode, Descriptor { pid, fd })));
        }
    }
    Ok(sockets)
}

fn numbered(dir: impl AsRef<Path>) -> io::Result<impl Iterator<Item = i32>> {
    Ok(fs::read_dir(dir)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

/// A process or descriptor that has just gone is an absence. A refusal to show it is an error.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(error),
        other => Ok(other.ok()),
    }
}
