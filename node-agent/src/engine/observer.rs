//! A condition that no section enforces: it is looked for while a section that it belongs to is given.

use std::time::Duration;

use meshpath_crds::{ConditionType, Section};
use strum::IntoEnumIterator;

use super::{Change, Finding, Orders, Published, Report, Worker};
use crate::{error::Error, host::Host};

pub trait Observer: Default + Send + 'static {
    const CONDITION: ConditionType;
    const WAKES_ON: &'static [Change];
    const PERIOD: Duration;

    fn look(&mut self, orders: &Orders, host: &Host) -> Result<Finding, Error>;
}

#[derive(Default)]
pub struct Watch<O>(O);

impl<O: Observer> Watch<O> {
    pub fn boxed() -> Box<dyn Worker> {
        Box::new(Self::default())
    }
}

impl<O: Observer> Worker for Watch<O> {
    fn name(&self) -> &'static str {
        O::CONDITION.into()
    }

    fn wakes_on(&self) -> &'static [Change] {
        O::WAKES_ON
    }

    fn period(&self) -> Duration {
        O::PERIOD
    }

    fn pass(&mut self, orders: &Orders, host: &Host) -> Report {
        let applies = Section::iter().any(|s| s.conditions().contains(&O::CONDITION) && orders.spec.get(s).is_some());
        if !applies {
            // What it has gathered would otherwise grow with nobody to read it.
            self.0 = O::default();
        }
        let finding = applies.then(|| self.0.look(orders, host).unwrap_or_else(Finding::from));
        Report {
            serial: orders.serial,
            condition: O::CONDITION,
            finding,
            delivery: None,
            published: Published::default(),
        }
    }
}
