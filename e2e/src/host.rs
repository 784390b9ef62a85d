//! Running commands in one part of a lab.

use std::{
    io::{Seek, Write},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use serde_json::Value;

use crate::{checkout, script, wait};

/// The LAN's router, a node or a pod. Commands run under bash, with the lab's tools on PATH and, outside pods, with
/// MeshPath's programs too and the checkout as the working directory.
#[derive(Debug, Clone)]
pub struct Host {
    lab: String,
    /// The arguments of `lab/in.sh` that lead here.
    way_in: Vec<String>,
    logs: &'static str,
}

/// What a command did.
#[derive(Debug)]
pub struct Output {
    pub command: String,
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A program left running on a host. It ends with the lab, if not stopped before.
pub struct Daemon {
    host: Host,
    pid: String,
    log: String,
}

impl Host {
    pub(crate) fn new(lab: &str, part: &str) -> Self {
        Self { lab: lab.to_owned(), way_in: vec![part.to_owned()], logs: "$HOME/log" }
    }

    pub(crate) fn through(mut self, command: &[&str]) -> Self {
        self.way_in.extend(command.iter().map(ToString::to_string));
        Self { logs: "/tmp", ..self }
    }

    /// Runs commands that must succeed, and returns their output.
    #[track_caller]
    pub fn sh(&self, commands: &str) -> String {
        self.try_sh(commands).success()
    }

    pub fn try_sh(&self, commands: &str) -> Output {
        self.feed(commands, "")
    }

    /// Runs commands with `input` as their standard input.
    pub fn feed(&self, commands: &str, input: &str) -> Output {
        let mut command = Command::new(script("in.sh"));
        command.env("MESHPATH_LAB", &self.lab).current_dir(checkout()).args(&self.way_in);
        command.args(["timeout", "300", "bash", "--norc", "-euo", "pipefail", "-c", commands]);
        Output::of(commands, &mut command, input)
    }

    #[track_caller]
    pub fn json(&self, commands: &str) -> Value {
        let text = self.sh(commands);
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("`{commands}` gave no JSON ({error}):\n{text}"))
    }

    /// Replaces a file in one step. Each node has its own /run, /etc and /var/lib; other paths are this machine's.
    #[track_caller]
    pub fn write(&self, path: &str, content: &str) {
        self.feed(&format!("cat >{path}.new; mv {path}.new {path}"), content).success();
    }

    /// Repeats commands until they succeed.
    #[track_caller]
    pub fn wait_for(&self, commands: &str) -> String {
        wait::until("a command to succeed", || self.try_sh(commands), Output::succeeded).stdout
    }

    #[track_caller]
    pub fn spawn(&self, command: &str) -> Daemon {
        static SPAWNED: AtomicU32 = AtomicU32::new(0);
        let log = format!("{}/$HOSTNAME-spawned-{}.log", self.logs, SPAWNED.fetch_add(1, Ordering::Relaxed));
        let pid = self.sh(&format!(": >{log}; setsid {command} </dev/null >{log} 2>&1 & echo $!"));
        Daemon { host: self.clone(), pid, log }
    }

    /// All that MeshPath might change on a node, without counters: the ruleset and the network sysctls that it could
    /// have a reason to touch. Sorted, since kube-proxy reorders its chains when it rewrites them.
    pub fn snapshot(&self) -> Vec<String> {
        let text = self.sh("nft --stateless list ruleset; sysctl --all --pattern '^net[.](core|ipv[46][.]conf[.]all)'");
        let mut lines: Vec<_> = text.lines().map(|line| line.trim().to_owned()).collect();
        lines.sort();
        lines
    }

    /// Waits until the node is as it was at an earlier [`snapshot`](Self::snapshot).
    #[track_caller]
    pub fn wait_until_back_at(&self, earlier: &[String]) {
        let differences = || {
            let now = self.snapshot();
            let added = now.iter().filter(|line| !earlier.contains(line)).map(|line| format!("+ {line}"));
            added.chain(earlier.iter().filter(|line| !now.contains(line)).map(|line| format!("- {line}"))).collect()
        };
        wait::until(&format!("{} to be as it was", self.way_in[0]), differences, Vec::<String>::is_empty);
    }

    /// The sum of the samples that start with `series`, from the agent that serves metrics at `address`.
    pub fn metric(&self, address: &str, series: &str) -> f64 {
        let page = self.wait_for(&format!("curl -fsS http://{address}:9587/metrics"));
        page.lines()
            .filter(|line| line.starts_with(series))
            .filter_map(|l| l.rsplit(' ').next()?.parse::<f64>().ok())
            .sum()
    }

    pub fn has_guard(&self) -> bool {
        self.sh("nft list tables").lines().any(|line| line == "table inet meshpath")
    }

    /// The packets that the guard has dropped, over all its counters.
    #[track_caller]
    pub fn guard_drops(&self) -> u64 {
        let listed = self.json("nft --json list counters table inet meshpath");
        listed["nftables"].as_array().unwrap().iter().filter_map(|item| item["counter"]["packets"].as_u64()).sum()
    }
}

impl Output {
    pub fn of(name: &str, command: &mut Command, input: &str) -> Self {
        // A file, where a pipe could fill up while the command's output does.
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
        let output = command.stdin(file).output().unwrap_or_else(|error| panic!("could not run `{name}`: {error}"));
        let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        Self { command: name.to_owned(), status: output.status.code(), stdout, stderr }
    }

    pub fn succeeded(&self) -> bool {
        self.status == Some(0)
    }

    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        self.exits_with(0).stdout
    }

    #[track_caller]
    pub fn exits_with(self, expected: i32) -> Self {
        let Self { command, status, stdout, stderr } = &self;
        assert!(*status == Some(expected), "`{command}` exited with {status:?}, not {expected}:\n{stdout}\n{stderr}");
        self
    }
}

impl Daemon {
    /// All that it has printed so far.
    pub fn log(&self) -> String {
        self.host.sh(&format!("cat {}", self.log))
    }

    pub fn pid(&self) -> &str {
        &self.pid
    }

    /// Sends it SIGTERM, waits for it to exit, and returns all that it printed.
    #[track_caller]
    pub fn stop(self) -> String {
        assert!(self.host.try_sh(&format!("kill {}", self.pid)).succeeded(), "it had already exited:\n{}", self.log());
        self.host.wait_for(&format!("test ! -e /proc/{}/exe", self.pid));
        self.log()
    }
}
