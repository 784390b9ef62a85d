//! Reports for a person to read.

use std::io::Write;

use k8s_openapi::jiff::Timestamp;

use crate::{
    engine::Reports,
    error::{Context, Error},
};

const WIDTH: usize = 100;

/// Each condition on a line, with its message below it.
pub fn table(reports: &Reports) -> String {
    let mut text = Vec::new();
    for c in reports.conditions(Timestamp::now()) {
        text.push(format!("{:<18}  {:<7}  {}", c.kind, c.status, c.reason));
        // A command stays on one line, so that it can be copied.
        let (prose, command) = c.message.split_once("run: ").map_or((&*c.message, None), |(p, c)| (p, Some(c)));
        let prose = format!("{prose}{}", if command.is_some() { "run:" } else { "" });
        let options = textwrap::Options::new(WIDTH).initial_indent("    ").subsequent_indent("    ");
        text.push(textwrap::fill(&prose, options.word_splitter(textwrap::WordSplitter::NoHyphenation)));
        text.extend(command.map(|command| format!("      {command}")));
    }
    text.join("\n") + "\n"
}

/// Unlike `print!`, this does not panic when the reader has gone.
pub fn print(text: &str) -> Result<(), Error> {
    std::io::stdout().write_all(text.as_bytes()).to("write the report")
}
