//! The tables of iptables-legacy. The layouts are those of `ip_tables.h` and `ip6_tables.h`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;

use ipnet::Ipv4Net;
use socket2::{Domain, Socket, Type};

use super::{BaseChain, ParsedRule, ServiceChain, effect_of_target, hook, is_port_match, too_many};
use crate::checks::routing::state::{Effect, FirewallTable};

const GET_INFO: i32 = 64;
const GET_ENTRIES: i32 = 65;
const INFO_BYTES: usize = 84;
/// The table's name and size come before the entries.
const ENTRIES_AT: usize = 40;
/// A table can be read only whole. 20,000 rules take about 8 MiB.
const MAX_BYTES: usize = 16 << 20;
const HOOKS: [&str; 5] = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];
const DROP: i32 = -1;
const ACCEPT: i32 = -2;
/// A match or a target has its size and its name before its data.
const DATA_AT: usize = 32;

struct Family {
    name: &'static str,
    domain: Domain,
    level: i32,
    /// Where an entry has the offsets of its target and of the next entry, its counters, and its matches.
    offsets_at: usize,
    counters_at: usize,
    matches_at: usize,
}

const IPV4: Family = Family {
    name: "ip",
    domain: Domain::IPV4,
    level: libc::SOL_IP,
    offsets_at: 88,
    counters_at: 96,
    matches_at: 112,
};
const IPV6: Family = Family {
    name: "ip6",
    domain: Domain::IPV6,
    level: libc::SOL_IPV6,
    offsets_at: 140,
    counters_at: 152,
    matches_at: 168,
};

/// The offsets of a table's chains, and the table's size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint([u8; INFO_BYTES]);

#[derive(Default)]
pub struct Table {
    pub bases: Vec<BaseChain>,
    chains: BTreeMap<String, Vec<ParsedRule>>,
}

pub fn nat_fingerprint() -> io::Result<Option<Fingerprint>> {
    Ok(IPV4.open("nat")?.map(|(_, info)| info))
}

/// The table of this name in each family that has it.
pub fn tables(name: &str) -> io::Result<Vec<Table>> {
    let mut tables = Vec::new();
    for family in [IPV4, IPV6] {
        let Some((socket, info)) = family.open(name)? else {
            continue;
        };
        let size = word(&info.0, 80).unwrap_or(0);
        if size as usize > MAX_BYTES {
            return Err(too_many(
                MAX_BYTES >> 20,
                "MiB in a table of iptables-legacy",
            ));
        }
        let mut entries = vec![0; ENTRIES_AT + size as usize];
        entries[..name.len()].copy_from_slice(name.as_bytes());
        entries[32..36].copy_from_slice(&size.to_ne_bytes());
        family.ask(&socket, GET_ENTRIES, &mut entries)?;
        let table = family.parse(name, &info, &entries[ENTRIES_AT..]);
        tables.push(
            table.ok_or_else(|| {
                io::Error::other("a table of iptables-legacy has an unknown layout")
            })?,
        );
    }
    Ok(tables)
}

/// One rule, as the kernel lays it out.
struct Entry<'a> {
    /// The rule's offset in the table, which jumps refer to.
    at: usize,
    tests: &'a [u8],
    target: &'a [u8],
    /// The target's data.
    data: &'a [u8],
}

impl Table {
    pub fn rules(&self, chain: &str) -> Vec<ParsedRule> {
        self.chains.get(chain).cloned().unwrap_or_default()
    }

    /// The rules of one chain of each kind, if this is the `nat` table.
    pub fn chains_of_services(&self) -> BTreeMap<ServiceChain, &[ParsedRule]> {
        (self.chains.iter())
            .filter_map(|(name, rules)| Some((ServiceChain::named("nat", name)?, &rules[..])))
            .collect()
    }
}

