//! Reads what we need from the cluster's own Corefile.

use meshpath_crds::value::ObjectName;

/// The first forward zone of the `kubernetes` plugin.
pub fn cluster_domain(corefile: &str) -> Option<ObjectName> {
    let mut lines = corefile.lines().map(|line| line.split('#').next().unwrap_or_default().split_whitespace());
    let zones = lines.find_map(|mut words| (words.next() == Some("kubernetes")).then_some(words))?;
    let mut zones = zones.map(|zone| zone.trim_end_matches('.').to_ascii_lowercase());
    zones.find(|zone| zone.rsplit('.').next() != Some("arpa"))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_domain_comes_from_the_kubernetes_line() {
        let domain = |text| cluster_domain(text).map(|domain| domain.to_string());
        let corefile = ".:53 {\r\n # kubernetes old.local\r\n kubernetes in-addr.arpa K8s.Example. {\r\n }\r\n}";
        assert_eq!(domain(corefile).as_deref(), Some("k8s.example"));
        assert_eq!(domain(".:53 {\n kubernetes {$DOMAIN}\n}"), None);
    }
}
