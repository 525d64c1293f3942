//! The tables of iptables-legacy. The layouts are those of `ip_tables.h` and `ip6_tables.h`.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;

use socket2::{Domain, Socket, Type};

use super::rule::{Action, Field, Operand, Rule, Test};
use super::xtables::Extension;
use super::{BaseChain, Family, Hook, MAX_RULES_IN_A_CHAIN, TableName, half, text, too_many, word};

const GET_INFO: i32 = 64;
const GET_ENTRIES: i32 = 65;
const INFO_BYTES: usize = 84;
/// The table's name and size come before the entries.
const ENTRIES_AT: usize = 40;
/// A table can be read only whole. 20,000 rules take about 8 MiB.
const MAX_BYTES: usize = 64 << 20;
const HOOKS: [&str; 5] = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];
const DROP: i32 = -1;
const ACCEPT: i32 = -2;
const QUEUE: i32 = -4;
const RETURN: i32 = -5;
/// A match or a target has its size, its name and its revision before its data.
const DATA_AT: usize = 32;

struct Layout {
    family: Family,
    domain: Domain,
    level: i32,
    address_bytes: usize,
    /// Where the IP header has its source address.
    source_at: u16,
    /// Where an entry has its flags, the offsets of its target and of the next entry, its counters,
    /// and its matches.
    flags_at: usize,
    offsets_at: usize,
    counters_at: usize,
    matches_at: usize,
    goto_flag: u8,
}

const IPV4: Layout = Layout {
    family: Family::Ip,
    domain: Domain::IPV4,
    level: libc::SOL_IP,
    address_bytes: 4,
    source_at: 12,
    flags_at: 82,
    offsets_at: 88,
    counters_at: 96,
    matches_at: 112,
    goto_flag: 2,
};
const IPV6: Layout = Layout {
    family: Family::Ip6,
    domain: Domain::IPV6,
    level: libc::SOL_IPV6,
    address_bytes: 16,
    source_at: 8,
    flags_at: 131,
    offsets_at: 140,
    counters_at: 152,
    matches_at: 168,
    goto_flag: 4,
};

/// The offsets of a table's chains, and the table's size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint([u8; INFO_BYTES]);

/// A table's rules as the kernel lays them out, and where each chain is.
pub struct Entries {
    layout: &'static Layout,
    bytes: Vec<u8>,
    /// By offset, which is how jumps name a chain.
    names: BTreeMap<usize, Box<str>>,
    starts: HashMap<Box<str>, usize>,
}

/// One rule.
struct Entry<'a> {
    end: usize,
    /// All that comes before the target.
    tests: &'a [u8],
    target: &'a [u8],
}

pub fn nat_fingerprint() -> io::Result<Option<Fingerprint>> {
    let has_nat = IPV4.table_names()?.iter().any(|it| it == "nat");
    has_nat.then(|| Ok(IPV4.open("nat")?.1)).transpose()
}

pub fn tables(
    is_wanted: impl Fn(&str) -> bool,
) -> io::Result<Vec<(TableName, Vec<BaseChain>, Entries)>> {
    let mut tables = Vec::new();
    for layout in [&IPV4, &IPV6] {
        for name in layout.table_names()?.into_iter().filter(|it| is_wanted(it)) {
            let (socket, Fingerprint(info)) = layout.open(&name)?;
            let size = word(&info, 80).unwrap_or(0);
            if size as usize > MAX_BYTES {
                return Err(too_many(
                    MAX_BYTES >> 20,
                    "MiB in a table of iptables-legacy",
                ));
            }
            let mut bytes = vec![0; ENTRIES_AT + size as usize];
            bytes[..name.len()].copy_from_slice(name.as_bytes());
            bytes[32..36].copy_from_slice(&size.to_ne_bytes());
            layout.ask(&socket, GET_ENTRIES, &mut bytes)?;
            bytes.drain(..ENTRIES_AT);
            let (bases, entries) =
                Entries::index(layout, &name, &info, bytes).ok_or_else(unknown_layout)?;
            tables.push((
                TableName {
                    is_legacy: true,
                    family: layout.family,
                    name,
                },
                bases,
                entries,
            ));
        }
    }
    Ok(tables)
}

