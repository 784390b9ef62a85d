//! `make demo`: the faults on a real cluster, one policy, and the same checks again.

use std::{fs, process, time::Duration};

use indicatif::ProgressBar;
use meshpath_e2e::{
    Host, Lab, checkout, dns, policy,
    tailnet::{LAN, OVERLAY, Pair, on_pod_network},
    wait,
};

const EXAMPLE: &str = "examples/k3s-flannel.yaml";
const NAME: &str = "app.k3s.example.com";
const INGRESS: &str = "10.43.0.80";
const ROUNDS: usize = 10;
const MEASURE: &str = "{throughput: {duration: 1s, minimum: 30M}, \
    nodeSelector: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [n1, n2]}]}}";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    clean_up_on_ctrl_c()?;

    heading("A three-node cluster, with tailscaled on each node, sealed in namespaces on this machine");
    let lab = step("Starting the lab", |bar| {
        Lab::cluster(3).tailnet().coredns("1.14").start_with_progress(|line| {
            if !line.contains("Try:") {
                bar.suspend(|| println!("  {line}"));
            }
        })
    });
    let (pair, pod) = (Pair::of(&lab), lab.pod(1));

    heading("Fault 1: tailscaled picks the pod network, so WireGuard runs inside VXLAN");
    count_pod_paths(&pair);
    step("Waiting for a pod path to look at", |_| pair.choose_until("a pod path", on_pod_network));
    show(&lab.node(1), "n1", "tailscale status");

    heading("Fault 2: a pod reaches its own cluster's ingress by a hairpin through the tunnel");
    show(&pod, "pod", &format!("getent ahostsv4 {NAME} | sed -n 1p"));
    println!("  That is n1's tailnet address. The ingress is next door, at {INGRESS}.");

    heading("Install MeshPath, and measure what fault 1 costs");
    step("Loading the image, and kubectl apply -k config/default", |_| lab.install());
    println!(
        "  These links are shaped, the LAN to 80 Mbit/s and the overlay to 10, to stand in for what real NICs show."
    );
    pair.shape(LAN, 80);
    pair.shape(OVERLAY, 10);
    pair.with_links_closed(LAN, || {
        step("Holding n1 and n2 on the pod path", |_| pair.choose_until("a pod path", on_pod_network));
        show(&lab.node(1), "n1", "ping -c 3 -i 0.2 -q 100.64.0.2 | tail -n 2");
        lab.apply(&policy("measure", MEASURE));
        verdict(&lab, "False");
    });

    heading("Apply one policy");
    println!("{}", indent(&fs::read_to_string(checkout().join(EXAMPLE))?));
    show(&lab.lan(), "", &format!("kubectl apply -f {EXAMPLE}"));
    step("Waiting for every node to see the effect", |_| {
        lab.wait_for("mpp default", "Ready", "True");
        for node in ["mpn n1", "mpn n2", "mpn n3"] {
            lab.wait_for(node, "GuardEnforced", "True");
            lab.wait_for(node, "SplitHorizonServed", "True");
        }
    });

    heading("Fault 1 is gone");
    assert_eq!(count_pod_paths(&pair), 0, "the guard let tailscaled onto the pod network");
    pair.choose_until("the LAN path", |path| !on_pod_network(path));
    show(&lab.node(1), "n1", "tailscale status");

    show(&lab.lan(), "", "kubectl annotate meshpathpolicy measure meshpath.io/measure-now=guarded");
    verdict(&lab, "True");

    heading("Fault 2 is gone");
    wait::until_eq(NAME, || dns::glibc(&pod, NAME), &[INGRESS]);
    show(&pod, "pod", &format!("getent ahostsv4 {NAME} | sed -n 1p"));

    heading("What each node reports");
    show(&lab.lan(), "", "kubectl describe meshpathpolicy default");
    show(&lab.lan(), "", "kubectl get meshpathnodes");

    heading("Done. `make lab-up` starts the same lab and keeps it for you to explore");
    step("Removing the lab", |_| drop(lab));
    Ok(())
}

fn clean_up_on_ctrl_c() -> Result<(), ctrlc::Error> {
    ctrlc::set_handler(|| {
        // Ctrl-C also ends the command under way, and its failure is no news.
        std::panic::set_hook(Box::new(|_| {
            loop {
                std::thread::park();
            }
        }));
        eprintln!("\nInterrupted. Removing the lab.");
        Lab::stop_all();
        process::exit(130);
    })
}

fn verdict(lab: &Lab, expected: &str) {
    let verdict = step("Measuring twice", |_| lab.wait_for("mpn n1", "ThroughputMet", expected));
    println!("  ThroughputMet on n1: {verdict}");
}

fn count_pod_paths(pair: &Pair) -> usize {
    let mark = pair.mark();
    step(&format!("Making n1 and n2 choose their path {ROUNDS} times"), |_| {
        (0..ROUNDS).for_each(|_| pair.choose_again());
    });
    let choices = pair.choices_since(&mark);
    let bad = choices.iter().filter(|choice| on_pod_network(choice)).count();
    println!("  {bad} of the {} switches that they logged were onto a pod address.", choices.len());
    bad
}

fn heading(text: &str) {
    println!("\n== {text}");
}

/// Shows a spinner while `work` runs, or one line where there is no terminal.
fn step<T>(text: &str, work: impl FnOnce(&ProgressBar) -> T) -> T {
    let bar = ProgressBar::new_spinner().with_message(format!("{text}..."));
    if bar.is_hidden() {
        println!("  {text}...");
    }
    bar.enable_steady_tick(Duration::from_millis(100));
    let result = work(&bar);
    bar.finish_and_clear();
    result
}

fn show(host: &Host, prompt: &str, command: &str) {
    println!("  {prompt}$ {command}\n{}", indent(&host.sh(command)));
}

fn indent(text: &str) -> String {
    text.lines().map(|line| format!("    {line}")).collect::<Vec<_>>().join("\n")
}
