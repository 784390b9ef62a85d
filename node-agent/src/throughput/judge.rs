//! The verdict on the last few runs, and the likely cause of a slow one.

use k8s_openapi::jiff::Timestamp;
use meshpath_crds::throughput::{Outcome, Path, Rate, Throughput as Settings, ThroughputReason, Transfer};
use meshpath_telemetry::{catalog, metrics::float};

use crate::engine::Finding;

const LOPSIDED: u64 = 4;

/// Takes the runs newest first. Returns the finding, and whether another run could change it.
pub fn judge(runs: &[Outcome], settings: &Settings, now: Timestamp) -> (Finding, bool) {
    let recent = |run: &&Outcome| {
        now.duration_since(run.finished.0).unsigned_abs() < settings.interval.get() * 2 + settings.longest_run()
    };
    let Some(last) = runs.first().filter(recent) else {
        let message = format!(
            "There is no recent run. It needs another selected node, and an address on {} on both.",
            settings.interface
        );
        return (Finding::new(ThroughputReason::NotMeasured, message), false);
    };
    if let Some(error) = &last.error {
        let step = format!("Check its agent, and that TCP port {} is open through the tunnel.", settings.port.get());
        return (
            Finding::new(ThroughputReason::RunFailed, format!("The run with {} failed: {error}. {step}", last.peer)),
            true,
        );
    }

    let graded: Vec<_> =
        runs.iter().filter(|run| run.error.is_none()).map(|run| (grade(run, settings.minimum), run)).collect();
    let met = |(reason, _): &(ThroughputReason, _)| *reason == ThroughputReason::Met;
    let agreed = graded.windows(2).find(|pair| met(&pair[0]) == met(&pair[1])).map(|pair| pair[0]);
    let (reason, run) = agreed.or(graded.iter().copied().find(met)).unwrap_or((ThroughputReason::Unconfirmed, last));
    let doubted = reason == ThroughputReason::Unconfirmed || run.id != last.id;

    let mut message = vec![format!("With {}, {}.", run.peer, rates(run))];
    message.extend(settings.minimum.map(|minimum| format!("The minimum is {minimum}.")));
    message.extend((reason != ThroughputReason::Met).then(|| cause(run)));
    message.extend(
        (run.id != last.id).then(|| format!("The last run differs, and one alone changes nothing: {}.", rates(last))),
    );
    let mut finding = Finding::new(reason, message.join(" "));
    for transfer in &last.transfers {
        let labels = [
            if transfer.path == Path::Outside { "outside" } else { "tunnel" },
            if transfer.sent { "sent" } else { "received" },
        ];
        finding.samples.push(catalog::THROUGHPUT.count(&labels, transfer.bits_per_second / 8));
        finding.samples.push(catalog::THROUGHPUT_ROUND_TRIP.sample(&labels, float(transfer.round_trip_micros) / 1e6));
    }
    (finding, doubted)
}

fn transfers(run: &Outcome, outside: bool) -> impl Iterator<Item = &Transfer> {
    run.transfers.iter().filter(move |transfer| (transfer.path == Path::Outside) == outside)
}

fn slowest(run: &Outcome) -> Transfer {
    transfers(run, false).min_by_key(|transfer| transfer.bits_per_second).copied().unwrap_or_default()
}

fn grade(run: &Outcome, minimum: Option<Rate>) -> ThroughputReason {
    let slowest = slowest(run).bits_per_second;
    if Rate(slowest) < minimum.unwrap_or(Rate(1)) {
        ThroughputReason::BelowMinimum
    } else if transfers(run, false).any(|transfer| transfer.bits_per_second / LOPSIDED > slowest) {
        ThroughputReason::Asymmetric
    } else {
        ThroughputReason::Met
    }
}

