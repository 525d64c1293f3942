//! The matches and targets of iptables, which both back ends run. The layouts are those of the headers
//! in `linux/netfilter`.

use super::rule::{Action, Bytes, Field, NewMark, Operand, Rule, Test};
use super::{half, text, word};
use crate::base::net::address_from;

const SOURCE_PORT: Field = Field::Transport(0, 2);
const DESTINATION_PORT: Field = Field::Transport(2, 2);

/// A match or a target, with its data.
pub struct Extension<'a> {
    pub name: &'a str,
    pub revision: u32,
    pub data: &'a [u8],
}

impl Extension<'_> {
    pub fn add_as_match(&self, rule: &mut Rule) {
        let unknown = match self.name {
            "comment" => return rule.comment = Some(text(self.data)),
            "set" => "an ipset",
            "physdev" => "a bridge's port",
            "recent" => "session affinity",
            _ => "an iptables match",
        };
        (rule.tests).extend(
            self.tests()
                .unwrap_or_else(|| vec![Test::of(Field::Other(unknown))]),
        );
    }

    pub fn add_as_target(&self, rule: &mut Rule, ipv6: bool) {
        const NOTRACK: u16 = 1;
        rule.action = match self.name {
            "REJECT" => Some(Action::Reject),
            "NFQUEUE" => Some(Action::Queue),
            "MASQUERADE" | "SNAT" => Some(Action::Masquerade),
            "REDIRECT" | "TPROXY" => Some(Action::Redirect),
            "DNAT" => self.translation(ipv6),
            "NOTRACK" => Some(Action::Untrack),
            "CT" => half(self.data, 0)
                .filter(|it| it & NOTRACK != 0)
                .map(|_| Action::Untrack),
            "MARK" | "CONNMARK" | "HMARK" => {
                let change = word(self.data, 0)
                    .zip(word(self.data, 4))
                    .filter(|_| self.name == "MARK");
                let changed = |(flipped, cleared): (u32, u32)| NewMark::Changed {
                    kept: !cleared,
                    flipped,
                };
                return rule.new_mark = Some(change.map_or(NewMark::Unknown, changed));
            }
            _ => None,
        };
    }

    /// `None` for a match that is not understood.
    fn tests(&self) -> Option<Vec<Test>> {
        let data = self.data;
        Some(match (self.name, self.revision) {
            ("nfacct", _) => Vec::new(),
            ("statistic", _) => vec![Test::of(Field::Chance)],
            ("udp", _) => port_ranges(data, *data.get(8)?)?,
            ("tcp", _) => {
                let [0, mask, flags, negated] = *data.get(8..)?.first_chunk()? else {
                    return None;
                };
                let of_flags = Operand::masked(Field::Transport(13, 1), &[mask]);
                let mut tests = port_ranges(data, negated)?;
                tests
                    .extend((mask != 0).then(|| Test::equal(of_flags, &[flags], negated & 4 != 0)));
                tests
            }
            ("multiport", 1) => vec![port_list(data)?],
            ("mark", 1) => {
                let operand = Operand::masked(Field::Mark, data.get(4..8)?);
                vec![Test::equal(operand, data.get(..4)?, *data.get(8)? != 0)]
            }
            ("addrtype", 1) if half(data, 0)? == 0 => {
                let (kinds, flags) = (half(data, 2)?, word(data, 4)?);
                let kinds = (0..16u32).filter(|kind| kinds & 1 << kind != 0);
                vec![Test::Within {
                    operand: Field::DestinationType.into(),
                    ranges: kinds
                        .map(|it| [0; 2].map(|_| Bytes::from(&it.to_ne_bytes()[..])))
                        .collect(),
                    is_negated: flags & 2 != 0,
                }]
            }
            ("conntrack", 2 | 3) => {
                const STATE: u16 = 1;
                const STATE_ALIAS: u16 = 1 << 13;
                (half(data, 146)? & !STATE_ALIAS == STATE).then_some(())?;
                vec![any_state(
                    half(data, 150)?.into(),
                    half(data, 148)? & STATE != 0,
                )]
            }
            ("state", _) => vec![any_state(word(data, 0)?, false)],
            _ => return None,
        })
    }

    fn translation(&self, ipv6: bool) -> Option<Action> {
        const HAS_ADDRESS: u32 = 1;
        const HAS_PORT: u32 = 2;
        let (flags_at, port_at) = if self.revision == 0 { (4, 16) } else { (0, 36) };
        let flags = word(self.data, flags_at)?;
        let address = self
            .data
            .get(flags_at + 4..)?
            .get(..if ipv6 { 16 } else { 4 })?;
        Some(Action::Translate(
            address_from(address).filter(|_| flags & HAS_ADDRESS != 0),
            half(self.data, port_at)
                .map(u16::from_be)
                .filter(|_| flags & HAS_PORT != 0),
        ))
    }
}

fn any_state(states: u32, is_negated: bool) -> Test {
    let operand = Operand::masked(Field::XtablesState, &states.to_ne_bytes());
    Test::equal(operand, &[0; 4], !is_negated)
}

fn ports(low: u16, high: u16) -> [Bytes; 2] {
    [low, high].map(|it| it.to_be_bytes()[..].into())
}

/// The ranges of source and destination ports with which `xt_tcp` and `xt_udp` begin.
fn port_ranges(data: &[u8], negated: u8) -> Option<Vec<Test>> {
    let mut tests = Vec::new();
    for (field, at, bit) in [(SOURCE_PORT, 0, 1), (DESTINATION_PORT, 4, 2)] {
        let (low, high) = (half(data, at)?, half(data, at + 2)?);
        tests.extend(((low, high) != (0, u16::MAX)).then(|| Test::Within {
            operand: field.into(),
            ranges: [ports(low, high)].into(),
            is_negated: negated & bit != 0,
        }));
    }
    Some(tests)
}

fn port_list(data: &[u8]) -> Option<Test> {
    let (&[which, count], mut ranges, mut at) = (data.first_chunk()?, Vec::new(), 0);
    while at < count.into() {
        let last = at + usize::from(*data.get(32 + at)? != 0);
        ranges.push(ports(half(data, 2 + 2 * at)?, half(data, 2 + 2 * last)?));
        at = last + 1;
    }
    Some(Test::Within {
        operand: (*[SOURCE_PORT, DESTINATION_PORT].get(usize::from(which))?).into(),
        ranges: ranges.into(),
        is_negated: *data.get(47)? != 0,
    })
}
