//! The state file: what the agent must remember to protect its node alone, and to undo its changes.
//!
//! It is written atomically, and before the change that it records.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use meshpath_crds::{Assignment, NodeSpec, node::Cluster, throughput::Outcome};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    engine::Baseline,
    error::{Context, Error},
    guard,
};

const VERSION: u32 = 1;
const FILE: &str = "state.json";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    version: u32,
    boot_id: String,
    pub cluster: Cluster,
    pub sections: BTreeMap<String, Slot>,
    /// By the name of the setting.
    originals: BTreeMap<String, Original>,
    pub guard: guard::Memory,
    /// The last few throughput runs, newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<Outcome>,
    /// For each section that is on trial.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub baselines: BTreeMap<String, Baseline>,
}

/// The specs of one section.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Slot {
    /// The last good one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confirmed: Option<Assignment>,
    /// The one that is being tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<Assignment>,
    /// The one that was rolled back, which is not tried again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected: Option<Rejected>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rejected {
    pub hash: String,
    /// What the node could not reach under it.
    pub lost: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Original {
    found: u64,
    /// The values that are ours. There can be two, because the agent may be killed between recording and writing.
    written: Vec<u64>,
}

impl State {
    fn parse(json: &[u8], boot_id: String) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let Header { version } = serde_json::from_slice(json)?;
        if version != VERSION {
            return Err(io::Error::other(format!("it has format {version}, and this agent reads format {VERSION}")));
        }
        let mut state: Self = serde_json::from_slice(json)?;
        if state.boot_id != boot_id {
            state.originals.clear();
            // The reboot may have been its doing.
            state.sections.values_mut().for_each(|slot| slot.pending = None);
        }
        Ok(Self { boot_id, ..state })
    }

    /// Notes that a setting is about to go from `current` to `next`.
    pub fn record(&mut self, setting: &str, current: u64, next: u64) {
        let original = self.originals.entry(setting.to_owned()).or_insert(Original { found: current, written: vec![] });
        original.written.retain(|&value| value == current);
        original.written.push(next);
    }

    /// The value to put back, unless someone else has changed the setting since we did.
    pub fn original(&self, setting: &str, current: u64) -> Option<u64> {
        self.originals.get(setting).filter(|original| original.written.contains(&current)).map(|o| o.found)
    }

    pub fn forget(&mut self, setting: &str) {
        self.originals.remove(setting);
    }

    /// The recorded settings whose names have this prefix, without it.
    pub fn recorded(&self, prefix: &str) -> Vec<String> {
        self.originals.keys().filter_map(|name| name.strip_prefix(prefix)).map(str::to_owned).collect()
    }

    /// Forgets each setting whose name has this prefix, unless it is still to be found.
    pub fn forget_gone(&mut self, prefix: &str, present: &[String]) {
        self.originals.retain(|name, _| !name.starts_with(prefix) || present.contains(name));
    }

    /// The last good spec of each section.
    pub fn confirmed(&self) -> NodeSpec {
        self.spec(|slot| slot.confirmed.as_ref())
    }

    /// The same, with any trial that was cut short. Left untried, a harmful spec would stay in force for good.
    pub fn resumed(&self) -> NodeSpec {
        self.spec(|slot| slot.pending.as_ref().or(slot.confirmed.as_ref()))
    }

    fn spec(&self, pick: fn(&Slot) -> Option<&Assignment>) -> NodeSpec {
        let sections = self.sections.iter().filter_map(|(name, slot)| Some((name.clone(), pick(slot)?.clone())));
        NodeSpec { cluster: self.cluster.clone(), sections: sections.collect(), ..NodeSpec::default() }
    }
}

pub struct Store {
    /// The folder, held open and locked. A store in memory has none.
    dir: Option<(PathBuf, File)>,
    state: Mutex<State>,
}

impl Store {
    /// A copy in memory, which is empty where the file cannot be read.
    pub fn copy_of(dir: &Path) -> Self {
        Self { dir: None, state: Mutex::new(load(dir).unwrap_or_default()) }
    }

    pub fn open(dir: &Path) -> Result<Self, Error> {
        let shown = dir.display();
        create_dir(dir)?;
        let lock = File::open(dir).to(format!("open {shown}"))?;
        lock.try_lock().to(format!("lock {shown}, which another meshpath-agent is using"))?;

        Ok(Self { dir: Some((dir.to_owned(), lock)), state: Mutex::new(load(dir)?) })
    }

    pub fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.state.lock())
    }

    /// Changes the state and saves it. After an error it is as it was.
    pub fn update(&self, change: impl FnOnce(&mut State)) -> Result<(), Error> {
        let mut state = self.state.lock();
        let mut next = state.clone();
        change(&mut next);
        if let Some((dir, _)) = self.dir.as_ref().filter(|_| next != *state) {
            serde_json::to_vec_pretty(&next)
                .map_err(io::Error::from)
                .and_then(|json| replace_file(dir, FILE, &json))
                .to(format!("save {}", dir.join(FILE).display()))?;
        }
        *state = next;
        Ok(())
    }
}

pub fn create_dir(dir: &Path) -> Result<(), Error> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(dir).to(format!("create {}", dir.display()))
}

fn load(dir: &Path) -> Result<State, Error> {
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").to("read the boot id")?.trim().to_owned();
    match fs::read(dir.join(FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Ok(State { version: VERSION, boot_id, ..State::default() })
        }
        read => read.and_then(|json| State::parse(&json, boot_id)).to(format!(
            "read {}/{FILE} (restore it, or move it away to give up the original values that it holds)",
            dir.display()
        )),
    }
}

/// Replaces a file, readable by its owner alone, in one step that survives a loss of power.
pub fn replace_file(dir: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    // One fixed name is safe under the lock, and leaves no litter after a kill.
    let draft = dir.join(format!("{name}.new"));
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(draft, dir.join(name))?;
    File::open(dir)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURE: &[u8] = include_bytes!("../tests/fixtures/state-v1.json");

    #[test]
    fn format_1_opens_whole() {
        let state = State::parse(FIXTURE, "boot-1".into()).unwrap();
        assert_eq!(state.original("net.core.rmem_max", 7_500_000), Some(212_992));
        assert_eq!(serde_json::json!(state), serde_json::from_slice::<serde_json::Value>(FIXTURE).unwrap());
    }

    #[test]
    fn originals_from_an_earlier_boot_are_void_and_specs_are_not() {
        let state = State::parse(FIXTURE, "boot-2".into()).unwrap();
        assert_eq!(state.original("net.core.rmem_max", 7_500_000), None);
        assert!(state.sections["guard"].confirmed.is_some());
    }

    #[test]
    fn a_newer_or_damaged_file_is_an_error() {
        assert!(State::parse(br#"{"version": 2}"#, String::new()).unwrap_err().to_string().contains("format 2"));
        assert!(State::parse(&FIXTURE[..90], String::new()).is_err());
        assert!(State::parse(b"{}", String::new()).is_err());
    }

    #[test]
    fn the_first_value_is_restored_whether_or_not_a_second_write_happened() {
        let mut state = State::default();
        state.record("x", 1, 2);
        state.record("x", 2, 3);
        assert_eq!([2, 3, 4].map(|current| state.original("x", current)), [Some(1), Some(1), None]);
    }

    #[test]
    fn a_second_agent_cannot_take_the_folder() {
        let dir = tempfile::tempdir().unwrap();
        let _first = Store::open(dir.path()).unwrap();
        assert!(Store::open(dir.path()).err().unwrap().to_string().contains("another meshpath-agent"));
    }
}
