//! How long a node is unguarded, as probe packets see it.

use meshpath_e2e::{Lab, policy, probe::Stream};

use crate::{
    driver::{self, Task},
    quietly,
    statistics::{median, percentile},
};

const REMOTE_POD: &str = "10.42.2.5";
const FLUSHES: usize = 100;

pub fn repair() {
    let lab = quietly(Lab::hosts(1));
    let host = lab.node(1);
    let gaps = |flushes: &str| {
        let stream = Stream::for_timing(&host, 41641, REMOTE_POD);
        host.sh(flushes);
        stream.flips().as_chunks().0.iter().map(|[opened, closed]| (closed - opened) / 1e3).collect::<Vec<_>>()
    };
    host.write("/run/policy.yaml", &policy("p", "{guard: {excludedPorts: [41641]}}"));
    let agent = host.spawn("meshpath-agent run --policy /run/policy.yaml");
    host.wait_for("nft list table inet meshpath >/run/guard.nft");
    let mut ours = gaps(&format!("for _ in $(seq {FLUSHES}); do nft flush ruleset; sleep 0.2; done"));
    agent.stop();
    let seen = ours.len();
    // A gap that fell between two probes was shorter than any that was seen.
    ours.resize(FLUSHES.max(seen), 0.0);

    let stream = Stream::for_timing(&host, 41641, REMOTE_POD);
    let timed =
        "nft flush ruleset; start=${EPOCHREALTIME/./}; nft -f /run/guard.nft; echo $((${EPOCHREALTIME/./} - start))";
    let bare = host.sh(&format!("for _ in $(seq {FLUSHES}); do {timed}; sleep 0.05; done"));
    let bare: Vec<_> = bare.lines().map(|micros| micros.parse::<f64>().unwrap() / 1e3).collect();
    stream.stop();

    host.spawn("sh -c 'while sleep 30; do nft list table inet meshpath || nft -f /run/guard.nft; done'");
    let looped = gaps(
        "for wait in 5 15 25; do sleep $wait; nft flush ruleset; until nft list tables | grep meshpath; do sleep 0.1; done; done",
    );

    println!(
        "Unguarded after a flush: median {:.2} ms, p99 {:.2} ms ({seen} of {FLUSHES} gaps seen)",
        median(&ours),
        percentile(&ours, 99)
    );
    println!(
        "  one bare nft -f: median {:.2} ms; p99 is {:.2}x that",
        median(&bare),
        percentile(&ours, 99) / median(&bare)
    );
    println!("  a 30 s shell loop: {looped:.0?} ms");
}

pub fn delivery() {
    let lab = quietly(Lab::bare_cluster(3));
    lab.spawn_agents([1, 2, 3]);
    lab.deliver("p", "{guard: {podCIDRs: [10.42.0.0/16], excludedPorts: [5001]}}");
    let streams = [(1, REMOTE_POD), (2, "10.42.3.5"), (3, REMOTE_POD)]
        .map(|(n, pod)| Stream::at_firewall(&lab.node(n), 5001, pod));
    let driven = driver::inside(&lab, Task::Edits, 3);
    let flips = streams.map(Stream::flips);

    let numbers = |field: &str| {
        driven[field].as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect::<Vec<_>>()
    };
    let in_force =
        |(edit, start): (usize, f64)| flips.iter().map(|node| (node[edit] - start) / 1e3).fold(0.0, f64::max);
    let (ours, bare) = (
        median(&numbers("starts").into_iter().enumerate().map(in_force).collect::<Vec<_>>()),
        median(&numbers("bare")),
    );
    println!("Policy to guard on three nodes: median {ours:.1} ms");
    println!("  one bare write and its watch event: median {bare:.1} ms; {:.1}x", ours / bare);
}
