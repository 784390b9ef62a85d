//! Split-horizon DNS on real CoreDNS, old and new, as seen from a pod.

use meshpath_e2e::{
    Host, Lab,
    dns::{dig, glibc},
    policy, wait,
};

use crate::coredns_key::{KEY, custom_keys, service, set_key};

const APP: &str = "app.k3s.example.com";
const INGRESS: &str = "ingress-nginx-controller.ingress-nginx.svc.cluster.local.";
const INTERNAL: &str = "internal.default.svc.cluster.local.";

/// The widely copied recipe, whose answers have a regex as their owner.
const RECIPE: &str = r"rewrite stop {
    name regex (.+)\.k3s\.example\.com ingress-nginx-controller.ingress-nginx.svc.cluster.local
    answer name ingress-nginx-controller\.ingress-nginx\.svc\.cluster\.local (.+)\.k3s\.example\.com
}";

#[test]
fn pods_get_the_right_answers_from_coredns_1_8() {
    story("1.8");
}

#[test]
fn pods_get_the_right_answers_from_coredns_1_14() {
    story("1.14");
}

fn spec(mode: &str, more_hosts: &str) -> String {
    format!(
        "{{mode: {mode}, splitHorizon: {{rules: [\
           {{hosts: ['**.k3s.example.com'{more_hosts}], except: [nas.k3s.example.com, n1.k3s.example.com], \
             service: {{namespace: ingress-nginx, name: ingress-nginx-controller}}}}, \
           {{hosts: ['*.int.k3s.example.com'], except: [db.int.k3s.example.com], \
             service: {{namespace: default, name: internal}}}}]}}}}"
    )
}

fn story(coredns: &str) {
    let lab = Lab::cluster(1).coredns(coredns).start();
    let pod = lab.pod(1);
    lab.apply(&service(
        "internal",
        "{ipFamilyPolicy: RequireDualStack, clusterIP: 10.43.0.81, clusterIPs: [10.43.0.81, '2001:db8:43::81'], \
          ports: [{port: 80}]}",
    ));
    assert!(lab.kubectl("-n kube-system logs deployment/coredns").contains(&format!("CoreDNS-{coredns}.")));

    // The fault: the pod is sent to the ingress's tailnet addresses.
    assert_eq!(glibc(&pod, APP), ["100.64.0.1", "fd7a:115c:a1e0::1"]);

    lab.install();
    lab.deliver("dns", &spec("Audit", ""));
    lab.wait_for("mpn n1", "SplitHorizonServed", "False/NotServed");
    assert!(custom_keys(&lab)[KEY].is_null(), "Audit wrote to CoreDNS's ConfigMap");

    lab.deliver("dns", &spec("Enforce", ""));
    lab.wait_for("mpn n1", "SplitHorizonServed", "True/Served");
    matched_names_lead_to_their_service(&pod);
    other_names_are_left_alone(&pod);
    other_record_types_still_come_from_upstream(&pod);
    every_resolver_library_accepts_the_answer(&pod);

    a_failed_reload_keeps_the_old_revision_and_is_reported(&lab, &pod);
    assert_answer(&pod, "k3s.example.com A", &via_ingress("k3s.example.com", "10.43.0.80"));
    assert_answer(&pod, "k3s.example.com MX", &["k3s.example.com. mx 10 apex-mail.example.com."]);
    assert_eq!(glibc(&pod, "k3s.example.com"), ["10.43.0.80"]);

    a_recreated_service_is_followed(&lab, &pod);
    the_copied_recipe_breaks_glibc_and_is_noticed(&lab, &pod);

    lab.kubectl("delete mpp dns --timeout 90s");
    wait::until_eq(APP, || glibc(&pod, APP), &["100.64.0.1", "fd7a:115c:a1e0::1"]);
}

fn via_ingress(name: &str, address: &str) -> [String; 2] {
    [format!("{name}. cname {INGRESS}"), format!("{INGRESS} a {address}")]
}

#[track_caller]
fn assert_answer(pod: &Host, question: &str, expected: &[impl AsRef<str>]) {
    let reply = dig(pod, question);
    assert_eq!(reply.status, "noerror", "{question}: {reply:?}");
    assert_eq!(reply.answer, expected.iter().map(AsRef::as_ref).collect::<Vec<_>>(), "{question}");
}

fn matched_names_lead_to_their_service(pod: &Host) {
    for options in ["", "+tcp", "+dnssec"] {
        assert_answer(pod, &format!("{APP} A {options}"), &via_ingress(APP, "10.43.0.80"));
    }
    for name in [APP, "APP.K3s.Example.COM", "new.k3s.example.com", "a.b.k3s.example.com"] {
        assert_answer(pod, &format!("{name} A"), &via_ingress(&name.to_lowercase(), "10.43.0.80"));
        assert_eq!(glibc(pod, name), ["10.43.0.80"], "{name}");
    }
    // The Service has no IPv6 address, and the upstream's must not leak.
    assert_answer(pod, &format!("{APP} AAAA"), &[format!("{APP}. cname {INGRESS}")]);

    for (kind, address) in [("a", "10.43.0.81"), ("aaaa", "2001:db8:43::81")] {
        let expected = [format!("x.int.k3s.example.com. cname {INTERNAL}"), format!("{INTERNAL} {kind} {address}")];
        assert_answer(pod, &format!("x.int.k3s.example.com {kind}"), &expected);
    }
    assert_eq!(glibc(pod, "x.int.k3s.example.com"), ["10.43.0.81", "2001:db8:43::81"]);
}

