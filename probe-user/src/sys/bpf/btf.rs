//! Answers questions about the kernel's types, from its BTF.
//!
//! aya keeps its parsed types private, and a second parsed copy would double the peak memory.
//! This reader keeps the raw bytes and one offset for each type.
//! The format is described in the kernel's Documentation/bpf/btf.rst.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use netvitals_common::layout::ABSENT;

const MAGIC: u16 = 0xeb9f;
/// Bounds the walk through typedefs and anonymous members, which bad input could make circular.
const MAX_DEPTH: usize = 16;
const MAX_MEMBERS_VISITED: usize = 1 << 16;

mod kind {
    pub const INT: u32 = 1;
    pub const PTR: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FWD: u32 = 7;
    pub const TYPEDEF: u32 = 8;
    pub const RESTRICT: u32 = 11;
    pub const FUNC: u32 = 12;
    pub const FUNC_PROTO: u32 = 13;
    pub const VAR: u32 = 14;
    pub const DATASEC: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECL_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

#[derive(Default)]
pub struct KernelTypes {
    bytes: Vec<u8>,
    strings: Range<usize>,
    /// Where each type starts; type ids count from 1.
    starts: Vec<u32>,
    /// The ids of structs, unions and enums, by the length of their name.
    named: HashMap<usize, Vec<u32>>,
}

#[derive(Clone, Copy)]
struct Type {
    name: u32,
    kind: u32,
    count: usize,
    has_bitfields: bool,
    size_or_target: u32,
    /// The offset of its members or enumerators.
    items: usize,
}

impl KernelTypes {
    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        ensure!(
            bytes.starts_with(&MAGIC.to_ne_bytes()),
            "not BTF of this machine's byte order"
        );
        let mut types = Self {
            bytes,
            strings: 0..0,
            starts: Vec::new(),
            named: HashMap::new(),
        };
        let section = |at| {
            let start = types.word(4)? as usize + types.word(at)? as usize;
            let end = start + types.word(at + 4)? as usize;
            (end <= types.bytes.len()).then_some(start..end)
        };
        let (Some(records), Some(strings)) = (section(8), section(16)) else {
            bail!("BTF is truncated")
        };
        types.strings = strings;

        let mut at = records.start;
        while at < records.end {
            let record = types.record(at).context("BTF is truncated")?;
            types.starts.push(at.try_into()?);
            if matches!(record.kind, kind::STRUCT | kind::UNION | kind::ENUM) {
                let (length, id) = (
                    types.name(record.name).len(),
                    types.starts.len().try_into()?,
                );
                types.named.entry(length).or_default().push(id);
            }
            at = record.items
                + match record.kind {
                    kind::PTR | kind::FWD..=kind::FUNC | kind::FLOAT | kind::TYPE_TAG => 0,
                    kind::INT | kind::VAR | kind::DECL_TAG => 4,
                    kind::ARRAY => 12,
                    kind::ENUM | kind::FUNC_PROTO => 8 * record.count,
                    kind::STRUCT | kind::UNION | kind::DATASEC | kind::ENUM64 => 12 * record.count,
                    other => bail!("BTF has a type of unknown kind {other}"),
                };
        }
        Ok(types)
    }

    /// Answers a query in the language of [`netvitals_common::kernel_layout`].
    pub fn answer(&self, query: &str) -> Result<u32> {
        let found = query
            .trim_end_matches('?')
            .split('|')
            .map(str::trim)
            .find_map(|query| {
                if let Some(name) = query.strip_prefix("sizeof ") {
                    self.types_named(name)
                        .next()
                        .map(|found| found.size_or_target)
                } else if let Some((name, wanted)) = query.split_once("::") {
                    self.enumerators(name)
                        .find(|(name, _)| *name == wanted)
                        .map(|(_, value)| value)
                } else {
                    self.offset(query)
                }
            });
        found
            .or(query.ends_with('?').then_some(ABSENT))
            .with_context(|| format!("this kernel has no {query}"))
    }

    /// The names and values of an enum; none if the kernel lacks it.
    pub fn enumerators(&self, name: &str) -> impl Iterator<Item = (&str, u32)> {
        let found = self
            .types_named(name)
            .find(|found| found.kind == kind::ENUM);
        found.into_iter().flat_map(move |found| {
            (0..found.count).map_while(move |n| {
                let at = found.items + 8 * n;
                Some((
                    str::from_utf8(self.name(self.word(at)?)).ok()?,
                    self.word(at + 4)?,
                ))
            })
        })
    }

    fn offset(&self, path: &str) -> Option<u32> {
        let (root, members) = path.split_once('.')?;
        self.types_named(root).find_map(|root| {
            let (bits, _) =
                members
                    .split('.')
                    .try_fold((0u32, Some(root)), |(bits, parent), name| {
                        let mut budget = MAX_MEMBERS_VISITED;
                        let (offset, id) = self.member(parent?, name, MAX_DEPTH, &mut budget)?;
                        Some((bits.checked_add(offset)?, self.resolve(id)))
                    })?;
            bits.is_multiple_of(8).then_some(bits / 8)
        })
    }

