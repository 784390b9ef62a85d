//! Waiting for a condition, with a deadline.

use std::{
    fmt::Debug,
    thread,
    time::{Duration, Instant},
};

/// Far longer than any step needs, since only a failing scenario ever waits it out.
const DEADLINE: Duration = Duration::from_secs(90);

/// Looks until `accept` is satisfied, and returns what it saw. A timeout shows the last sight.
#[track_caller]
pub fn until<T: Debug>(what: &str, mut look: impl FnMut() -> T, accept: impl Fn(&T) -> bool) -> T {
    let start = Instant::now();
    loop {
        let seen = look();
        if accept(&seen) {
            return seen;
        }
        assert!(start.elapsed() < DEADLINE, "waited {DEADLINE:?} for {what}, and last saw {seen:#?}");
        // Quick at first, then slow enough to leave the CPU to what is being waited for.
        thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_secs(1)));
    }
}

/// Looks until it sees `expected`.
#[track_caller]
pub fn until_eq<T: Debug + PartialEq<U>, U: Debug + ?Sized>(what: &str, look: impl FnMut() -> T, expected: &U) {
    until(&format!("{what} to be {expected:?}"), look, |seen| seen == expected);
}