fn other_names_are_left_alone(pod: &Host) {
    for (name, addresses) in [
        ("k3s.example.com", &["100.64.0.2"][..]),
        ("nas.k3s.example.com", &["100.64.0.7", "fd7a:115c:a1e0::7"]),
        ("x.notk3s.example.com", &["192.0.2.7"]),
        ("app.k3s.example.com.example.org", &["192.0.2.8"]),
        ("n1.k3s.example.com", &["10.77.0.11"]),
    ] {
        for (kind, address) in ["a", "aaaa"].iter().zip(addresses) {
            assert_answer(pod, &format!("{name} {kind}"), &[format!("{name}. {kind} {address}")]);
        }
        assert_eq!(glibc(pod, name), addresses, "{name}");
    }
    // The first is what a pod's search list makes of the name. The second, excluded from the inner zone, must not
    // fall into the outer one.
    for name in ["app.k3s.example.com.default.svc.cluster.local", "db.int.k3s.example.com"] {
        assert_eq!(dig(pod, &format!("{name} A")).status, "nxdomain", "{name}");
        assert!(glibc(pod, name).is_empty(), "{name}");
    }
}

fn other_record_types_still_come_from_upstream(pod: &Host) {
    let challenge = format!("_acme-challenge.{APP}");
    for (name, kind, data) in [
        (challenge.as_str(), "txt", r#""token""#),
        (APP, "mx", "10 mail.example.com."),
        (APP, "txt", r#""upstream""#),
        (APP, "caa", r#"0 issue "ca.example.org""#),
        (APP, "https", r#"1 . alpn="h2""#),
    ] {
        assert_answer(pod, &format!("{name} {kind}"), &[format!("{name}. {kind} {data}")]);
    }
    // cert-manager finds a name's zone from these.
    for (name, kind) in [(APP, "SOA"), (APP, "NS"), (APP, "CNAME"), (&challenge, "SOA")] {
        let reply = dig(pod, &format!("{name} {kind}"));
        let upstream_soa = matches!(&reply.authority[..], [soa] if soa.starts_with("example.com. soa "));
        assert!(reply.status == "noerror" && reply.answer.is_empty() && upstream_soa, "{name} {kind}: {reply:?}");
    }
}

fn every_resolver_library_accepts_the_answer(pod: &Host) {
    assert!(pod.sh("cat /etc/resolv.conf").contains("ndots:5"));
    assert_eq!(glibc(pod, APP), ["10.43.0.80"]);
    assert_eq!(pod.sh(&format!("resolve-cares {APP}")), "10.43.0.80");
    assert_eq!(pod.sh(&format!("resolve-musl {APP}")), "10.43.0.80");
    assert!(pod.sh(&format!("/busybox nslookup {APP}")).contains("Address: 10.43.0.80"));
}

/// Adds the zone's apex to the policy, while somebody else's key keeps CoreDNS from loading anything.
fn a_failed_reload_keeps_the_old_revision_and_is_reported(lab: &Lab, pod: &Host) {
    let served = || pod.sh("dig +short revision.meshpath.internal TXT").replace('"', "");
    let wanted = || lab.get("mpn n1")["spec"]["splitHorizon"]["settings"]["revision"].as_str().unwrap().to_owned();
    let old = wanted();
    assert_eq!(served(), old);

    set_key(lab, "broken.override", Some("no-such-plugin"));
    lab.lan().wait_for("kubectl -n kube-system logs deployment/coredns | grep no-such-plugin");
    lab.apply(&policy("dns", &spec("Enforce", ", k3s.example.com")));
    let new = wait::until("a new revision", wanted, |revision| *revision != old);
    lab.wait_for("mpn n1", "SplitHorizonServed", "False/NotLoaded");
    lab.node(1).wait_for(&format!("grep {new} /var/lib/kubelet/pods/*/volumes/*/custom-config-volume/{KEY}"));
    assert_eq!(served(), old);
    assert_eq!(glibc(pod, APP), ["10.43.0.80"]);

    set_key(lab, "broken.override", None);
    lab.wait_for("mpn n1", "SplitHorizonServed", "True/Served");
    assert_eq!(served(), new);
}

fn a_recreated_service_is_followed(lab: &Lab, pod: &Host) {
    lab.kubectl("-n ingress-nginx delete service ingress-nginx-controller");
    lab.kubectl("-n ingress-nginx create service clusterip ingress-nginx-controller --clusterip 10.43.0.90 --tcp 80");
    wait::until_eq(APP, || dig(pod, &format!("{APP} A")).answer, &via_ingress(APP, "10.43.0.90"));
    wait::until_eq(APP, || glibc(pod, APP), &["10.43.0.90"]);
    lab.wait_for("mpn n1", "SplitHorizonServed", "True/Served");
}

/// A `rewrite` runs before MeshPath's `template`, so one that a user left behind wins.
fn the_copied_recipe_breaks_glibc_and_is_noticed(lab: &Lab, pod: &Host) {
    set_key(lab, "recipe.override", Some(RECIPE));
    lab.wait_for("mpn n1", "SplitHorizonServed", "False/ShadowedByRewrite");
    wait::until("glibc to reject the answer", || glibc(pod, APP), Vec::is_empty);
    assert_eq!(pod.sh(&format!("resolve-musl {APP}")), "10.43.0.90", "musl is why the recipe seems to work");
    set_key(lab, "recipe.override", None);
}
