//! Other firewalls' FORWARD policies. An accept of ours cannot overrule a drop in another table.

use std::{ffi::CString, io};

use netlink_bindings::nftables::{Nfgenmsg, Request, VerdictCode};

use super::{Chain, Expr, read::expr};
use crate::kernel::netlink::{query, text};

/// The table and name of a chain that drops by default, in a table where no rule names `link`.
pub fn forward_blocker(link: &str, family: u8) -> io::Result<Option<(String, String)>> {
    let chains = query(&Request::new().op_getchain_dump(&Nfgenmsg::default()), |(header, chain)| {
        let applies = [family, super::NFPROTO_INET].contains(&header.nfgen_family)
            && chain.get_hook().ok()?.get_num().ok()? == Chain::FORWARD;
        let drops = chain.get_policy().ok()? == VerdictCode::Drop as u32;
        (applies && drops).then_some((
            header.nfgen_family,
            CString::from(chain.get_table().ok()?),
            text(chain.get_name().ok()?),
        ))
    })?;
    // A name that is matched by its start, as `wg+` is, has no final zero.
    let names_link = |name: &[u8]| name.len() > 1 && format!("{link:\0<16}").as_bytes().starts_with(name);
    for (nfgen_family, table, chain) in chains {
        let mut request = Request::new().op_getrule_dump(&Nfgenmsg { nfgen_family, ..Nfgenmsg::default() });
        request.encode().push_table(&table);
        let mentions = query(&request, |(_, rule)| {
            let mut steps = rule.get_expressions().ok()?.get_elem();
            steps.any(|step| matches!(expr(&step), Some(Expr::Equals(name)) if names_link(&name))).then_some(())
        })?;
        if mentions.is_empty() {
            return Ok(Some((text(&table), chain)));
        }
    }
    Ok(None)
}
