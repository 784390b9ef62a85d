//! The Helm chart's templates, from the kustomize base and the CRDs.

/// What a chart lets users set, and the expression that takes its place.
pub fn template(component: &str, manifest: &str) -> String {
    let replace = |line: &str| {
        let (indent, text) = line.split_at(line.len() - line.trim_start().len());
        let new = match text.split_once(':').map_or(text, |(key, _)| key) {
            "image" => "image: {{ quote .Values.image }}".to_owned(),
            "replicas" => "replicas: {{ .Values.operator.replicas }}".to_owned(),
            "requests" => format!("{{{{- toYaml .Values.{component}.resources | nindent {} }}}}", indent.len()),
            "nodeSelector" if component == "agent" => {
                "nodeSelector: {{ toJson .Values.agent.nodeSelector }}".to_owned()
            }
            "command" if component == "operator" => format!("{text}\n{indent}{}", optional("args", "operator.args")),
            "serviceAccountName" => format!("{text}\n{indent}{}", optional("imagePullSecrets", "imagePullSecrets")),
            _ => text.replace("/host/run/tailscale/tailscaled.sock", "{{ .Values.agent.tailscaleSocket }}"),
        };
        format!("{indent}{}\n", new.replace("meshpath-system", "{{ .Release.Namespace }}"))
    };
    manifest.lines().map(replace).collect()
}

fn optional(key: &str, value: &str) -> String {
    format!("{{{{ with .Values.{value} }}}}{key}: {{{{ toJson . }}}}{{{{ end }}}}")
}

/// As a template it is upgraded, which a file in a chart's `crds/` never is. Deleting it would delete users' policies.
pub fn crd(manifest: &str) -> String {
    manifest.replacen("\nmetadata:\n", "\nmetadata:\n  annotations:\n    helm.sh/resource-policy: keep\n", 1)
}
