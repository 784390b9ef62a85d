//! Every file in `examples/` is valid, both in a cluster and without one.

use std::fs;

use meshpath_e2e::{Lab, checkout};

const LABELS: &str = "--node-label example.com/subnet-router=true";

#[test]
fn every_example_is_accepted_by_the_api_server_and_the_file_reader() {
    let lab = Lab::api_server().start();
    lab.install_crds();
    let files = fs::read_dir(checkout().join("examples")).unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<_> = files.filter(|path| path.extension().is_some_and(|extension| extension == "yaml")).collect();
    assert!(!examples.is_empty());

    for example in examples {
        let example = example.display();
        lab.kubectl(&format!("apply --server-side --dry-run=server -f '{example}'"));
        // 1 is a finding, as it should be on a host where nothing was applied.
        let read =
            lab.lan().try_sh(&format!("meshpath-agent check --state-dir /run/state {LABELS} --policy '{example}'"));
        assert!(matches!(read.status, Some(0 | 1)) && !read.stdout.is_empty(), "{read:#?}");
    }
}
