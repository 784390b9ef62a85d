//! Replaces or deletes a table, in one transaction.

use std::{ffi::CStr, io};

use netlink_bindings::{
    nftables::{Chained, CmpOps, LookupFlags, Nfgenmsg, ObjectType, PushExprAttrs, Registers, SetFlags, VerdictCode},
    traits::Pusher,
};

use super::{Chain, Counters, Expr, NFT_SET_ELEM_INTERVAL_END, Set, Table, inet};
use crate::kernel::netlink;

const NFNL_SUBSYS_NFTABLES: u16 = 10;
const REGISTER: u32 = Registers::Reg1 as u32;
/// An attribute's length has 16 bits, so a large set goes in several messages.
const BOUNDS_PER_MESSAGE: usize = 1000;

/// Packets meet either the old table or the new one. Its counters start from the given values.
pub fn replace(name: &CStr, table: &Table, counters: &Counters) -> io::Result<()> {
    after_deleting(name, |batch| {
        batch.request().set_create().op_newtable_do(&inet()).encode().push_name(name);
        for (counter, &packets) in counters {
            let mut request = batch.request().set_create().op_newobj_do(&inet());
            request.encode().push_table(name).push_name(counter).nested_data_counter().push_packets(packets);
        }
        for (id, (set_name, set)) in (1..).zip(&table.sets) {
            add_set(batch, name, set_name, id, set);
        }
        for (chain_name, chain) in &table.chains {
            add_chain(batch, name, chain_name, chain);
        }
    })
}

pub fn delete(name: &CStr) -> io::Result<()> {
    after_deleting(name, |_| {})
}

fn after_deleting(name: &CStr, add: impl FnOnce(&mut Chained)) -> io::Result<()> {
    let mut frame = Nfgenmsg::new();
    frame.set_res_id(NFNL_SUBSYS_NFTABLES);
    netlink::batch(|sequence| {
        let mut batch = Chained::new(sequence);
        batch.request().op_batch_begin_do(&frame);
        // Adding first makes the deletion succeed either way. `destroy` would too, but needs Linux 6.3.
        batch.request().set_create().op_newtable_do(&inet()).encode().push_name(name);
        batch.request().op_deltable_do(&inet()).encode().push_name(name);
        add(&mut batch);
        batch.request().op_batch_end_do(&frame);
        batch.finalize()
    })
}

fn add_set(batch: &mut Chained, table: &CStr, name: &CStr, id: u32, set: &Set) {
    batch
        .request()
        .set_create()
        .op_newset_do(&inet())
        .encode()
        .push_table(table)
        .push_name(name)
        .push_id(id)
        .push_flags(SetFlags::Interval as u32)
        .push_key_type(set.key_type)
        .push_key_len(set.key_len);
    for bounds in set.bounds.iter().collect::<Vec<_>>().chunks(BOUNDS_PER_MESSAGE) {
        let mut request = batch.request().set_create().op_newsetelem_do(&inet());
        let mut elements = request.encode().push_table(table).push_set(name).nested_elements();
        for (key, ends) in bounds {
            let element = elements.nested_elem().nested_key().push_value(key).end_nested();
            elements = if *ends { element.push_flags(&NFT_SET_ELEM_INTERVAL_END) } else { element }.end_nested();
        }
    }
}

fn add_chain(batch: &mut Chained, table: &CStr, name: &CStr, chain: &Chain) {
    let policy = if chain.accepts_by_default { VerdictCode::Accept } else { VerdictCode::Drop };
    batch
        .request()
        .set_create()
        .op_newchain_do(&inet())
        .encode()
        .push_table(table)
        .push_name(name)
        .push_type(&chain.kind)
        .push_policy(policy as u32)
        .nested_hook()
        .push_num(chain.hook)
        .push_priority(chain.priority);
    for rule in &chain.rules {
        let mut request = batch.request().set_create().set_append().op_newrule_do(&inet());
        let mut steps = request.encode().push_table(table).push_chain(name).nested_expressions();
        for step in rule {
            steps = push_expr(steps.nested_elem(), step);
        }
    }
}

fn push_expr<Rule: Pusher>(step: PushExprAttrs<Rule>, expr: &Expr) -> Rule {
    let compare = |step: PushExprAttrs<Rule>, op: CmpOps, value: &[u8]| {
        let test = step.nested_data_cmp().push_sreg(REGISTER).push_op(op as u32);
        test.nested_data().push_value(value).end_nested().end_nested().end_nested()
    };
    let look_up = |step: PushExprAttrs<Rule>, set: &CStr, flags: u32| {
        // The bindings misname this expression's attributes: their `set_id` is the kernel's source register.
        step.nested_data_lookup().push_set(set).push_set_id(REGISTER).push_flags(flags).end_nested().end_nested()
    };
    match expr {
        Expr::LoadMeta(key) => step.nested_data_meta().push_dreg(REGISTER).push_key(*key).end_nested().end_nested(),
        Expr::LoadPayload { base, offset, len } => {
            let load = step.nested_data_payload().push_dreg(REGISTER);
            load.push_base(*base).push_offset(*offset).push_len(*len).end_nested().end_nested()
        }
        Expr::LoadConnection(key) => step.nested_data_ct().push_dreg(REGISTER).push_key(*key).end_nested().end_nested(),
        Expr::Mask(mask) => {
            let len = mask.len().try_into().unwrap_or_default();
            let and = step.nested_data_bitwise().push_sreg(REGISTER).push_dreg(REGISTER).push_len(len);
            let and = and.nested_mask().push_value(mask).end_nested();
            and.nested_xor().push_value(&vec![0; mask.len()]).end_nested().end_nested().end_nested()
        }
        Expr::Masquerade => step.push_name(c"masq").end_nested(),
        Expr::Equals(value) => compare(step, CmpOps::Eq, value),
        Expr::Differs(value) => compare(step, CmpOps::Neq, value),
        Expr::InSet(set) => look_up(step, set, 0),
        Expr::NotInSet(set) => look_up(step, set, LookupFlags::Invert as u32),
        Expr::Count(counter) => {
            let object = step.nested_data_objref().push_imm_type(ObjectType::Counter as u32);
            object.push_imm_name(counter).end_nested().end_nested()
        }
        Expr::Drop => {
            let verdict = step.nested_data_immediate().push_dreg(Registers::RegVerdict as u32).nested_data();
            let verdict = verdict.nested_verdict().push_code(VerdictCode::Drop as u32);
            verdict.end_nested().end_nested().end_nested().end_nested()
        }
        // The kernel refuses a step with no name, and with it the whole transaction.
        Expr::Foreign => step.end_nested(),
    }
}
