//! Turns the expressions of a rule of nf_tables into tests and an action. The numbers are those of
//! `linux/netfilter/nf_tables.h`; netlink-bindings 0.3.5 lacks some of them, and has others wrong.

use std::collections::BTreeMap;

use netlink_bindings::utils::{chop_header, find_attr, parse_be_u32};

use super::rule::{Action, Bytes, Field, Lookup, NewMark, Operand, Rule, Test};
use super::xtables::Extension;
use super::{text, word};
use crate::base::net::address_from;

const VERDICT_REGISTER: u32 = 0;

#[derive(Clone, Copy)]
pub struct Attributes<'a>(pub &'a [u8]);

/// What a register holds.
#[derive(Clone)]
enum Loaded {
    Operand(Operand),
    Constant(Bytes),
    FromMap(Lookup),
}

#[derive(Default)]
struct Parser {
    rule: Rule,
    /// By the index of their first 32-bit word.
    registers: BTreeMap<u32, Loaded>,
}

impl<'a> Attributes<'a> {
    pub fn get(self, kind: u16) -> Option<Self> {
        find_attr(self.0, kind).map(Self)
    }

    pub fn number(self, kind: u16) -> Option<u32> {
        parse_be_u32(self.get(kind)?.0)
    }

    /// The bytes of an `nft_data`.
    pub fn value(self, kind: u16) -> Option<&'a [u8]> {
        Some(self.get(kind)?.get(1)?.0)
    }

    /// The verdict of an `nft_data`. `None` for "continue".
    pub fn verdict(self, kind: u16) -> Option<Action> {
        let verdict = self.get(kind)?.get(2)?;
        let chain = || Some(text(verdict.get(2)?.0));
        match verdict.number(1)?.cast_signed() {
            libc::NF_DROP => Some(Action::Drop),
            libc::NF_ACCEPT => Some(Action::Accept),
            libc::NF_QUEUE => Some(Action::Queue),
            libc::NFT_JUMP => chain().map(Action::Jump),
            libc::NFT_GOTO => chain().map(Action::Goto),
            libc::NFT_RETURN => Some(Action::Return),
            _ => None,
        }
    }

    /// The comment in a rule's or an element's user data, which nft writes as types, lengths and values.
    pub fn comment(self, kind: u16) -> Option<Box<str>> {
        let mut data = self.get(kind)?.0;
        loop {
            let (&[kind, length], rest) = data.split_first_chunk()?;
            let value;
            (value, data) = rest.split_at_checked(length.into())?;
            if kind == 0 {
                return Some(text(value));
            }
        }
    }

    pub fn list(self) -> impl Iterator<Item = Self> {
        let mut at = 0;
        std::iter::from_fn(move || chop_header(self.0, &mut at).map(|(_, it)| Self(it)))
    }

    /// The first word of the register that this attribute names. Four have 128 bits, and the rest 32.
    fn register(self, kind: u16) -> Option<u32> {
        match self.number(kind)? {
            wide @ 1..=4 => Some((wide - 1) * 4),
            narrow => narrow.checked_sub(8),
        }
    }
}

/// `attributes` are those of a whole rule.
pub fn parse(attributes: Attributes<'_>, ipv6: bool) -> Rule {
    let mut parser = Parser::default();
    for expression in attributes.get(4).into_iter().flat_map(Attributes::list) {
        let name = expression.get(1).map(|it| text(it.0)).unwrap_or_default();
        let data = expression.get(2).unwrap_or(Attributes(&[]));
        if parser.add(&name, data, ipv6).is_none() {
            parser.registers.clear();
            (parser.rule.tests).push(Test::of(Field::Other("an nftables expression")));
        }
    }
    parser.rule.tests.shrink_to_fit();
    Rule {
        comment: parser.rule.comment.or_else(|| attributes.comment(7)),
        ..parser.rule
    }
}

