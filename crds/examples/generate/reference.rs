//! `docs/policy.md`, from the policy's schema.

use serde_json::Value;

pub fn page(crd: &Value) -> String {
    let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    let mut lines = vec![
        "# Policy reference\n\n`MeshPathPolicy` (`mpp`) is cluster-scoped, in `meshpath.io/v1alpha1`. \
         `kubectl explain mpp.spec` gives the same text."
            .to_owned(),
    ];
    for part in ["spec", "status"] {
        lines.push(format!("\n## {part}\n\n| Field | Type | Description |\n|---|---|---|"));
        rows(&root[part], "", &mut lines);
    }
    lines.join("\n") + "\n"
}

fn rows(object: &Value, prefix: &str, lines: &mut Vec<String>) {
    for (name, field) in object["properties"].as_object().into_iter().flatten() {
        let required = object["required"].as_array().is_some_and(|names| names.iter().any(|n| n == name));
        let description = field["description"].as_str().unwrap_or_default().replace('\n', " ").replace('*', r"\*");
        let kind = format!("{}{}", kind(field), if required { ", required" } else { "" });
        lines.push(format!("| `{prefix}{name}` | {kind} | {description} |"));
        rows(field, &format!("{prefix}{name}."), lines);
        if name != "conditions" {
            rows(&field["items"], &format!("{prefix}{name}[]."), lines);
        }
    }
}

fn kind(field: &Value) -> String {
    let kind = match (field["type"].as_str(), field["enum"].as_array()) {
        (_, Some(choices)) => choices.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", "),
        (Some("array"), _) => format!("up to {} {}s", field["maxItems"], kind(&field["items"])),
        (Some(kind), _) => kind.to_owned(),
        (None, _) => "integer or string".to_owned(),
    };
    match &field["default"] {
        Value::Null | Value::Array(_) | Value::Object(_) => kind,
        default => format!("{kind} (default {default})"),
    }
}