/// `bytes` are a table's description, and then its entries.
#[cfg(feature = "fuzz")]
pub fn parse_as_a_table(bytes: &[u8]) {
    let (info, entries) = bytes.split_at(INFO_BYTES.min(bytes.len()));
    for layout in [&IPV4, &IPV6] {
        if let Some((_, table)) = Entries::index(layout, "nat", info, entries.to_vec()) {
            table.chain_names().for_each(|it| drop(table.rules(it)));
        }
    }
}

fn unknown_layout() -> io::Error {
    io::Error::other("a table of iptables-legacy has an unknown layout")
}

fn priority(table: &str, hook: Hook) -> i32 {
    match (table, hook) {
        ("raw", _) => libc::NF_IP_PRI_RAW,
        ("mangle", _) => libc::NF_IP_PRI_MANGLE,
        ("nat", Hook::Prerouting | Hook::Output) => libc::NF_IP_PRI_NAT_DST,
        ("nat", _) => libc::NF_IP_PRI_NAT_SRC,
        ("security", _) => libc::NF_IP_PRI_SECURITY,
        _ => libc::NF_IP_PRI_FILTER,
    }
}

impl Layout {
    /// Asking for any other table would create it.
    fn table_names(&self) -> io::Result<Vec<String>> {
        let mut names = String::new();
        match File::open(format!("/proc/self/net/{}_tables_names", self.family)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            file => file?.take(1024).read_to_string(&mut names)?,
        };
        Ok(names
            .lines()
            .filter(|it| it.len() < DATA_AT)
            .map(String::from)
            .collect())
    }

    fn open(&self, table: &str) -> io::Result<(Socket, Fingerprint)> {
        let (socket, mut info) = (
            Socket::new(self.domain, Type::DGRAM, None)?,
            [0; INFO_BYTES],
        );
        info[..table.len()].copy_from_slice(table.as_bytes());
        self.ask(&socket, GET_INFO, &mut info)?;
        Ok((socket, Fingerprint(info)))
    }

    fn ask(&self, socket: &Socket, option: i32, buffer: &mut [u8]) -> io::Result<()> {
        let (value, mut length) = (buffer.as_mut_ptr().cast(), buffer.len() as u32);
        // SAFETY: the kernel writes at most `length` bytes, which the buffer has.
        if unsafe { libc::getsockopt(socket.as_raw_fd(), self.level, option, value, &mut length) }
            == 0
        {
            return Ok(());
        }
        match io::Error::last_os_error() {
            // The table has another size by now.
            error if error.raw_os_error() == Some(libc::EAGAIN) => {
                Err(io::ErrorKind::Interrupted.into())
            }
            error => Err(error),
        }
    }

    /// The tests on addresses, devices and the protocol with which every entry begins.
    fn header_tests(&self, entry: &[u8]) -> Option<Vec<Test>> {
        let (length, negated) = (self.address_bytes, *entry.get(self.flags_at + 1)?);
        let address =
            |place: u16| Field::Network(self.source_at + place * length as u16, length as u8);
        let devices_at = 4 * length;
        let masked = [
            (address(0), 0, length, 0x08),
            (address(1), length, length, 0x10),
            (Field::InputName, devices_at, libc::IFNAMSIZ, 0x01),
            (
                Field::OutputName,
                devices_at + libc::IFNAMSIZ,
                libc::IFNAMSIZ,
                0x02,
            ),
        ];
        let mut tests = Vec::new();
        for (field, at, length, bit) in masked {
            let (value, mask) = (
                entry.get(at..at + length)?,
                entry.get(at + 2 * length..at + 3 * length)?,
            );
            if mask.iter().any(|it| *it != 0) {
                let value = Vec::from_iter(value.iter().zip(mask).map(|(byte, mask)| byte & mask));
                tests.push(Test::equal(
                    Operand::masked(field, mask),
                    &value,
                    negated & bit != 0,
                ));
            }
        }
        let protocol = half(entry, devices_at + 4 * libc::IFNAMSIZ)? as u8;
        tests.extend(
            (protocol != 0).then(|| Test::equal(Field::Protocol, &[protocol], negated & 0x40 != 0)),
        );
        Some(tests)
    }
}

