//! `buffers`: floors for the kernel's socket buffer limits.

mod limits;

use std::time::Duration;

use meshpath_crds::{
    Mode, NodeSpec, Section,
    buffers::{Buffers as Settings, BuffersReason},
};

use self::limits::Limit;
use crate::{
    engine::{Change, Enforcer, Finding},
    error::Error,
    host::Host,
};

#[derive(Default)]
pub struct Buffers;

impl Enforcer for Buffers {
    const SECTION: Section = Section::Buffers;
    const WAKES_ON: &'static [Change] = &[];
    const PERIOD: Duration = Duration::from_secs(10);
    type Settings = Settings;

    fn pass(&mut self, settings: &Settings, mode: Mode, _: &NodeSpec, host: &Host) -> Result<Finding, Error> {
        let limits = limits::converge(settings, mode, host)?;
        Ok(limits::shortfall(&limits).unwrap_or_else(|| {
            let values: Vec<_> = limits.iter().map(Limit::to_string).collect();
            Finding::new(BuffersReason::Sized, format!("Every floor is met. {}", values.join(" ")))
        }))
    }

    fn revert(&mut self, host: &Host) -> Result<(), Error> {
        limits::converge(&Settings::default(), Mode::Enforce, host).map(drop)
    }
}
