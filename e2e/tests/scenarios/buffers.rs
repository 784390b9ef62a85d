//! The buffer floors: in a guest, where the limits can be written, and on a container, where they cannot.

use meshpath_e2e::{Lab, binary, guest, policy};

use crate::standalone::{apply, check};

#[test]
fn floors_raise_a_limit_never_lower_one_and_are_reverted() {
    let script = format!(
        "limits() {{ echo \"limits $1:\" $(sysctl -n net.core.rmem_max net.core.wmem_max); }}
         apply() {{ echo \"$1\" >/run/policy.yaml; meshpath-agent apply --policy /run/policy.yaml; }}
         limits 'at boot'
         apply '{audit}'; limits audited
         apply '{both}'; limits raised
         apply '{read_only}'; limits 'with one floor dropped'
         meshpath-agent revert; limits reverted

         sysctl -qw net.core.rmem_max=33554432
         apply '{both}'; limits 'on a tuned host'
         meshpath-agent revert; limits 'reverted there'

         apply '{both}'
         sysctl -qw net.core.wmem_max=16777216
         meshpath-agent revert; limits 'reverted after an edit by hand'",
        audit = policy("default", "{mode: Audit, buffers: {rmemMax: 7500000, wmemMax: 8Mi}}"),
        both = policy("default", "{buffers: {rmemMax: 7500000, wmemMax: 8Mi}}"),
        read_only = policy("default", "{buffers: {rmemMax: 7500000}}"),
    );
    let output = guest::run(&script, &[binary("meshpath-agent")]).success();
    assert_eq!(
        output.lines().filter_map(|line| line.strip_prefix("limits ")).collect::<Vec<_>>(),
        [
            "at boot: 212992 212992",
            "audited: 212992 212992",
            "raised: 7500000 8388608",
            "with one floor dropped: 7500000 212992",
            "reverted: 212992 212992",
            "on a tuned host: 33554432 8388608",
            "reverted there: 33554432 212992",
            "reverted after an edit by hand: 33554432 16777216",
        ],
        "{output}"
    );
}

#[test]
fn a_container_node_says_that_its_host_must_set_the_limits() {
    let lab = Lab::hosts(1).start();
    let host = lab.node(1);
    let before = host.snapshot();

    apply(&host, "{buffers: {rmemMax: 1Gi}}").success();
    let reported = check(&host, "BuffersSized");
    assert!(reported.starts_with("False/SetOnHost") && reported.contains("net.core.rmem_max"), "{reported}");
    assert_eq!(host.snapshot(), before);
}
