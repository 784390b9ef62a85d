//! `net.core.rmem_max` and `wmem_max`.

use std::fmt;

use meshpath_crds::{
    Mode,
    buffers::{Buffers as Settings, BuffersReason, Bytes},
};

use crate::{
    engine::Finding,
    error::{Context, Error},
    host::Host,
    kernel::sysctl::Sysctl,
};

/// A limit that has a floor, as it was last read.
#[derive(Debug, Clone, Copy)]
pub struct Limit {
    pub name: &'static str,
    pub floor: Bytes,
    pub now: Sysctl,
}

impl Limit {
    fn is_met(&self) -> bool {
        self.now.value().is_some_and(|value| value >= self.floor.0)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.now.value() {
            Some(value) if self.is_met() => write!(f, "{} is {value}.", self.name),
            Some(value) => write!(f, "{} is {value}, below its floor of {}.", self.name, self.floor.0),
            None => write!(f, "{} is hidden, and its floor is {}.", self.name, self.floor.0),
        }
    }
}

/// In Enforce mode, raises each limit to its floor and restores each that has none.
pub fn converge(settings: &Settings, mode: Mode, host: &Host) -> Result<Vec<Limit>, Error> {
    let (mut limits, mut restored) = (Vec::new(), Vec::new());
    for (name, floor) in [("net.core.rmem_max", settings.rmem_max), ("net.core.wmem_max", settings.wmem_max)] {
        let read = || host.sysctls.read(name).to(format!("read {name}"));
        if let (Mode::Enforce, Sysctl::Writable(current)) = (mode, read()?) {
            let write = |value| host.sysctls.write(name, value).to(format!("set {name} to {value}"));
            match floor {
                Some(Bytes(floor)) if current < floor => {
                    host.store.update(|state| state.record(name, current, floor))?;
                    write(floor)?;
                }
                Some(_) => {}
                None => {
                    host.store.read(|state| state.original(name, current)).map(write).transpose()?;
                    restored.push(name);
                }
            }
        }
        if let Some(floor) = floor {
            limits.push(Limit { name, floor, now: read()? });
        }
    }
    // Last, so that a full disk does not stop a revert half way.
    host.store.update(|state| restored.into_iter().for_each(|name| state.forget(name)))?;
    Ok(limits)
}

/// The limits that are below their floors, if any are.
pub fn shortfall(limits: &[Limit]) -> Option<Finding> {
    let short: Vec<_> = limits.iter().filter(|limit| !limit.is_met()).collect();
    let evidence = short.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
    Some(match short.first()?.now {
        Sysctl::Writable(_) => Finding::new(BuffersReason::BelowFloor, format!("{evidence} Enforce mode raises it.")),
        Sysctl::HostOnly(_) => {
            let values = short.iter().map(|limit| format!("{}={}", limit.name, limit.floor.0)).collect::<Vec<_>>();
            let step = format!("This node is a container, so on its host, run: sysctl -w {}", values.join(" "));
            Finding::new(BuffersReason::SetOnHost, format!("{evidence} {step}"))
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(now: Sysctl) -> Option<&'static str> {
        shortfall(&[Limit { name: "net.core.rmem_max", floor: Bytes(8192), now }]).map(|finding| finding.reason.name)
    }

    #[test]
    fn a_container_is_told_to_ask_its_host_unless_the_floor_is_seen_to_be_met() {
        assert_eq!(judge(Sysctl::Writable(4096)), Some("BelowFloor"));
        assert_eq!(judge(Sysctl::HostOnly(Some(4096))), Some("SetOnHost"));
        assert_eq!(judge(Sysctl::HostOnly(None)), Some("SetOnHost"));
        assert_eq!(judge(Sysctl::HostOnly(Some(8192))), None);
    }
}
