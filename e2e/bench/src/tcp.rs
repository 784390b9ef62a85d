//! What the guard costs TCP through real tailscaled, and how the agents' own measurement compares with iperf3.

use meshpath_e2e::{
    Lab, iperf, policy,
    tailnet::{LAN, Pair, on_pod_network},
    wait,
};

use crate::{
    quietly,
    statistics::{mean_ratio, median},
};

const PAIRS: usize = 240;
const COMPARISONS: usize = 30;

pub fn run() {
    guard();
    own_measurement();
}

fn guard() {
    let lab = quietly(Lab::hosts(2).tailnet());
    let pair = Pair::of(&lab);
    let transfer = || iperf::megabits(&lab.node(1), &lab.node(2), "100.64.0.2", "--time 1");
    let on_the_lan =
        || pair.paths().iter().all(|path| path.is_some_and(|path| path.is_ipv4() && !on_pod_network(&path)));
    // Without the guard the pair can slip onto a pod path, and such a run is no baseline.
    let attempt = || {
        if !on_the_lan() {
            pair.choose_until("the LAN, over IPv4", |path| path.is_ipv4() && !on_pod_network(path));
        }
        (transfer(), on_the_lan())
    };
    let rate = |guarded| {
        pair.on_both(if guarded { "meshpath-agent apply --policy /run/policy.yaml" } else { "meshpath-agent revert" });
        wait::until("a transfer that stays on the LAN", attempt, |(_, stayed)| *stayed).0
    };
    for n in [1, 2] {
        lab.node(n).write("/run/policy.yaml", &policy("p", "{guard: {}}"));
        lab.node(n).sh("ip address delete $(ip -6 -o address show eth0 scope global | awk '{ print $4 }') dev eth0");
    }

    let (mut guarded, mut clean) = (Vec::new(), Vec::new());
    for index in 0..PAIRS {
        for with_guard in [index % 2 == 0, index % 2 != 0] {
            if with_guard { &mut guarded } else { &mut clean }.push(rate(with_guard));
        }
    }
    pair.on_both("meshpath-agent revert");
    let pod = pair.with_links_closed(LAN, || {
        pair.choose_until("a pod path", on_pod_network);
        (0..10).map(|_| transfer()).collect::<Vec<_>>()
    });

    report("TCP with the guard", &guarded, "a clean LAN path", &clean);
    println!("  pod path: median {:.0} Mbit/s", median(&pod));
}

fn own_measurement() {
    let lab = quietly(Lab::bare_cluster(2).without_overlay().tailnet());
    lab.spawn_agents([1, 2]);
    lab.deliver("p", "{throughput: {duration: 2s}}");
    let (mut ours, mut theirs, mut last) = (Vec::new(), Vec::new(), serde_json::Value::Null);
    for round in 0..COMPARISONS {
        let look = || lab.get("mpn n1")["status"]["throughput"]["lastRun"].clone();
        last = wait::until("a new run", look, |run| *run != last);
        let sent = last["transfers"].as_array().unwrap().iter().find(|transfer| transfer["sent"] == true).unwrap();
        ours.push(sent["bitsPerSecond"].as_f64().unwrap() / 1e6);
        theirs.push(iperf::megabits(&lab.node(1), &lab.node(2), "100.64.0.2", "--parallel 4 --time 2"));
        lab.kubectl(&format!("annotate --overwrite mpp p meshpath.io/measure-now={round}"));
    }
    report("The throughput section, unshaped", &ours, "iperf3", &theirs);
}

/// Compares rates that were taken in pairs.
fn report(name: &str, rates: &[f64], baseline: &str, baseline_rates: &[f64]) {
    let ratios: Vec<_> = rates.iter().zip(baseline_rates).map(|(rate, base)| rate / base).collect();
    let [mean, low, high] = mean_ratio(&ratios);
    println!("{name}: median {:.0} Mbit/s; {baseline}: {:.0} Mbit/s", median(rates), median(baseline_rates));
    println!("  {mean:.3}x (95% interval {low:.3} to {high:.3})");
}
