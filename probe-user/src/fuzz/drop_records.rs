//! The kernel's records of dropped packets, with the headers that they hold.

use netvitals_common::overlay::{DropKey, DropRecord};

use crate::checks::routing::collect::programs::decode_drop;
use crate::checks::routing::delivery::Reason;

pub fn run(bytes: &[u8]) {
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
}
