//! Asking a host's own resolver, with dig.

use crate::Host;

/// A reply, in lower case. Each record is `owner type data`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reply {
    /// Such as `noerror` or `nxdomain`. Empty if no reply came.
    pub status: String,
    pub answer: Vec<String>,
    pub authority: Vec<String>,
}

/// Sends one question, given as dig's arguments: `app.example.com A +tcp`.
pub fn dig(host: &Host, question: &str) -> Reply {
    let text = host.try_sh(&format!("dig +noall +comments +answer +authority {question}")).stdout.to_lowercase();
    let mut reply = Reply::default();
    let mut in_authority = false;
    for line in text.lines() {
        if let Some((_, rest)) = line.split_once("status: ") {
            rest.split(',').next().unwrap().clone_into(&mut reply.status);
        }
        in_authority |= line.starts_with(";; authority section");
        if let [owner, _ttl, "in", record @ ..] = &line.split_whitespace().collect::<Vec<_>>()[..] {
            let section = if in_authority { &mut reply.authority } else { &mut reply.answer };
            section.push(format!("{owner} {}", record.join(" ")));
        }
    }
    reply
}

/// Every address that glibc gives a program for `name`, through the host's search list.
pub fn glibc(host: &Host, name: &str) -> Vec<String> {
    let found = host.try_sh(&format!("getent ahosts {name}")).stdout;
    let mut addresses: Vec<_> = found.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect();
    addresses.sort();
    addresses.dedup();
    addresses
}
