//! Reads policies from a file, and resolves them for this host as the operator would.

use std::{collections::BTreeMap, fs::File, io::Read, path::PathBuf};

use meshpath_crds::{
    NodeSpec, PolicySpec, Section, resolve,
    selector::{HOSTNAME, Labels},
    value::{self, ObjectName, few},
};
use serde::Deserialize;
use serde_json::Value;
use strum::IntoEnumIterator;

use crate::error::Error;

const MAX_BYTES: u64 = 1 << 20;
/// The YAML scanner's time grows with the square of the nesting, before its own limit on depth is checked.
const MAX_BRACKETS: usize = 8192;
pub const API_VERSION: &str = "meshpath.io/v1alpha1";

#[derive(Debug, Clone, Default, clap::Args)]
pub struct NodeLabels {
    /// A label of this host, for the nodeSelector of policies in the file. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    node_label: Vec<(String, String)>,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}

pub struct Source {
    pub path: PathBuf,
    pub labels: NodeLabels,
}

#[derive(Debug, PartialEq)]
pub struct Resolved {
    pub spec: NodeSpec,
    /// What was in the file and is not in the spec, and why.
    pub passed_over: Vec<String>,
}

impl Source {
    pub fn read(&self) -> Result<Resolved, Error> {
        let mut text = String::new();
        let read = File::open(&self.path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text));
        // As kubelet gives every node.
        let hostname = (HOSTNAME.to_owned(), rustix::system::uname().nodename().to_string_lossy().to_lowercase());
        let labels = [hostname].into_iter().chain(self.labels.node_label.iter().cloned()).collect();
        read.map_err(|error| error.to_string())
            .and_then(|_| for_host(&parse(&text)?, &labels))
            .map_err(|cause| Error::Input(format!("{}: {cause}", self.path.display())))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Document {
    api_version: String,
    kind: String,
    metadata: Metadata,
    spec: Value,
    /// Present in a file that `kubectl get -o yaml` wrote.
    #[serde(rename = "status")]
    _status: Option<Value>,
}

#[derive(Deserialize)]
struct Metadata {
    name: ObjectName,
}

fn parse(text: &str) -> Result<BTreeMap<ObjectName, PolicySpec>, String> {
    if text.len() as u64 > MAX_BYTES {
        return Err("the file is larger than 1 MiB".into());
    }
    if text.matches(['[', '{']).count() > MAX_BRACKETS {
        return Err(format!("the file opens more than {MAX_BRACKETS} brackets"));
    }
    let mut policies = BTreeMap::new();
    // Files that were joined with `cat` can have a byte order mark before each document.
    for (number, yaml) in (1..).zip(serde_yaml::Deserializer::from_str(&text.replace('\u{feff}', ""))) {
        let json = to_json(yaml).map_err(|error| error.to_string())?;
        let objects = json["items"].as_array().map_or(std::slice::from_ref(&json), Vec::as_slice);
        for object in objects.iter().filter(|object| is_meant_for_us(object)) {
            let (name, spec) = policy(object).map_err(|error| format!("document {number}: {error}"))?;
            if policies.insert(name.clone(), spec).is_some() {
                return Err(format!("document {number}: metadata.name: there are two policies named {name}"));
            }
        }
    }
    if policies.is_empty() { Err("the file holds no MeshPathPolicy".into()) } else { Ok(policies) }
}

pub fn to_yaml(json: &Value) -> String {
    serde_yaml::to_string(json).unwrap_or_else(|_| json.to_string())
}

fn to_json(yaml: serde_yaml::Deserializer) -> Result<Value, Box<dyn std::error::Error>> {
    fn drop_nulls(json: &mut Value) {
        match json {
            Value::Object(fields) => fields.retain(|_, field| {
                drop_nulls(field);
                !field.is_null()
            }),
            Value::Array(items) => items.iter_mut().for_each(drop_nulls),
            _ => {}
        }
    }
    let mut yaml = serde_yaml::Value::deserialize(yaml)?;
    yaml.apply_merge()?;
    let mut json = serde_json::to_value(yaml)?;
    // As the API server does.
    drop_nulls(&mut json);
    Ok(json)
}

/// Other Kubernetes objects may share the file. Anything else is more likely a policy with a typo than one of those.
fn is_meant_for_us(object: &Value) -> bool {
    match (object["apiVersion"].as_str(), object["kind"].as_str()) {
        (Some(version), Some(kind)) => version.starts_with("meshpath") || kind.starts_with("MeshPath"),
        _ => !object.is_null(),
    }
}

fn policy(object: &Value) -> Result<(ObjectName, PolicySpec), value::Invalid> {
    if !object.is_object() {
        return Err(value::Invalid("expected a MeshPathPolicy, with apiVersion, kind, metadata and spec".into()));
    }
    let document: Document = value::decode("", object)?;
    for (field, found, wanted) in
        [("apiVersion", &document.api_version, API_VERSION), ("kind", &document.kind, "MeshPathPolicy")]
    {
        if found != wanted {
            return Err(value::Invalid(format!("{field}: expected {wanted}, not {found:?}")));
        }
    }
    Ok((document.metadata.name, PolicySpec::parse(&document.spec)?))
}

fn for_host(policies: &BTreeMap<ObjectName, PolicySpec>, labels: &Labels) -> Result<Resolved, String> {
    let ranked = resolve::rank(policies.iter().map(|(name, spec)| (&**name, spec)));
    let others: Vec<_> = ranked.iter().filter(|c| !c.spec.node_selector.matches(labels)).map(|c| c.name).collect();
    let unselected =
        format!("the nodeSelector of {} does not match this host; give it labels with --node-label", few(&others));
    if others.len() == ranked.len() {
        return Err(unselected);
    }
    let mut resolved = Resolved { spec: NodeSpec::default(), passed_over: Vec::new() };
    resolved.passed_over.extend((!others.is_empty()).then_some(unselected));
    for section in Section::iter() {
        match resolve::winner(&ranked, section, labels) {
            Some(_) if section.needs_cluster() => {
                resolved.passed_over.push(format!("{section} needs a cluster, and is left out"));
            }
            Some(_) if section == Section::Wireguard => {
                let own = labels.get(HOSTNAME).map_or("", String::as_str);
                let links = resolve::Links::of(&ranked).assignment(own, labels);
                let note =
                    format!("no wireguard member has node: {own}; name this host with --node-label {HOSTNAME}=NAME");
                resolved.passed_over.extend(links.is_none().then_some(note));
                resolved.spec.set(section, links);
            }
            winner => resolved.spec.set(section, winner.cloned()),
        }
    }
    Ok(resolved)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "apiVersion: meshpath.io/v1alpha1\nkind: MeshPathPolicy\nmetadata:\n  name: a\nspec:\n  guard:\n    excludedPorts: [41641]\n";

    #[test]
    fn a_file_as_people_save_it_gives_the_clean_result() {
        let other = "apiVersion: v1\nkind: Namespace\nmetadata: {name: x}\n";
        let listed = format!("apiVersion: v1\nkind: List\nitems:\n- {}status: {{}}\n", CLEAN.replace('\n', "\n  "));
        for saved in [
            CLEAN.replace('\n', "\r\n"),
            format!("\u{feff}{CLEAN}"),
            format!("# why\n---\n{}\n---\n# nothing\n", CLEAN.replace("]\n", "] # the default\n")),
            format!("{other}---\n\u{feff}{CLEAN}...\n"),
            format!("{CLEAN}  nodeSelector:\n  mode:\n"),
            CLEAN.replace("excludedPorts: [41641]", "<<: {excludedPorts: [41641]}"),
            listed,
        ] {
            assert_eq!(parse(&saved), parse(CLEAN), "{saved}");
        }
        assert_eq!(parse(CLEAN).unwrap().len(), 1);
    }

    #[test]
    fn a_bad_file_is_refused_by_its_cause() {
        for (text, cause) in [
            (String::new(), "no MeshPathPolicy"),
            (CLEAN.replace("guard", "gaurd"), "spec.gaurd: unknown field"),
            (CLEAN.replace("spec", "spek"), "spek: unknown field"),
            (CLEAN.replace("metadata:\n  name: a\n", ""), "document 1: missing field `metadata`"),
            (CLEAN.replace("MeshPathPolicy", "MeshpathPolicy"), "kind: expected MeshPathPolicy"),
            (CLEAN.replace("v1alpha1", "v2"), "apiVersion: expected"),
            (format!("{CLEAN}  guard: {{}}\n"), "duplicate entry"),
            (format!("{CLEAN}---\n{CLEAN}"), "two policies named a"),
            (format!("{CLEAN}---\nguard: {{}}\n"), "document 2"),
            (format!("{CLEAN}---\n: [\n"), "line 9"),
            ("#".repeat((1 << 20) + 1), "larger than 1 MiB"),
            ("[".repeat(100_000), "brackets"),
        ] {
            let error = parse(&text).unwrap_err();
            assert!(error.contains(cause), "{cause}: {error}");
        }
    }

    #[test]
    fn a_selector_needs_the_hosts_labels() {
        let policies = parse(&format!("{CLEAN}  nodeSelector: {{matchLabels: {{tier: edge}}}}\n")).unwrap();
        assert!(for_host(&policies, &Labels::new()).unwrap_err().contains("--node-label"));
        let resolved = for_host(&policies, &Labels::from([("tier".into(), "edge".into())])).unwrap();
        assert!(resolved.spec.get(Section::Guard).is_some());
    }
}
