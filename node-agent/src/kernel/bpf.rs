//! The BPF programs that Cilium has attached to a link.

use std::{fs, io};

use netlink_bindings::tc::{OptionsMsg, Request, Tcmsg};

use super::netlink::{query, text};

/// The ingress and egress sides of the `clsact` qdisc.
const HOOKS: [u32; 2] = [0xffff_fff2, 0xffff_fff3];

pub fn cilium_programs(link: u32, name: &str) -> io::Result<Vec<String>> {
    // tcx programs can be named only with CAP_SYS_ADMIN, but Cilium pins their links by name. The first process's
    // root is the host's, so no mount is needed.
    let pins = fs::read_dir(format!("/proc/1/root/sys/fs/bpf/cilium/devices/{}/links", name.replace('.', "-")));
    let mut programs: Vec<_> =
        pins.into_iter().flatten().flatten().filter_map(|pin| pin.file_name().into_string().ok()).collect();
    for parent in HOOKS {
        let header = Tcmsg { ifindex: link.cast_signed(), parent, ..Tcmsg::default() };
        programs.extend(query(&Request::new().op_gettfilter_dump(&header), |(_, filter)| {
            match filter.get_options().ok()? {
                OptionsMsg::Bpf(program) => program.get_name().map(text).ok(),
                _ => None,
            }
        })?);
    }
    programs.retain(|program| program.starts_with("cil_"));
    programs.sort();
    Ok(programs)
}
