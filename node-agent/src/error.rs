//! The ways in which the agent's work fails.

use std::io;

use meshpath_crds::{Reason, condition::NodeReason};

use crate::engine::Finding;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command line or the policy file is wrong.
    #[error("{0}")]
    Input(String),
    /// A valid section would harm this host. It is returned before anything is changed.
    #[error("{}", .0.message)]
    Refused(Box<Finding>),
    #[error("cannot {action}: {source}{}", hint(source))]
    Host { action: String, source: io::Error },
}

fn hint(error: &io::Error) -> &'static str {
    if error.kind() == io::ErrorKind::PermissionDenied && !rustix::process::geteuid().is_root() {
        ". Run it as root"
    } else {
        ""
    }
}

/// Names the action that an I/O error belongs to.
pub trait Context<T> {
    fn to(self, action: impl Into<String>) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn to(self, action: impl Into<String>) -> Result<T, Error> {
        self.map_err(|source| Error::Host { action: action.into(), source: source.into() })
    }
}

impl From<Error> for Finding {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(finding) => *finding,
            other => Self::new(NodeReason::HostError, format!("{other}.")),
        }
    }
}

impl Error {
    /// Whether another agent holds the host.
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::Host { source, .. } if source.kind() == io::ErrorKind::WouldBlock)
    }

    pub fn refused(reason: impl Into<Reason>, message: impl Into<String>) -> Self {
        Self::Refused(Box::new(Finding::new(reason, message)))
    }
}
