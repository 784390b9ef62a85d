//! A QEMU guest, for what a namespace cannot show: machine-wide sysctls, and modules that this kernel may lack.

use std::process::Command;

use crate::Output;

/// `retry COMMAND` waits for a command to succeed, up to a deadline.
const PRELUDE: &str = r#"
retry() { end=$(($(date +%s) + 90)); until eval "$1" >/tmp/retry 2>&1; do
  [ "$(date +%s)" -lt $end ] || { echo "timed out on: $1"; cat /tmp/retry /tmp/*.log; exit 1; }; sleep 0.3; done; }
"#;

/// Boots a guest, runs `script` in it under busybox's `sh -eu` with the named `programs` on PATH, and powers it off.
/// The script's standard error is part of `stdout`.
pub fn run(script: &str, programs: &[&str]) -> Output {
    Output::of(
        "the guest's script",
        Command::new(crate::script("guest.sh")).arg("/dev/stdin").args(programs),
        &format!("{PRELUDE}{script}"),
    )
}

/// What follows `label` and a colon on the first line of a guest's output that starts with them.
#[track_caller]
pub fn said<'a>(output: &'a str, label: &str) -> &'a str {
    let found = output.lines().find_map(|line| line.strip_prefix(label)?.strip_prefix(':'));
    found.unwrap_or_else(|| panic!("no `{label}:` in:\n{output}")).trim()
}