    /// The bit offset and type id of a member, also from inside anonymous members.
    fn member(
        &self,
        parent: Type,
        wanted: &str,
        depth: usize,
        budget: &mut usize,
    ) -> Option<(u32, u32)> {
        if depth == 0 || !matches!(parent.kind, kind::STRUCT | kind::UNION) {
            return None;
        }
        for at in (0..parent.count).map(|n| parent.items + 12 * n) {
            *budget = budget.checked_sub(1)?;
            let (name, id, position) = (
                self.name(self.word(at)?),
                self.word(at + 4)?,
                self.word(at + 8)?,
            );
            let bits = if parent.has_bitfields {
                position & 0xff_ffff
            } else {
                position
            };
            if name == wanted.as_bytes() {
                return Some((bits, id));
            }
            if name.is_empty()
                && let Some(inner) = self.resolve(id)
                && let Some((offset, id)) = self.member(inner, wanted, depth - 1, budget)
            {
                return Some((bits.checked_add(offset)?, id));
            }
        }
        None
    }

    fn types_named(&self, name: &str) -> impl Iterator<Item = Type> {
        let ids = self.named.get(&name.len()).into_iter().flatten();
        ids.filter_map(|&id| self.resolve(id))
            .filter(move |found| self.name(found.name) == name.as_bytes())
    }

    /// The type behind typedefs and qualifiers.
    fn resolve(&self, mut id: u32) -> Option<Type> {
        for _ in 0..MAX_DEPTH {
            let found = self.record(*self.starts.get(id.checked_sub(1)? as usize)? as usize)?;
            if !matches!(found.kind, kind::TYPEDEF..=kind::RESTRICT | kind::TYPE_TAG) {
                return Some(found);
            }
            id = found.size_or_target;
        }
        None
    }

    fn record(&self, at: usize) -> Option<Type> {
        let info = self.word(at + 4)?;
        Some(Type {
            name: self.word(at)?,
            kind: (info >> 24) & 0x7f,
            count: (info & 0xff_ffff) as usize,
            has_bitfields: info >> 31 == 1,
            size_or_target: self.word(at + 8)?,
            items: at + 12,
        })
    }

    fn word(&self, at: usize) -> Option<u32> {
        Some(u32::from_ne_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }

    fn name(&self, offset: u32) -> &[u8] {
        let rest = self.bytes[self.strings.clone()]
            .get(offset as usize..)
            .unwrap_or_default();
        // No symbol is longer than KSYM_NAME_LEN.
        rest[..rest.len().min(512)]
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `struct outer { int a; union { int b; alias c; }; }`, where `alias` is `struct { int a, d; }`.
    fn sample() -> Vec<u8> {
        let strings = b"\0outer\0a\0b\0c\0d\0alias\0color\0RED\0";
        let records: &[&[u32]] = &[
            &[0, kind::INT << 24, 4, 32],
            &[1, kind::STRUCT << 24 | 2, 12, 7, 1, 0, 0, 3, 32],
            &[0, kind::UNION << 24 | 2, 8, 9, 1, 0, 11, 4, 0],
            &[15, kind::TYPEDEF << 24, 5],
            &[0, kind::STRUCT << 24 | 2, 8, 7, 1, 0, 13, 1, 32],
            &[21, kind::ENUM << 24 | 1, 4, 27, 9],
        ];
        let records = records.concat();
        let size = 4 * records.len() as u32;
        let header = [24, 0, size, size, strings.len() as u32];
        [
            &MAGIC.to_ne_bytes()[..],
            &[1, 0],
            bytemuck::cast_slice(&header),
            bytemuck::cast_slice(&records),
            strings,
        ]
        .concat()
    }

    #[test]
    fn answers_each_kind_of_query() {
        let types = KernelTypes::parse(sample()).unwrap();
        let queries = [
            "outer.b",
            "outer.c.d",
            "sizeof outer",
            "color::RED",
            "outer.x | outer.a",
            "outer.x?",
        ];
        assert_eq!(
            queries.map(|query| types.answer(query).unwrap()),
            [4, 8, 12, 9, 0, ABSENT]
        );
        assert_eq!(
            types.answer("outer.x").unwrap_err().to_string(),
            "this kernel has no outer.x"
        );
    }

    proptest! {
        #![proptest_config(crate::base::seeded(2000))]

        #[test]
        fn damaged_input_is_refused_or_answered(
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..6),
            cut in 0..4usize,
        ) {
            let mut bytes = sample();
            for (place, byte) in damage {
                *place.get_mut(&mut bytes) = byte;
            }
            bytes.truncate(bytes.len() - cut / 3);
            if let Ok(types) = KernelTypes::parse(bytes) {
                prop_assert!(types.answer("outer.c.d | color::RED | sizeof outer?").is_ok());
            }
        }
    }
}
