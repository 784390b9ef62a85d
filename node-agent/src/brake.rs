//! The brake: a file on the host, which works when nothing else does, or an annotation on the Node.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use meshpath_crds::NodeSpec;

/// `meshpath-agent revert` makes the file a link to this name, to have the running agent do the work.
const REVERT: &str = "revert";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Brake {
    /// Change nothing.
    Hold,
    /// Undo everything, and then change nothing.
    Revert,
}

pub struct BrakeFile(pub PathBuf);

impl BrakeFile {
    pub fn within(state_dir: &Path) -> Self {
        Self(state_dir.join("paused"))
    }

    pub fn read(&self) -> Option<Brake> {
        // A link needs no block of its own, so it can be made on a full disk.
        let reverts = fs::read_link(&self.0).is_ok_and(|target| target == Path::new(REVERT));
        if reverts { Some(Brake::Revert) } else { self.0.exists().then_some(Brake::Hold) }
    }

    pub fn or_annotation(&self, spec: &NodeSpec) -> Option<Brake> {
        self.read().or(spec.cluster.paused.then_some(Brake::Hold))
    }

    /// It takes the place of a plain pause in one step.
    pub fn ask_for_revert(&self) -> io::Result<()> {
        let draft = self.0.with_extension("new");
        let _ = fs::remove_file(&draft);
        std::os::unix::fs::symlink(REVERT, &draft)?;
        fs::rename(draft, &self.0)
    }
}