impl Family {
    /// Asking for an unused table would create it, so this first checks that the table exists.
    fn open(&self, table: &str) -> io::Result<Option<(Socket, Fingerprint)>> {
        let mut names = String::new();
        match File::open(format!("/proc/self/net/{}_tables_names", self.name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?.take(1024).read_to_string(&mut names)?,
        };
        if !names.lines().any(|name| name == table) {
            return Ok(None);
        }
        let (socket, mut info) = (
            Socket::new(self.domain, Type::DGRAM, None)?,
            [0; INFO_BYTES],
        );
        info[..table.len()].copy_from_slice(table.as_bytes());
        self.ask(&socket, GET_INFO, &mut info)?;
        Ok(Some((socket, Fingerprint(info))))
    }

    fn ask(&self, socket: &Socket, option: i32, buffer: &mut [u8]) -> io::Result<()> {
        let (value, mut length) = (buffer.as_mut_ptr().cast(), buffer.len() as u32);
        // SAFETY: the kernel writes at most `length` bytes, which the buffer has.
        match unsafe {
            libc::getsockopt(socket.as_raw_fd(), self.level, option, value, &mut length)
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn entries<'a>(&self, bytes: &'a [u8]) -> Option<Vec<Entry<'a>>> {
        let (mut entries, mut at) = (Vec::new(), 0);
        while at < bytes.len() {
            let length = half(bytes, at + self.offsets_at + 2)?.max(self.matches_at);
            let entry = bytes.get(at..at + length)?;
            let (before, target) = entry.split_at_checked(half(entry, self.offsets_at)?)?;
            entries.push(Entry {
                at,
                tests: before,
                target: text(target.get(2..DATA_AT - 1)?),
                data: target.get(DATA_AT..)?,
            });
            at += length;
        }
        Some(entries)
    }

    fn parse(&self, name: &str, Fingerprint(info): &Fingerprint, bytes: &[u8]) -> Option<Table> {
        let entries = self.entries(bytes)?;
        let (mut starts, mut policies) = (BTreeMap::new(), BTreeMap::new());
        for (number, chain) in HOOKS.iter().enumerate() {
            if word(info, 32)? & 1 << number != 0 {
                starts.insert(word(info, 36 + 4 * number)? as usize, chain.to_string());
                policies.insert(word(info, 56 + 4 * number)? as usize, number as u32);
            }
        }
        // A user-defined chain follows an entry that holds only the chain's name.
        for pair in entries.windows(2).filter(|pair| pair[0].target == b"ERROR") {
            starts.insert(
                pair[1].at,
                String::from_utf8_lossy(text(pair[0].data)).into(),
            );
        }
        let mut table = Table::default();
        for &Entry {
            at,
            tests: entry,
            target,
            data,
        } in entries.iter().filter(|it| it.target != b"ERROR")
        {
            let chain = starts.range(..=at).next_back()?.1;
            let verdict = word(data, 0)
                .filter(|_| target.is_empty())
                .map(u32::cast_signed);
            let jump = verdict.and_then(|it| starts.get(&usize::try_from(it).ok()?));
            let matches = entry.get(self.matches_at..)?;
            let rule = ParsedRule {
                effect: match verdict {
                    Some(DROP) => Some(Effect::Drop),
                    Some(ACCEPT) if has_match(matches, is_port_match) => Some(Effect::AcceptPorts),
                    _ => effect_of_target(target),
                },
                jumps: Vec::from_iter(jump.cloned()),
                packets: Some(u64::from_ne_bytes(
                    *entry.get(self.counters_at..)?.first_chunk()?,
                )),
                source: source(entry).filter(|_| self.domain == Domain::IPV4),
                tests_mark: has_match(matches, |name| name == b"mark"),
            };
            let Some(&number) = policies.get(&at) else {
                table.chains.entry(chain.clone()).or_default().push(rule);
                continue;
            };
            table.bases.extend(hook(number).map(|hook| BaseChain {
                table: FirewallTable {
                    family: self.name.into(),
                    name: name.into(),
                    is_legacy: true,
                },
                name: chain.clone(),
                hook,
                drops_by_policy: verdict == Some(DROP),
                policy_packets: rule.packets,
            }));
        }
        Some(table)
    }
}

fn source(entry: &[u8]) -> Option<(ipnet::IpNet, bool)> {
    const NEGATED: u8 = 0x08;
    let address = |at: usize| Some(Ipv4Addr::from(*entry.get(at..)?.first_chunk()?));
    let range = Ipv4Net::with_netmask(address(0)?, address(8)?).ok()?;
    (range.prefix_len() > 0).then_some((range.into(), entry.get(83)? & NEGATED != 0))
}

fn has_match(mut matches: &[u8], is_meant: fn(&[u8]) -> bool) -> bool {
    while let Some((first, rest)) =
        half(matches, 0).and_then(|size| matches.split_at_checked(size.max(DATA_AT)))
    {
        if is_meant(text(&first[2..DATA_AT - 1])) {
            return true;
        }
        matches = rest;
    }
    false
}

fn half(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?).into())
}

fn text(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}

/// The 32-bit field at offset `at` of a kernel struct.
fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}
