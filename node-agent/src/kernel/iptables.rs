//! The rules that iptables-nft keeps in the filter table. Those of iptables-legacy cannot be read through netlink.

use std::{
    ffi::CStr,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;
use netlink_bindings::nftables::{
    CmpOps, ExprOps, IterableExprAttrs, MetaKeys, Nfgenmsg, PayloadBase, Request, VerdictCode,
};

use super::{
    netlink::{AF_INET, AF_INET6, UDP, query, text},
    nftables::is_unsupported,
};

/// A rule that drops UDP.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct UdpDrop {
    pub ipv6: bool,
    pub chain: String,
    pub handle: u64,
    pub source: Option<IpNet>,
    pub destination: Option<IpNet>,
    pub source_port: Option<u16>,
    pub destination_port: Option<u16>,
    pub in_link: Option<String>,
    /// It has a test or a comment that is not among the fields above.
    pub has_more: bool,
}

pub fn udp_drops() -> io::Result<Vec<UdpDrop>> {
    let mut found = Vec::new();
    for (family, chain) in [AF_INET, AF_INET6].into_iter().flat_map(|f| [(f, c"INPUT"), (f, c"OUTPUT")]) {
        let mut request = Request::new().op_getrule_dump(&Nfgenmsg { nfgen_family: family, ..Nfgenmsg::default() });
        request.encode().push_table(c"filter").push_chain(chain);
        let rules = query(&request, |(_, attrs)| {
            let rule = UdpDrop {
                ipv6: family == AF_INET6,
                chain: text(chain),
                handle: attrs.get_handle().ok()?,
                has_more: attrs.get_userdata().is_ok(),
                ..UdpDrop::default()
            };
            let mut reader = Reader { rule, ..Reader::default() };
            for step in attrs.get_expressions().ok()?.get_elem() {
                reader.rule.has_more |= reader.step(&step).is_none();
            }
            (reader.udp && reader.drops).then_some(reader.rule)
        });
        match rules {
            Err(error) if is_unsupported(&error) => break,
            other => found.extend(other?),
        }
    }
    Ok(found)
}

#[derive(Default)]
struct Reader {
    rule: UdpDrop,
    loaded: Field,
    mask_bits: Option<u32>,
    udp: bool,
    drops: bool,
}

#[derive(Default, Clone, Copy)]
enum Field {
    #[default]
    Other,
    Protocol,
    InLink,
    Source,
    Destination,
    SourcePort,
    DestinationPort,
}

impl Reader {
    /// Returns nothing for a step that it does not understand.
    fn step(&mut self, step: &IterableExprAttrs<'_>) -> Option<()> {
        match step.get_data().ok()? {
            ExprOps::Meta(meta) => {
                self.mask_bits = None;
                self.loaded = match MetaKeys::from_value(meta.get_key().ok()?.into()) {
                    Some(MetaKeys::L4Proto) => Field::Protocol,
                    Some(MetaKeys::Iifname) => Field::InLink,
                    _ => Field::Other,
                };
            }
            ExprOps::Payload(load) => {
                self.mask_bits = None;
                let transport = load.get_base().ok()? == PayloadBase::TransportHeader as u32;
                self.loaded = match (transport, self.rule.ipv6, load.get_offset().ok()?) {
                    (true, _, 0) => Field::SourcePort,
                    (true, _, 2) => Field::DestinationPort,
                    (false, false, 9) | (false, true, 6) => Field::Protocol,
                    (false, false, 12) | (false, true, 8) => Field::Source,
                    (false, false, 16) | (false, true, 24) => Field::Destination,
                    _ => Field::Other,
                };
            }
            ExprOps::Bitwise(mask) => {
                self.mask_bits = Some(mask.get_mask().ok()?.get_value().ok()?.iter().map(|b| b.count_ones()).sum());
            }
            ExprOps::Cmp(test) if test.get_op().ok()? == CmpOps::Eq as u32 => {
                self.equals(test.get_data().ok()?.get_value().ok()?)?;
            }
            // Before iptables 1.8.8 the ports are in a `struct xt_udp`: two ranges, then the flags that invert them.
            ExprOps::Match(test) if test.get_name().ok()? == c"udp" => {
                let (&[first_from, last_from, first_to, last_to, [0, _], ..], _) = test.get_info().ok()?.as_chunks()
                else {
                    return None;
                };
                self.rule.source_port = (first_from == last_from).then_some(u16::from_ne_bytes(first_from));
                self.rule.destination_port = (first_to == last_to).then_some(u16::from_ne_bytes(first_to));
            }
            ExprOps::Counter(_) => {}
            ExprOps::Immediate(value) => {
                self.drops = value.get_data().ok()?.get_verdict().ok()?.get_code().ok()? == VerdictCode::Drop as u32;
            }
            ExprOps::Target(target) => {
                self.drops = target.get_name().ok()? == c"REJECT";
                return None;
            }
            _ => return None,
        }
        Some(())
    }

    fn equals(&mut self, value: &[u8]) -> Option<()> {
        let port = |index: usize| value.as_chunks().0.get(index).copied().map(u16::from_be_bytes);
        match self.loaded {
            Field::Protocol => self.udp = value == [UDP],
            Field::InLink => self.rule.in_link = Some(text(CStr::from_bytes_until_nul(value).ok()?)),
            Field::Source => self.rule.source = Some(self.net(value)?),
            Field::Destination => self.rule.destination = Some(self.net(value)?),
            // Two ports that are both tested come as one value.
            Field::SourcePort => (self.rule.source_port, self.rule.destination_port) = (port(0), port(1)),
            Field::DestinationPort => self.rule.destination_port = port(0),
            Field::Other => return None,
        }
        Some(())
    }

    /// A prefix of whole bytes is compared without a mask, and only that far.
    fn net(&self, value: &[u8]) -> Option<IpNet> {
        let mut bytes = [0; 16];
        bytes.get_mut(..value.len())?.copy_from_slice(value);
        let address: IpAddr = if self.rule.ipv6 {
            Ipv6Addr::from(bytes).into()
        } else {
            Ipv4Addr::from(*bytes.first_chunk::<4>()?).into()
        };
        let bits = self.mask_bits.unwrap_or(u32::try_from(value.len()).ok()? * 8);
        IpNet::new(address, bits.try_into().ok()?).ok()
    }
}
