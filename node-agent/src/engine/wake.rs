//! Turns the kernel's announcements into passes of the workers that care.

use std::{
    io,
    sync::{Arc, mpsc},
    time::Duration,
};

use parking_lot::Mutex;

use super::spawn;
use crate::{
    error::{Context, Error},
    guard,
    host::Host,
    kernel::{
        events::{Commits, NetworkChanges},
        nftables,
    },
};

/// A pod that starts brings a dozen announcements. The first is acted on at once, and the rest together.
const NETWORK_SETTLE: Duration = Duration::from_millis(200);

const BRAKE_POLL: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// A link, an address or a route.
    Network,
    /// One of our nftables tables.
    Nftables,
    RunFinished,
    /// A trial has moved on. Every worker hears this.
    Trial,
}

/// One bell for each worker. Rings that come during a pass add up to one more pass.
#[derive(Default)]
pub struct Bells(Mutex<Vec<(&'static [Change], mpsc::SyncSender<()>)>>);

impl Bells {
    pub fn subscribe(&self, changes: &'static [Change]) -> mpsc::Receiver<()> {
        let (bell, ear) = mpsc::sync_channel(1);
        self.0.lock().push((changes, bell));
        ear
    }

    pub fn ring(&self, change: Change) {
        for (_, bell) in
            self.0.lock().iter().filter(|(changes, _)| change == Change::Trial || changes.contains(&change))
        {
            let _ = bell.try_send(());
        }
    }

    pub fn ring_all(&self) {
        for (_, bell) in self.0.lock().iter() {
            let _ = bell.try_send(());
        }
    }
}

pub fn listen(host: &Arc<Host>) -> Result<(), Error> {
    watch_brake(host.clone())?;
    listen_to_network(host.clone())?;
    listen_to_nftables(host.clone())
}

/// Each pass reads the file itself, so nothing is repaired after it appears. This is only to report it, and its end.
fn watch_brake(host: Arc<Host>) -> Result<(), Error> {
    let mut last = host.brake.read();
    forever("brake", move || {
        std::thread::sleep(BRAKE_POLL);
        let now = host.brake.read();
        if std::mem::replace(&mut last, now) != now {
            host.bells.ring_all();
        }
        Ok(())
    })
}

fn listen_to_nftables(host: Arc<Host>) -> Result<(), Error> {
    let mut commits = match Commits::subscribe() {
        Err(error) if nftables::is_unsupported(&error) => return Ok(()),
        other => other.to("subscribe to nftables changes")?,
    };
    forever("nft-events", move || {
        let commit = commits.wait()?;
        let suspect = guard::Suspect::of(&commit, &host);
        if commit.writer.is_none() || commit.tables.iter().any(|table| table.starts_with("meshpath")) {
            host.bells.ring(Change::Nftables);
        }
        // The repair does not wait for this look through /proc.
        if let Some(suspect) = suspect {
            suspect.trace(&host);
        }
        Ok(())
    })
}

fn listen_to_network(host: Arc<Host>) -> Result<(), Error> {
    let mut changes = NetworkChanges::subscribe().to("subscribe to link and route changes")?;
    let (notify, settle) = mpsc::sync_channel(1);
    forever("route-events", move || {
        changes.wait()?;
        let _ = notify.try_send(());
        Ok(())
    })?;
    spawn("route-settle", move || {
        for () in settle {
            host.forget_network();
            host.bells.ring(Change::Network);
            std::thread::sleep(NETWORK_SETTLE);
        }
    })
}

/// An agent that has gone deaf would report stale evidence, so it exits and is restarted.
fn forever(name: &'static str, mut step: impl FnMut() -> io::Result<()> + Send + 'static) -> Result<(), Error> {
    spawn(name, move || {
        loop {
            if let Err(error) = step() {
                tracing::error!(%error, source = name, "cannot read the kernel's announcements");
                std::process::exit(1);
            }
        }
    })
}
