//! Starting a lab, and making sure that it ends.

use std::{
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    process::{self, Child, Command, Stdio},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU32, Ordering},
    },
    thread,
};

use crate::{Host, Output, script};

/// The `hold.sh` of each running lab, by name. It takes its lab down when its input closes, however that comes about.
static HOLDERS: Mutex<Vec<(String, Child)>> = Mutex::new(Vec::new());

/// A running lab. Dropping it takes it down, after printing its statuses and logs if a scenario is failing.
pub struct Lab {
    name: String,
}

/// A lab yet to be started: the options of `lab/up.sh`, where a later one overrides an earlier.
#[must_use]
pub struct Plan(Vec<String>);

impl Lab {
    /// Nodes with kubelet, kube-proxy, the overlay and a toolbox pod each.
    pub fn cluster(nodes: u8) -> Plan {
        Plan::new("full", nodes)
    }

    /// etcd and kube-apiserver alone.
    pub fn api_server() -> Plan {
        Plan::new("api", 0)
    }

    /// Those two, and hosts with no kubelet, for [`Lab::spawn_agents`]. It starts sooner than a cluster.
    pub fn bare_cluster(nodes: u8) -> Plan {
        Plan::new("api", nodes)
    }

    /// Throwaway hosts on a LAN, with the overlay and no Kubernetes. They start in a fraction of a second.
    pub fn hosts(count: u8) -> Plan {
        Plan::new("none", count)
    }

    pub fn lan(&self) -> Host {
        Host::new(&self.name, "lan")
    }

    /// Node `n`, counted from 1: 10.77.0.1n on the LAN and 100.64.0.n on the tailnet, with pods in 10.42.n.0/24 and
    /// `2001:db8:42:n::/64`.
    pub fn node(&self, n: u8) -> Host {
        Host::new(&self.name, &format!("n{n}"))
    }

    /// The toolbox pod on node `n`.
    pub fn pod(&self, n: u8) -> Host {
        let pod = self.kubectl(&format!("get pods -l app=toolbox --field-selector spec.nodeName=n{n} -o name"));
        self.lan().through(&["kubectl", "exec", "--stdin", &pod, "--"])
    }

    /// Boots a QEMU guest on the LAN, at 10.77.0.20 on its bridge `br0`, with bash, `ip` and these programs.
    pub fn boot_guest(&self, programs: &str) -> Host {
        self.lan().sh("ip tuntap add guest mode tap; ip link set guest master br0 up");
        self.lan().spawn(&format!(
            "env GUEST_TAP=guest TMPDIR=$HOME e2e/lab/guest.sh e2e/lab/guest-lan.sh bash ip {programs}"
        ));
        self.guest("-").wait_for("true");
        self.guest("-")
    }

    /// A network namespace of the guest. Its commands' standard error is part of their output.
    pub fn guest(&self, namespace: &str) -> Host {
        self.lan().through(&["e2e/lab/guest-run.sh", namespace])
    }

    /// Installs MeshPath from the shipped image and manifests, and waits for its pods.
    #[track_caller]
    pub fn install(&self) {
        self.run_script("install.sh", &[]).success();
    }

    pub fn load_image(&self) {
        self.run_script("install.sh", &["--image-only"]).success();
    }

    /// Takes down every lab of this process, for a program that is about to exit without unwinding.
    pub fn stop_all() {
        stop(|_| true);
    }

    fn run_script(&self, name: &str, arguments: &[&str]) -> Output {
        Output::of(name, Command::new(script(name)).args(arguments).env("MESHPATH_LAB", &self.name), "")
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.run_script("report.sh", &[]).stdout);
        }
        stop(|name| name == self.name);
    }
}

fn stop(chosen: impl Fn(&str) -> bool) {
    // Held throughout, so that no caller returns while another is still taking the same lab down.
    let mut holders = HOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
    for (name, mut holder) in holders.extract_if(.., |(name, _)| chosen(name)) {
        // `wait` closes its input first.
        if !holder.wait().is_ok_and(|status| status.success()) {
            eprintln!("lab {name} did not go down: run `MESHPATH_LAB={name} e2e/lab/down.sh`");
        }
    }
}

impl Plan {
    fn new(kubernetes: &str, nodes: u8) -> Self {
        let nodes = nodes.to_string();
        Self(Vec::new()).with(&["--kubernetes", kubernetes, "--nodes", &nodes, "--coredns", "none", "--tailnet", "no"])
    }

    /// Real tailscaled on every node.
    pub fn tailnet(self) -> Self {
        self.with(&["--tailnet", "yes"])
    }

    /// CoreDNS `1.8` or `1.14` as the cluster's DNS, and the Service ingress-nginx-controller at 10.43.0.80.
    pub fn coredns(self, version: &str) -> Self {
        self.with(&["--coredns", version])
    }

    pub fn without_overlay(self) -> Self {
        self.with(&["--overlay", "none"])
    }

    fn with(mut self, options: &[&str]) -> Self {
        self.0.extend(options.iter().map(ToString::to_string));
        self
    }

    pub fn start(self) -> Lab {
        self.start_with_progress(|line| println!("{line}"))
    }

    pub fn start_with_progress(self, progress: impl Fn(&str)) -> Lab {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let name = format!("e2e-{}-{}", process::id(), STARTED.fetch_add(1, Ordering::Relaxed));
        let mut holder = Command::new(script("hold.sh"))
            .args(&self.0)
            .env("MESHPATH_LAB", &name)
            // Out of reach of the terminal's Ctrl-C, which it has to outlive.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("could not run lab/hold.sh");
        let lines = BufReader::new(holder.stdout.take().unwrap()).lines().map_while(Result::ok);
        HOLDERS.lock().unwrap_or_else(PoisonError::into_inner).push((name.clone(), holder));
        let lab = Lab { name };

        let mut said = Vec::new();
        for line in lines {
            match line.strip_prefix("exit ") {
                Some("0") => return lab,
                Some(_) => break,
                None => progress(&line),
            }
            said.push(line);
        }
        panic!("the lab did not start:\n{}", said.join("\n"));
    }
}
