//! Numeric sysctls.

use std::{fs, io, path::PathBuf};

/// The folder where `/proc/sys` is mounted.
pub struct Sysctls(pub PathBuf);

/// A machine-wide sysctl, as this network namespace sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sysctl {
    Writable(u64),
    /// Every namespace but the first gets it read-only or, on older kernels, not at all.
    HostOnly(Option<u64>),
}

impl Sysctl {
    pub fn value(self) -> Option<u64> {
        match self {
            Self::Writable(value) => Some(value),
            Self::HostOnly(value) => value,
        }
    }
}

impl Sysctls {
    pub fn read(&self, name: &str) -> io::Result<Sysctl> {
        let path = self.path(name);
        if !path.exists() && path.parent().is_some_and(std::path::Path::exists) {
            return Ok(Sysctl::HostOnly(None));
        }
        let value = fs::read_to_string(&path)?.trim().parse().map_err(io::Error::other)?;
        let read_only = fs::metadata(&path)?.permissions().readonly();
        Ok(if read_only { Sysctl::HostOnly(Some(value)) } else { Sysctl::Writable(value) })
    }

    pub fn write(&self, name: &str, value: u64) -> io::Result<()> {
        fs::write(self.path(name), value.to_string())
    }

    fn path(&self, name: &str) -> PathBuf {
        // As for sysctl(8), slashes let a name hold an interface that has a dot in it.
        self.0.join(if name.contains('/') { name.to_owned() } else { name.replace('.', "/") })
    }
}
