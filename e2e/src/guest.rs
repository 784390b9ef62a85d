//! A QEMU guest, for what a namespace cannot show: machine-wide sysctls, and modules that this kernel may lack.

use std::{path::PathBuf, process::Command};

use crate::Output;

/// Boots a guest, runs `script` in it under busybox's `sh -eu` with the static `binaries` on PATH, and powers it off.
/// The script's standard error is part of `stdout`.
pub fn run(script: &str, binaries: &[PathBuf]) -> Output {
    Output::of("the guest's script", Command::new(crate::script("guest.sh")).arg("/dev/stdin").args(binaries), script)
}
