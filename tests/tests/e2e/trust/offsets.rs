//! Our own BTF reader, checked against libbpf's on the running kernel.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use libbpf_rs::btf::types::{Composite, Enum, MemberAttr};
use libbpf_rs::btf::{Btf, BtfType, HasSize};
use netvitals_lab::Host;
use serde::Deserialize;

#[derive(Deserialize)]
struct Diagnosis {
    offsets: BTreeMap<String, u32>,
}

/// The offset in bits and the type of `field`, which may lie in an anonymous member.
fn member<'a>(btf: &'a Btf, parent: BtfType<'a>, field: &str) -> Option<(u32, BtfType<'a>)> {
    let parent = Composite::try_from(parent.skip_mods_and_typedefs()).ok()?;
    parent.iter().find_map(|candidate| {
        let (MemberAttr::Normal { offset } | MemberAttr::BitField { offset, .. }) = candidate.attr;
        let kind = btf.type_by_id(candidate.ty)?;
        match candidate.name {
            Some(name) => (name == field).then_some((offset, kind)),
            None => member(btf, kind, field).map(|(inner, kind)| (offset + inner, kind)),
        }
    })
}

fn composite<'a>(btf: &'a Btf, name: &str) -> Option<Composite<'a>> {
    btf.type_by_kind::<Composite>()
        .find(|kind| kind.name() == Some(OsStr::new(name)))
}

/// The offset in bytes of a path such as `sock.__sk_common.skc_dport`.
fn offset_of(btf: &Btf, path: &str) -> Option<u32> {
    let mut names = path.split('.');
    let start = composite(btf, names.next()?)?;
    let (bits, _) = names.try_fold((0, *start), |(bits, parent), field| {
        member(btf, parent, field).map(|(inner, kind)| (bits + inner, kind))
    })?;
    Some(bits / 8)
}

/// The answer to one alternative of a query: an offset, a size or an enumerator.
fn answer(btf: &Btf, query: &str) -> Option<u32> {
    if let Some(name) = query.strip_prefix("sizeof ") {
        Some(composite(btf, name)?.size() as u32)
    } else if let Some((name, wanted)) = query.split_once("::") {
        let values = btf.type_by_name::<Enum>(name)?;
        let found = values
            .iter()
            .find(|value| value.name == Some(OsStr::new(wanted)))?;
        Some(found.value as u32)
    } else {
        offset_of(btf, query)
    }
}

#[test]
fn libbpf_agrees_with_every_offset() {
    let doctor = Host::sandbox().run_netvitals(&["doctor", "--output", "json"]);
    let ours = doctor.json::<Diagnosis>();
    assert!(ours.offsets.len() >= 10, "{doctor:#?}");
    let btf = Btf::from_vmlinux().unwrap();
    for (query, value) in ours.offsets {
        let mut alternatives = query.trim_end_matches('?').split(" | ");
        let theirs = alternatives.find_map(|query| answer(&btf, query));
        assert_eq!(Some(value), theirs, "{query}");
    }
}
