//! From an nftables transaction to the process behind it.

use super::TABLE;
use crate::{
    engine::THREAD_PREFIX,
    host::{Event, Host},
    kernel::{events::Commit, process},
};

/// A process that changed the guard's table, or rewrote the filter table.
pub struct Suspect<'a> {
    pid: i32,
    name: &'a str,
    rewrote_filter: bool,
}

impl<'a> Suspect<'a> {
    /// Notes any damage at once, so that the repair can name its cause.
    pub fn of(commit: &'a Commit, host: &Host) -> Option<Self> {
        let (pid, name) = commit.writer.as_ref()?;
        let foreign = !name.starts_with(THREAD_PREFIX);
        let damages = foreign && commit.tables.iter().any(|table| table.as_bytes() == TABLE.to_bytes());
        if damages {
            host.writers.lock().damaged_by(name);
        }
        (damages || commit.rewrites_filter).then_some(Self { pid: *pid, name, rewrote_filter: commit.rewrites_filter })
    }

    /// Looks for its parent, and reports it if it has a habit.
    pub fn trace(self, host: &Host) {
        let parent = process::parent_name(self.pid, self.name);
        if let Some(news) = host.writers.lock().saw(self.name, parent, self.rewrote_filter) {
            host.warn(Event::FilterRewritten, &news);
        }
    }
}
