//! `docs/reasons.md` is generated from a list of groups, and this catches a group that was left off that list.

use std::fs;

#[test]
fn the_manual_lists_every_reason_with_its_meaning() {
    let manual = include_str!("../../docs/reasons.md");
    let declared = regex::Regex::new(r"(?m)^ +(\w+) => (True|False|Unknown),$").unwrap();
    let mut count = 0;
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        for reason in declared.captures_iter(&fs::read_to_string(file.unwrap().path()).unwrap_or_default()) {
            let row = format!("| `{}` | {} | ", &reason[1], &reason[2]);
            assert!(manual.lines().any(|line| line.strip_prefix(&row).is_some_and(|help| help.len() > 20)), "{row}");
            count += 1;
        }
    }
    assert_eq!(count, manual.lines().filter(|line| line.starts_with("| `")).count());
}
