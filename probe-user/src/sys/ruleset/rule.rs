//! One form for the rules of both back ends.

use std::net::IpAddr;

use smallvec::SmallVec;

/// A value as the kernel compares it: headers in network order, and all else in the host's.
pub type Bytes = SmallVec<[u8; 16]>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rule {
    pub tests: Vec<Test>,
    pub new_mark: Option<NewMark>,
    /// `None` if the packet goes on to the next rule.
    pub action: Option<Action>,
    pub comment: Option<Box<str>>,
    /// `None` if the rule has no counter.
    pub packets: Option<u64>,
}

/// What a rule can read of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// So many bytes from this offset of the IP header.
    Network(u16, u8),
    /// The same of the TCP or UDP header.
    Transport(u16, u8),
    Family,
    Protocol,
    InputName,
    OutputName,
    Mark,
    /// Conntrack's state, as nftables numbers it.
    State,
    /// The same as iptables numbers it, with bits for translated addresses.
    XtablesState,
    Status,
    /// The destination's kind of route, such as `RTN_LOCAL`.
    DestinationType,
    /// A random number, by which connections are shared out.
    Chance,
    /// Anything else, with the name of the expression or match that reads it.
    Other(&'static str),
}

/// `(field & mask) ^ flipped`. An empty mask leaves the field as it is.
#[derive(Clone, Debug, PartialEq)]
pub struct Operand {
    pub field: Field,
    pub mask: Bytes,
    pub flipped: Bytes,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Test {
    /// The operand lies in one of the ranges, ends included. A shorter value tests a prefix.
    Within {
        operand: Operand,
        ranges: Box<[[Bytes; 2]]>,
        is_negated: bool,
    },
    InSet {
        lookup: Lookup,
        is_negated: bool,
    },
}

/// A key made of several operands, in a set or a map of nf_tables.
#[derive(Clone, Debug, PartialEq)]
pub struct Lookup {
    pub key: Vec<Operand>,
    pub set: Box<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewMark {
    /// `(mark & kept) ^ flipped`.
    Changed {
        kept: u32,
        flipped: u32,
    },
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Accept,
    Drop,
    Reject,
    /// A program decides.
    Queue,
    Return,
    Jump(Box<str>),
    Goto(Box<str>),
    VerdictFrom(Box<Lookup>),
    /// DNAT. An address or a port that is `None` stays as it is.
    Translate(Option<IpAddr>, Option<u16>),
    /// DNAT to an address from a map, whose values may also hold a port.
    TranslateFrom(Box<Lookup>, Option<u16>),
    /// Sends the packet to a socket of this host.
    Redirect,
    /// Changes the source address, in any way.
    Masquerade,
    /// Keeps the packet from conntrack, and so from NAT. It goes on to the next rule.
    Untrack,
}

impl From<Field> for Operand {
    fn from(field: Field) -> Self {
        Self::masked(field, &[])
    }
}

impl Operand {
    pub fn masked(field: Field, mask: &[u8]) -> Self {
        Self {
            field,
            mask: mask.into(),
            flipped: Bytes::new(),
        }
    }
}

impl Test {
    pub fn equal(operand: impl Into<Operand>, value: &[u8], is_negated: bool) -> Self {
        Self::Within {
            operand: operand.into(),
            ranges: [[value.into(), value.into()]].into(),
            is_negated,
        }
    }

    /// A test whose outcome no packet's description gives.
    pub fn of(field: Field) -> Self {
        Self::equal(field, &[], false)
    }

    pub fn fields(&self) -> impl Iterator<Item = Field> {
        let operands = match self {
            Self::Within { operand, .. } => std::slice::from_ref(operand),
            Self::InSet { lookup, .. } => &lookup.key,
        };
        operands.iter().map(|it| it.field)
    }
}

impl Rule {
    pub fn reads(&self, is_meant: impl Fn(Field) -> bool) -> bool {
        self.tests.iter().flat_map(Test::fields).any(is_meant)
    }
}
