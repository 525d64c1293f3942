//! The kernel's records of dropped packets, with the headers that they hold.
#![no_main]

use netvitals::kernel::overlay::decode_drop;
use netvitals::observe::routing::Reason;
use netvitals_common::overlay::{DropKey, DropRecord};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut bytes = bytes.to_vec();
    bytes.resize(size_of::<DropKey>() + size_of::<DropRecord>(), 0);
    let (key, record) = bytes.split_at(size_of::<DropKey>());
    let record: DropRecord = bytemuck::pod_read_unaligned(record);
    let (_, sample) = decode_drop(
        &bytemuck::pod_read_unaligned(key),
        &record,
        Reason::UNSPECIFIED,
    );
    assert!(record.headers.starts_with(&sample.headers));
});