fn rates(run: &Outcome) -> String {
    let both = |outside| {
        let rate =
            |sent| transfers(run, outside).find(|transfer| transfer.sent == sent).map(|t| Rate(t.bits_per_second));
        Some(format!("{} out and {} in", rate(true)?, rate(false)?))
    };
    let baseline = both(true).map(|rates| format!(" (outside it, {rates})")).unwrap_or_default();
    format!("the tunnel carried {}{baseline}", both(false).unwrap_or_default())
}

fn cause(run: &Outcome) -> String {
    let slow = slowest(run);
    let baseline =
        transfers(run, true).find(|transfer| transfer.sent == slow.sent).map(|transfer| transfer.bits_per_second);
    let any_path = |path| transfers(run, false).any(|transfer| transfer.path == path);
    let receiver = if slow.sent { &run.peer } else { "this node" };
    let cause = if any_path(Path::Pod) {
        "a pod path: the VPN ran inside the pod network. Enforce the guard.".into()
    } else if any_path(Path::Relay) {
        "a relay: there was no direct path. Open the VPN's UDP port between the nodes.".into()
    } else if slow.fragments > 0 {
        format!("fragments: the sender made {}. Set tunnel.mtu: Auto.", slow.fragments)
    } else if slow.socket_drops > 0 {
        format!(
            "buffer drops: the VPN's socket on {receiver} dropped {} packets. Enforce buffers there.",
            slow.socket_drops
        )
    } else if baseline.is_some_and(|rate| rate / 2 < slow.bits_per_second) {
        "the network itself, which is little faster outside the tunnel.".into()
    } else {
        "not a pod path, a relay, drops or fragments. Look at TunnelTuned, and at the VPN's CPU on both nodes."
            .to_owned()
    };
    format!("The likely cause is {cause}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(id: usize, out: u64, slow: Transfer) -> Outcome {
        let transfers = vec![
            Transfer { sent: true, bits_per_second: out, ..slow },
            Transfer { bits_per_second: 9000, ..Transfer::default() },
        ];
        Outcome {
            id: id.to_string(),
            finished: meshpath_crds::value::stored_time(Timestamp::UNIX_EPOCH),
            peer: "n2".into(),
            error: None,
            transfers,
        }
    }

    fn verdict(newest_first: &[u64]) -> (&'static str, bool) {
        let runs: Vec<_> =
            newest_first.iter().enumerate().map(|(id, &rate)| run(id, rate, Transfer::default())).collect();
        let (finding, doubted) =
            judge(&runs, &Settings { minimum: Some(Rate(1000)), ..Settings::default() }, Timestamp::UNIX_EPOCH);
        (finding.reason.name, doubted)
    }

    #[test]
    fn one_noisy_run_flips_nothing_in_either_direction() {
        assert_eq!(verdict(&[9000]), ("Met", false));
        assert_eq!(verdict(&[10]), ("Unconfirmed", true));
        assert_eq!(verdict(&[10, 9000]), ("Met", true));
        assert_eq!(verdict(&[10, 10, 9000]), ("BelowMinimum", false));
        assert_eq!(verdict(&[9000, 10, 10]), ("BelowMinimum", true));
        assert_eq!(verdict(&[9000, 9000, 10, 10]), ("Met", false));
        assert_eq!(verdict(&[2000, 2000]), ("Asymmetric", false));
    }

    #[test]
    fn an_old_result_is_no_evidence() {
        let (finding, _) =
            judge(&[run(0, 9000, Transfer::default())], &Settings::default(), Timestamp::from_second(86400).unwrap());
        assert_eq!(finding.reason.name, "NotMeasured");
    }

    #[test]
    fn each_kind_of_evidence_names_its_cause() {
        let none = Transfer::default();
        for (evidence, named) in [
            (Transfer { path: Path::Pod, socket_drops: 5, ..none }, "is a pod path"),
            (Transfer { path: Path::Relay, ..none }, "is a relay"),
            (Transfer { fragments: 5, ..none }, "is fragments"),
            (Transfer { socket_drops: 5, ..none }, "socket on n2 dropped 5"),
        ] {
            assert!(cause(&run(0, 10, evidence)).contains(named), "{named}");
        }
    }
}
