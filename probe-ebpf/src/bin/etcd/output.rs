//! What the daemon reads.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, RingBuf};
use netvitals_common::etcd::{
    Accounts, Kind, MAX_TOPICS, RECORDS_PER_SECOND, Record, Sample, Sum, Topic,
};
use netvitals_ebpf::add_one;

/// Shared by all CPUs: connects are too rare to contend, and the size stays the same on large hosts.
#[map]
static SUMS: HashMap<Topic, Sum> = HashMap::with_max_entries(MAX_TOPICS, 0);

/// Holds more than the two budgets that can fall between two readings.
#[map]
static RECORDS: RingBuf = RingBuf::with_byte_size(128 * 1024, 0);

#[map]
static ACCOUNTS: Array<Accounts> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn report(kind: Kind, topic: &Topic, sample: &Sample) {
    let Some(accounts) = ACCOUNTS.get_ptr_mut(0) else {
        return;
    };
    if SUMS.get_ptr(topic).is_none() {
        let _ = SUMS.insert(
            topic,
            Sum {
                count: 0,
                latest: *sample,
            },
            BPF_NOEXIST.into(),
        );
    }
    // SAFETY: map values stay valid while the program runs. Counts are added atomically. A race on
    // anything else mixes two samples of one topic, or stretches the budget by a few records.
    unsafe {
        match SUMS.get_ptr_mut(topic) {
            Some(sum) => {
                (*sum).latest = *sample;
                add_one(&raw mut (*sum).count);
            }
            None => add_one(&raw mut (*accounts).lost_sums),
        }
        if !kind.ends_a_dial() {
            return;
        }
        let second = sample.at / 1_000_000_000;
        if (*accounts).second < second {
            ((*accounts).second, (*accounts).records) = (second, 0);
        }
        (*accounts).records += 1;
        let record = Record {
            sample: *sample,
            topic: *topic,
            unused: 0,
        };
        if (*accounts).records > RECORDS_PER_SECOND || RECORDS.output::<Record>(record, 0).is_err()
        {
            add_one(&raw mut (*accounts).lost_records);
        }
    }
}
