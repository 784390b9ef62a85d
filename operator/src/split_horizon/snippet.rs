//! The text that CoreDNS imports.
//!
//! `template` answers with an alias that CoreDNS follows by itself, so a Service's new address needs no reload. Unlike
//! `rewrite`, it leaves other record types alone and keeps the owner name that glibc checks.

use meshpath_crds::{split_horizon::REVISION_NAME, value};

use super::merge::Entry;

pub struct Snippet {
    pub revision: String,
    pub text: String,
}

pub fn render(entries: &[Entry]) -> Snippet {
    let mut rules = String::new();
    for entry in entries {
        // Without AAAA, the upstream's tailnet address would leak through.
        for kind in ["A", "AAAA"] {
            rules += &template(kind, entry.host.zone(), &entry.regexes, &format!("5 IN CNAME {}.", entry.target));
        }
    }
    let revision = value::hash(&rules.as_str().into());
    let exactly = format!("^{}[.]$", REVISION_NAME.replace('.', "[.]"));
    let marker = template("TXT", REVISION_NAME, &[exactly], &format!("0 IN TXT {revision}"));
    Snippet { revision, text: format!("# Managed by MeshPath. Edit the MeshPathPolicy instead.\n{rules}{marker}") }
}

fn template(kind: &str, zone: &str, regexes: &[String], record: &str) -> String {
    let mut lines = vec![format!("template IN {kind} {zone}. {{")];
    lines.extend(regexes.iter().map(|regex| format!("    match \"{regex}\"")));
    // Without `fallthrough`, a name in the zone that does not match would get no answer.
    lines.push(format!("    answer \"{{{{ .Name }}}} {record}\"\n    fallthrough\n}}\n"));
    lines.join("\n")
}
