//! Processes, through `/proc`.

use std::{collections::BTreeMap, fs, io, path::Path};

/// An open file of another process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Descriptor {
    pub pid: i32,
    pub fd: i32,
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
