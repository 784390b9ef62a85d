use meshpath_crds::guard::{Guard, GuardReason};
use serde_json::{Value, json};

use super::*;

/// Stands in for a host with one setting: the guarded port. It refuses port 13.
#[derive(Default)]
struct Recorder(Option<u16>);

impl Enforcer for Recorder {
    const SECTION: Section = Section::Guard;
    const WAKES_ON: &'static [Change] = &[];
    const PERIOD: Duration = Duration::MAX;
    type Settings = Guard;

    fn pass(&mut self, settings: &Guard, mode: Mode, _: &NodeSpec, _: &Host) -> Result<Finding, Error> {
        match settings.excluded_ports.as_ref().unwrap()[0].get() {
            13 => return Err(Error::refused(GuardReason::CoversUnderlay, "no")),
            port if mode == Mode::Enforce => self.0 = Some(port),
            _ => {}
        }
        Ok(Finding::new(GuardReason::Enforced, ""))
    }

    fn revert(&mut self, _: &Host) -> Result<(), Error> {
        self.0 = None;
        Ok(())
    }
}

struct Bench(Keeper<Recorder>, std::sync::Arc<Host>);

impl Bench {
    fn guarding_port_1() -> Self {
        let mut bench = Self(Keeper::default(), Host::for_tests());
        let applied = bench.give(Authority::Explicit, Some((Mode::Enforce, json!({"excludedPorts": [1]}))));
        assert_eq!(applied, (Some(DeliveryState::Applied), Some(1)));
        bench
    }

    fn give(&mut self, authority: Authority, given: Option<(Mode, Value)>) -> (Option<DeliveryState>, Option<u16>) {
        let mut spec = NodeSpec::default();
        spec.set(Section::Guard, given.map(|(mode, settings)| Assignment::new("p", mode, settings)));
        let report = self.0.pass(&Orders { spec, authority, serial: 0, brake: None, tries: false }, &self.1);
        (report.delivery.map(|delivery| delivery.state), self.0.enforcer.0)
    }
}

#[test]
fn a_refused_or_unreadable_spec_keeps_repairing_the_last_good_one() {
    for bad in [json!({"excludedPorts": [13]}), json!({"excludedPorts": [2], "fromTheFuture": true})] {
        let mut bench = Bench::guarding_port_1();
        bench.0.enforcer.0 = None;
        assert_eq!(
            bench.give(Authority::Explicit, Some((Mode::Enforce, bad))),
            (Some(DeliveryState::Refused), Some(1))
        );
    }
}

#[test]
fn only_an_explicit_spec_reverts() {
    let mut bench = Bench::guarding_port_1();
    assert_eq!(bench.give(Authority::Remembered, None).1, Some(1));
    assert_eq!(bench.give(Authority::ReadOnly, None).1, Some(1));
    assert_eq!(bench.give(Authority::Explicit, None), (None, None));
}

#[test]
fn moving_to_audit_reverts_and_still_reports() {
    let audit = Some((Mode::Audit, json!({"excludedPorts": [1]})));
    assert_eq!(Bench::guarding_port_1().give(Authority::Explicit, audit), (Some(DeliveryState::Applied), None));
}
