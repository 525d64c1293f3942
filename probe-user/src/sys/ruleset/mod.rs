//! Reads netfilter's rules, from nf_tables and from iptables-legacy, and never changes them.
//!
//! A chain is read when it is first needed, and a set is asked by key. So following one packet leaves
//! the chains of thousands of other Services unread.

mod expressions;
mod legacy;
mod nftables;
mod packet;
mod rule;
mod walk;
mod xtables;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::rc::Rc;

pub use self::packet::{Packet, Tracking};
pub use self::rule::{Action, Field, Rule, Test};
pub use self::walk::{Certainty, Ending, Fate, Place};

const MAX_BASE_CHAINS: usize = 1024;
const MAX_RULES_IN_A_CHAIN: usize = 65_536;

/// In the order of the kernel's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u32)]
pub enum Hook {
    Prerouting,
    Input,
    Forward,
    Output,
    Postrouting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::FromRepr)]
#[strum(serialize_all = "lowercase")]
#[repr(u8)]
pub enum Family {
    Inet = 1,
    Ip = 2,
    Ip6 = 10,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableName {
    /// True for a table of iptables-legacy, which `nft` does not show.
    pub is_legacy: bool,
    pub family: Family,
    pub name: String,
}

/// A chain that packets enter from a hook.
pub struct BaseChain {
    pub name: String,
    pub hook: Hook,
    pub priority: i32,
    /// True for a chain of type `nat`, which sees only a connection's first packet.
    pub translates: bool,
    pub drops_by_policy: bool,
    pub policy_packets: Option<u64>,
}

pub struct Table {
    pub name: TableName,
    pub bases: Vec<BaseChain>,
    /// Set for a table of iptables-legacy.
    entries: Option<legacy::Entries>,
    chains: RefCell<HashMap<String, Rc<[Rule]>>>,
}

/// Every read fails with `Interrupted` if the rules change meanwhile.
pub struct Ruleset {
    pub tables: Vec<Table>,
}

/// Changes whenever a rule of nf_tables does, or the size of a legacy `nat` table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Generation(Option<u32>, Option<legacy::Fingerprint>);

impl Generation {
    pub fn current() -> io::Result<Self> {
        Ok(Self(nftables::generation()?, legacy::nat_fingerprint()?))
    }

    /// False with iptables-legacy, where one address can replace another unseen.
    pub fn shows_every_change(&self) -> bool {
        self.1.is_none()
    }
}

impl Ruleset {
    /// Reads the tables whose names `is_wanted`, and shows the name of each of their chains to `note`.
    pub fn read(
        is_wanted: impl Fn(&str) -> bool,
        mut note: impl FnMut(&TableName, &str),
    ) -> io::Result<Self> {
        let (mut bases, mut count) = (BTreeMap::<_, Vec<_>>::new(), 0);
        nftables::each_chain(|table, chain, base| {
            if !is_wanted(&table.name) {
                return Ok(());
            }
            note(&table, chain);
            count += usize::from(base.is_some());
            bases.entry(table).or_default().extend(base);
            match count > MAX_BASE_CHAINS {
                true => Err(too_many(MAX_BASE_CHAINS, "base chains")),
                false => Ok(()),
            }
        })?;
        let of_nftables = bases.into_iter();
        let mut tables = Vec::from_iter(of_nftables.map(|(name, it)| Table::new(name, it, None)));
        for (name, bases, entries) in legacy::tables(is_wanted)? {
            entries.chain_names().for_each(|chain| note(&name, chain));
            tables.push(Table::new(name, bases, Some(entries)));
        }
        Ok(Self { tables })
    }

    /// The chains that a packet of this family passes at `hook`, in its order. Of two with the same
    /// priority the kernel runs the one that was made later, which no table shows.
    pub fn chains_at(&self, hook: Hook, ipv6: bool) -> Vec<(&Table, &BaseChain)> {
        let other = if ipv6 { Family::Ip } else { Family::Ip6 };
        let tables = self.tables.iter().filter(|it| it.name.family != other);
        let chains = tables.flat_map(|table| table.bases.iter().map(move |base| (table, base)));
        let mut chains = Vec::from_iter(chains.filter(|(_, base)| base.hook == hook));
        chains.sort_by_key(|(_, base)| base.priority);
        chains
    }
}

impl Table {
    fn new(name: TableName, bases: Vec<BaseChain>, entries: Option<legacy::Entries>) -> Self {
        Self {
            name,
            bases,
            entries,
            chains: RefCell::default(),
        }
    }

    /// Empty if there is no such chain.
    pub fn rules(&self, chain: &str) -> io::Result<Rc<[Rule]>> {
        if let Some(rules) = self.chains.borrow().get(chain) {
            return Ok(Rc::clone(rules));
        }
        let rules = Rc::from(match &self.entries {
            Some(entries) => entries.rules(chain)?,
            None => nftables::rules(&self.name, chain)?,
        });
        (self.chains.borrow_mut()).insert(chain.into(), Rc::clone(&rules));
        Ok(rules)
    }

    /// The chains that some packet may go to from `rule`.
    pub fn jumps_of(&self, rule: &Rule) -> io::Result<Vec<String>> {
        let chain = |action: &Action| match action {
            Action::Jump(chain) | Action::Goto(chain) => Some(chain.to_string()),
            _ => None,
        };
        Ok(match &rule.action {
            Some(Action::VerdictFrom(map)) => (nftables::elements(&self.name, &map.set, None)?)
                .iter()
                .filter_map(|it| chain(it.verdict.as_ref()?))
                .collect(),
            action => Vec::from_iter(action.as_ref().and_then(chain)),
        })
    }
}

/// Reads `bytes` as a rule of nf_tables, and as a table of iptables-legacy, in both families.
#[cfg(feature = "fuzz")]
pub fn parse_as_anything(bytes: &[u8]) {
    for ipv6 in [false, true] {
        expressions::parse(expressions::Attributes(bytes), ipv6);
    }
    legacy::parse_as_a_table(bytes);
}

pub fn too_many(limit: usize, what: &str) -> io::Error {
    io::Error::other(format!("it has more than {limit} {what}"))
}

/// The bytes before the first zero, as text.
fn text(bytes: &[u8]) -> Box<str> {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into()
}

/// The 16-bit field at offset `at` of a kernel struct.
fn half(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The 32-bit field at offset `at` of a kernel struct.
fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}
