//! Reads a table back from the kernel.

use std::{
    collections::BTreeMap,
    ffi::{CStr, CString},
    io,
};

use netlink_bindings::nftables::{CmpOps, ExprOps, IterableExprAttrs, ObjData, Registers, Request, VerdictCode};

use super::{Chain, Counters, Expr, NFT_SET_ELEM_INTERVAL_END, Set, Table, inet};
use crate::kernel::netlink::query;

/// The table, or nothing if it does not exist.
pub fn read(name: &CStr) -> io::Result<Option<Table>> {
    let flags = query(&Request::new().op_gettable_dump(&inet()), |(_, table)| {
        (table.get_name().ok()? == name).then(|| table.get_flags().unwrap_or_default())
    });
    let flags = match flags {
        Err(error) if super::is_unsupported(&error) => return Ok(None),
        other => other?,
    };
    let table = flags.first().map(|&flags| Ok(Table { flags, sets: sets(name)?, chains: chains(name)? }));
    match table.transpose() {
        // It was deleted between two requests.
        Err::<_, io::Error>(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other,
    }
}

/// Whether the kernel has exactly this table.
pub fn holds(name: &CStr, wanted: &Table) -> io::Result<bool> {
    let once = || Ok::<_, io::Error>(read(name)?.as_ref() == Some(wanted));
    // A dump can skip entries when any other table changes under it, so one mismatch proves nothing.
    Ok(once()? || once()?)
}

pub fn counters(table: &CStr) -> io::Result<Counters> {
    let counters = query(&Request::new().op_getobj_dump(&inet()), |(_, object)| {
        let ObjData::Counter(counter) = object.get_data().ok()? else { return None };
        (object.get_table().ok()? == table).then_some((object.get_name().ok()?.into(), counter.get_packets().ok()?))
    })?;
    Ok(counters.into_iter().collect())
}

fn sets(table: &CStr) -> io::Result<BTreeMap<CString, Set>> {
    let mut request = Request::new().op_getset_dump(&inet());
    request.encode().push_table(table);
    let mut sets = query(&request, |(_, set)| {
        let (key_type, key_len) = (set.get_key_type().ok()?, set.get_key_len().ok()?);
        Some((CString::from(set.get_name().ok()?), Set { key_type, key_len, ..Set::default() }))
    })?;
    for (name, set) in &mut sets {
        let mut request = Request::new().op_getsetelem_dump(&inet());
        request.encode().push_table(table).push_set(name);
        let pages = query(&request, |(_, page)| {
            let bounds = page.get_elements().ok()?.get_elem().filter_map(|element| {
                let ends = element.get_flags().is_ok_and(|flags| flags == NFT_SET_ELEM_INTERVAL_END);
                Some((element.get_key().ok()?.get_value().ok()?.to_vec(), ends))
            });
            Some(bounds.collect::<Vec<_>>())
        })?;
        set.bounds = pages.into_iter().flatten().collect();
    }
    Ok(sets.into_iter().collect())
}

fn chains(table: &CStr) -> io::Result<BTreeMap<CString, Chain>> {
    let chains = query(&Request::new().op_getchain_dump(&inet()), |(_, attrs)| {
        let chain = Chain {
            kind: attrs.get_type().map(CString::from).unwrap_or_default(),
            hook: attrs.get_hook().and_then(|hook| hook.get_num()).unwrap_or(u32::MAX),
            priority: attrs.get_hook().and_then(|hook| hook.get_priority()).unwrap_or_default(),
            accepts_by_default: attrs.get_policy().is_ok_and(|policy| policy == VerdictCode::Accept as u32),
            rules: Vec::new(),
        };
        (attrs.get_table().ok()? == table).then_some((CString::from(attrs.get_name().ok()?), chain))
    })?;
    let mut chains: BTreeMap<_, _> = chains.into_iter().collect();

    let mut request = Request::new().op_getrule_dump(&inet());
    request.encode().push_table(table);
    let rules = query(&request, |(_, rule)| {
        let steps = rule.get_expressions().ok()?.get_elem().map(|step| expr(&step).unwrap_or(Expr::Foreign));
        Some((CString::from(rule.get_chain().ok()?), steps.collect()))
    })?;
    for (chain, rule) in rules {
        chains.entry(chain).or_default().rules.push(rule);
    }
    Ok(chains)
}

pub(super) fn expr(step: &IterableExprAttrs<'_>) -> Option<Expr> {
    let ours = |register: Result<u32, _>| register.ok().filter(|&number| number == Registers::Reg1 as u32);
    if step.get_name().ok()? == c"masq" {
        return Some(Expr::Masquerade);
    }
    match step.get_data().ok()? {
        ExprOps::Ct(load) => ours(load.get_dreg()).and(load.get_key().ok()).map(Expr::LoadConnection),
        ExprOps::Bitwise(and) => {
            ours(and.get_sreg()).and(ours(and.get_dreg()))?;
            let plain = and.get_xor().ok()?.get_value().ok()?.iter().all(|&byte| byte == 0);
            plain.then_some(Expr::Mask(and.get_mask().ok()?.get_value().ok()?.to_vec()))
        }
        ExprOps::Meta(meta) => ours(meta.get_dreg()).and(meta.get_key().ok()).map(Expr::LoadMeta),
        ExprOps::Payload(load) => ours(load.get_dreg()).and(Some(Expr::LoadPayload {
            base: load.get_base().ok()?,
            offset: load.get_offset().ok()?,
            len: load.get_len().ok()?,
        })),
        ExprOps::Cmp(test) => {
            ours(test.get_sreg())?;
            let value = test.get_data().ok()?.get_value().ok()?.to_vec();
            match CmpOps::from_value(test.get_op().ok()?.into())? {
                CmpOps::Eq => Some(Expr::Equals(value)),
                CmpOps::Neq => Some(Expr::Differs(value)),
                _ => None,
            }
        }
        ExprOps::Lookup(test) => {
            // The source register, which the bindings misname.
            ours(test.get_set_id())?;
            let set = test.get_set().ok()?.into();
            Some(if test.get_flags().unwrap_or_default() == 0 { Expr::InSet(set) } else { Expr::NotInSet(set) })
        }
        ExprOps::Objref(object) => Some(Expr::Count(object.get_imm_name().ok()?.into())),
        ExprOps::Immediate(value) => {
            let code = value.get_data().ok()?.get_verdict().ok()?.get_code().ok()?;
            (code == VerdictCode::Drop as u32).then_some(Expr::Drop)
        }
        _ => None,
    }
}