impl Parser {
    /// `None` for an expression that is not understood.
    fn add(&mut self, name: &str, data: Attributes<'_>, ipv6: bool) -> Option<()> {
        let extension = |add: &mut dyn FnMut(Extension<'_>)| {
            add(Extension {
                name: &text(data.get(1)?.0),
                revision: data.number(2)?,
                data: data.get(3)?.0,
            });
            Some(())
        };
        match name {
            "match" => extension(&mut |it| it.add_as_match(&mut self.rule))?,
            "target" => extension(&mut |it| it.add_as_target(&mut self.rule, ipv6))?,
            "counter" => {
                self.rule.packets = Some(u64::from_be_bytes(*data.get(2)?.0.first_chunk()?))
            }
            "payload" | "meta" | "ct" if data.get(1).is_none() => self.store(name, data),
            "payload" | "meta" | "ct" | "fib" | "numgen" => self.load(
                data.register(1)?,
                Loaded::Operand(field(name, data)?.into()),
            ),
            "immediate" if data.number(1)? == VERDICT_REGISTER => {
                self.rule.action = self.rule.action.take().or(data.verdict(2));
            }
            "immediate" => self.load(data.register(1)?, Loaded::Constant(data.value(2)?.into())),
            "bitwise" => {
                let operand = Operand {
                    mask: data.value(4)?.into(),
                    flipped: data.value(5)?.into(),
                    ..self
                        .operand(data.register(1)?)
                        .filter(|it| it.mask.is_empty())?
                };
                self.load(data.register(2)?, Loaded::Operand(operand));
            }
            "cmp" | "range" => self.compare(data)?,
            "lookup" => self.look_up(data)?,
            "nat" if data.number(1)? == libc::NFT_NAT_SNAT as u32 => {
                self.rule.action = Some(Action::Masquerade)
            }
            "nat" => self.rule.action = Some(self.translation(data)?),
            "masq" => self.rule.action = Some(Action::Masquerade),
            "redir" | "tproxy" => self.rule.action = Some(Action::Redirect),
            "reject" => self.rule.action = Some(Action::Reject),
            "queue" => self.rule.action = Some(Action::Queue),
            "notrack" => self.rule.action = Some(Action::Untrack),
            "log" | "objref" | "dynset" | "flow_offload" | "last" => {}
            _ => return None,
        }
        Some(())
    }

    /// A key's parts are loaded in rising order, so what lies above a register belongs to an earlier key.
    /// But a translation's address and port may come in either order.
    fn load(&mut self, register: u32, value: Loaded) {
        (self.registers).retain(|at, it| *at < register || !matches!(it, Loaded::Operand(_)));
        self.registers.insert(register, value);
    }

    fn operand(&self, register: u32) -> Option<Operand> {
        match self.registers.get(&register)? {
            Loaded::Operand(operand) => Some(operand.clone()),
            Loaded::Constant(_) | Loaded::FromMap(_) => None,
        }
    }

    /// Of all that a rule can set, only the packet's mark matters to later rules.
    fn store(&mut self, name: &str, data: Attributes<'_>) {
        if name != "meta" || field(name, data) != Some(Field::Mark) {
            return;
        }
        let change = || match self.registers.get(&data.register(3)?)? {
            Loaded::Constant(mark) => Some((0, word(mark, 0)?)),
            Loaded::Operand(it) if it.field == Field::Mark => {
                Some((word(&it.mask, 0)?, word(&it.flipped, 0)?))
            }
            _ => None,
        };
        let changed = |(kept, flipped)| NewMark::Changed { kept, flipped };
        self.rule.new_mark = Some(change().map_or(NewMark::Unknown, changed));
    }

    fn compare(&mut self, data: Attributes<'_>) -> Option<()> {
        let value = Bytes::from(data.value(3)?);
        let all = |byte| Bytes::from_elem(byte, value.len());
        let (range, is_negated) = match data.number(2)?.cast_signed() {
            operator @ (libc::NFT_CMP_EQ | libc::NFT_CMP_NEQ) => {
                let high = data.value(4).map_or(value.clone(), Bytes::from);
                ([value, high], operator == libc::NFT_CMP_NEQ)
            }
            operator @ (libc::NFT_CMP_LTE | libc::NFT_CMP_GT) => {
                ([all(0), value], operator == libc::NFT_CMP_GT)
            }
            operator => ([value.clone(), all(0xff)], operator == libc::NFT_CMP_LT),
        };
        self.rule.tests.push(Test::Within {
            operand: self.operand(data.register(1)?)?,
            ranges: [range].into(),
            is_negated,
        });
        Some(())
    }

