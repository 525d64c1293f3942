//! Our own BTF reader, checked against libbpf's on the running kernel.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use libbpf_rs::btf::types::{Composite, MemberAttr};
use libbpf_rs::btf::{Btf, BtfType};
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

/// The offset in bytes of a path such as `sock.__sk_common.skc_dport`.
fn offset_of(btf: &Btf, path: &str) -> Option<u32> {
    let mut names = path.split('.');
    let outermost = names.next().map(OsStr::new);
    let start = btf
        .type_by_kind::<Composite>()
        .find(|kind| kind.name() == outermost)?;
    let (bits, _) = names.try_fold((0, *start), |(bits, parent), field| {
        member(btf, parent, field).map(|(inner, kind)| (bits + inner, kind))
    })?;
    Some(bits / 8)
}

#[test]
fn libbpf_agrees_with_every_offset() {
    let ours = Host::sandbox()
        .run_netvitals(&["doctor", "--output", "json"])
        .json::<Diagnosis>();
    assert!(ours.offsets.len() >= 10, "{:?}", ours.offsets);
    let btf = Btf::from_vmlinux().unwrap();
    for (path, offset) in ours.offsets {
        assert_eq!(Some(offset), offset_of(&btf, &path), "{path}");
    }
}