impl Entries {
    fn index(
        layout: &'static Layout,
        table: &str,
        info: &[u8],
        bytes: Vec<u8>,
    ) -> Option<(Vec<BaseChain>, Self)> {
        let mut entries = Self {
            layout,
            bytes,
            names: BTreeMap::new(),
            starts: HashMap::new(),
        };
        let (mut bases, mut at) = (Vec::new(), 0);
        for (number, name) in HOOKS.into_iter().enumerate() {
            if word(info, 32)? & 1 << number == 0 {
                continue;
            }
            entries
                .names
                .insert(word(info, 36 + 4 * number)? as usize, name.into());
            let policy = entries.entry(word(info, 56 + 4 * number)? as usize)?;
            let (policy, hook) = (entries.parse(&policy)?, Hook::from_repr(number as u32)?);
            bases.push(BaseChain {
                name: name.into(),
                hook,
                priority: priority(table, hook),
                translates: table == "nat",
                drops_by_policy: policy.action == Some(Action::Drop),
                policy_packets: policy.packets,
            });
        }
        // A user-defined chain follows an entry that holds only the chain's name.
        while at < entries.bytes.len() {
            let entry = entries.entry(at)?;
            at = entry.end;
            if entry.ends_a_chain() && at < entries.bytes.len() {
                let name = text(entry.target.get(DATA_AT..)?);
                entries.names.insert(at, name);
            }
        }
        entries.starts = entries
            .names
            .iter()
            .map(|(at, name)| (name.clone(), *at))
            .collect();
        Some((bases, entries))
    }

    pub fn chain_names(&self) -> impl Iterator<Item = &str> {
        self.names.values().map(|it| &**it)
    }

    pub fn rules(&self, chain: &str) -> io::Result<Vec<Rule>> {
        let Some(&start) = self.starts.get(chain) else {
            return Ok(Vec::new());
        };
        let (mut rules, mut at) = (Vec::new(), start);
        while at == start || !self.names.contains_key(&at) {
            let entry = self.entry(at).ok_or_else(unknown_layout)?;
            if entry.ends_a_chain() {
                break;
            } else if rules.len() > MAX_RULES_IN_A_CHAIN {
                return Err(too_many(MAX_RULES_IN_A_CHAIN, "rules in a chain"));
            }
            rules.push(self.parse(&entry).ok_or_else(unknown_layout)?);
            at = entry.end;
        }
        // The last entry is the chain's policy, or the return from it.
        rules.pop();
        Ok(rules)
    }

    fn entry(&self, at: usize) -> Option<Entry<'_>> {
        let Layout {
            offsets_at,
            matches_at,
            ..
        } = *self.layout;
        let end = at + usize::from(half(&self.bytes, at + offsets_at + 2)?).max(matches_at);
        let entry = self.bytes.get(at..end)?;
        let (tests, target) = entry.split_at_checked(half(entry, offsets_at)?.into())?;
        Some(Entry { end, tests, target })
    }

    fn parse(&self, entry: &Entry<'_>) -> Option<Rule> {
        let layout = self.layout;
        let mut rule = Rule {
            tests: layout.header_tests(entry.tests)?,
            packets: Some(u64::from_ne_bytes(
                *entry.tests.get(layout.counters_at..)?.first_chunk()?,
            )),
            ..Rule::default()
        };
        let mut matches = entry.tests.get(layout.matches_at..)?;
        while !matches.is_empty() {
            let first;
            (first, matches) =
                matches.split_at_checked(usize::from(half(matches, 0)?).max(DATA_AT))?;
            with_extension(first, |it| it.add_as_match(&mut rule))?;
        }
        let is_goto = entry.tests.get(layout.flags_at)? & layout.goto_flag != 0;
        with_extension(entry.target, |target| {
            if !target.name.is_empty() {
                return target.add_as_target(&mut rule, layout.family == Family::Ip6);
            }
            rule.action = word(target.data, 0).and_then(|verdict| match verdict.cast_signed() {
                DROP => Some(Action::Drop),
                ACCEPT => Some(Action::Accept),
                QUEUE => Some(Action::Queue),
                RETURN => Some(Action::Return),
                _ => {
                    let chain = self.names.get(&(verdict as usize))?.clone();
                    Some(if is_goto {
                        Action::Goto(chain)
                    } else {
                        Action::Jump(chain)
                    })
                }
            });
        })?;
        Some(rule)
    }
}

impl Entry<'_> {
    fn ends_a_chain(&self) -> bool {
        self.target.get(2..8) == Some(b"ERROR\0")
    }
}

fn with_extension(bytes: &[u8], take: impl FnOnce(Extension<'_>)) -> Option<()> {
    let ([_, _, name @ .., revision], data) = bytes.split_first_chunk::<DATA_AT>()?;
    take(Extension {
        name: &text(name),
        revision: (*revision).into(),
        data,
    });
    Some(())
}