    fn look_up(&mut self, data: Attributes<'_>) -> Option<()> {
        let parts = self.registers.range(data.register(2)?..);
        let lookup = Lookup {
            key: parts
                .map(|(at, _)| self.operand(*at))
                .collect::<Option<_>>()
                .filter(|it: &Vec<_>| !it.is_empty())?,
            set: text(data.get(1)?.0),
        };
        match data.number(3) {
            Some(VERDICT_REGISTER) => self.rule.action = Some(Action::VerdictFrom(lookup.into())),
            Some(_) => self.load(data.register(3)?, Loaded::FromMap(lookup)),
            None => self.rule.tests.push(Test::InSet {
                lookup,
                is_negated: data.number(5).unwrap_or(0) & 1 != 0,
            }),
        }
        Some(())
    }

    fn translation(&self, data: Attributes<'_>) -> Option<Action> {
        let [address, port] = [3, 5].map(|kind| self.registers.get(&data.register(kind)?));
        let port = match port {
            Some(Loaded::Constant(port)) => Some(u16::from_be_bytes(*port.first_chunk()?)),
            _ => None,
        };
        match address {
            None => Some(Action::Translate(None, port)),
            Some(Loaded::Constant(address)) => Some(Action::Translate(address_from(address), port)),
            Some(Loaded::FromMap(map)) => Some(Action::TranslateFrom(map.clone().into(), port)),
            Some(Loaded::Operand(_)) => None,
        }
    }
}

/// What an expression of this name loads.
fn field(name: &str, data: Attributes<'_>) -> Option<Field> {
    const ADDRESS_TYPE: i32 = 3;
    const OF_DESTINATION: u32 = 2;
    let part = || {
        Some((
            data.number(3)?.try_into().ok()?,
            data.number(4)?.try_into().ok()?,
        ))
    };
    Some(match (name, data.number(2)?.cast_signed()) {
        ("payload", libc::NFT_PAYLOAD_NETWORK_HEADER) => {
            part().map(|(at, length)| Field::Network(at, length))?
        }
        ("payload", libc::NFT_PAYLOAD_TRANSPORT_HEADER) => {
            part().map(|(at, length)| Field::Transport(at, length))?
        }
        ("meta", libc::NFT_META_MARK) => Field::Mark,
        ("meta", libc::NFT_META_IIFNAME) => Field::InputName,
        ("meta", libc::NFT_META_OIFNAME) => Field::OutputName,
        ("meta", libc::NFT_META_NFPROTO) => Field::Family,
        ("meta", libc::NFT_META_L4PROTO) => Field::Protocol,
        ("ct", libc::NFT_CT_STATE) => Field::State,
        ("ct", libc::NFT_CT_STATUS) => Field::Status,
        ("fib", ADDRESS_TYPE) if data.number(3)? == OF_DESTINATION => Field::DestinationType,
        ("numgen", _) => Field::Chance,
        _ => Field::Other("an nftables expression"),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::sys::netlink::attribute;

    fn rule_of(expressions: &[(&str, Vec<u8>)]) -> Rule {
        let encode = |(name, data): &(&str, Vec<u8>)| {
            attribute(
                1,
                &[attribute(1, name.as_bytes()), attribute(2, data)].concat(),
            )
        };
        let list = Vec::from_iter(expressions.iter().flat_map(encode));
        parse(Attributes(&attribute(4, &list)), false)
    }

    fn numbers(numbers: &[(u16, u32)]) -> Vec<u8> {
        Vec::from_iter(
            numbers
                .iter()
                .flat_map(|(kind, it)| attribute(*kind, &it.to_be_bytes())),
        )
    }

    #[test]
    fn only_a_lookup_into_the_verdict_register_is_a_verdict_map() {
        let action = |register: u32| {
            let lookup = [attribute(1, b"ips\0"), numbers(&[(2, 1), (3, register)])].concat();
            let port = numbers(&[(1, 1), (2, 2), (3, 2), (4, 2)]);
            rule_of(&[("payload", port), ("lookup", lookup)]).action
        };
        let map = Lookup {
            key: vec![Field::Transport(2, 2).into()],
            set: "ips".into(),
        };
        assert_eq!(
            action(VERDICT_REGISTER),
            Some(Action::VerdictFrom(map.into()))
        );
        assert_eq!(action(1), None);
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn an_expression_that_is_not_understood_makes_the_rule_uncertain(
            name in prop::sample::select(&["cmp", "lookup", "bitwise", "socket", "limit"][..]),
            data in prop::collection::vec(any::<u8>(), 0..64),
        ) {
            prop_assert!(rule_of(&[(name, data)]).reads(|it| matches!(it, Field::Other(_))));
        }
    }
}
