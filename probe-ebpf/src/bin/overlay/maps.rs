//! The maps. The daemon writes `DEVICES`, `KNOWN` and `PORTS`, and reads the rest each second.

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, PerCpuArray, PerCpuHashMap};
use netvitals_common::overlay::{
    ArrivalKey, ArrivalSample, DeviceRecord, DropKey, DropRecord, MAX_DEVICES, MAX_PEERS, MissKey,
    OVERFLOWS, Overflow, PeerKey, PeerRecord,
};

pub const IF_ABSENT: u64 = BPF_NOEXIST as u64;

#[map]
pub static DEVICES: PerCpuHashMap<u32, DeviceRecord> =
    PerCpuHashMap::with_max_entries(MAX_DEVICES, BPF_F_NO_PREALLOC);

/// The UDP ports of the devices.
#[map]
pub static PORTS: HashMap<u16, u8> = HashMap::with_max_entries(MAX_DEVICES, 0);

/// The peers and hosts in the kernel's tables. Only they get entries of their own in the maps
/// below, so forged packets cannot crowd them out.
#[map]
pub static KNOWN: HashMap<PeerKey, u8> =
    HashMap::with_max_entries(2 * MAX_PEERS, BPF_F_NO_PREALLOC);

/// Peers with recent traffic. The daemon sizes it for the number of CPUs, and removes idle ones.
#[map]
pub static PEERS: PerCpuHashMap<PeerKey, PeerRecord> = PerCpuHashMap::with_max_entries(1, 0);

/// Samples from known peers, and from anyone else. When one is full it is a smaller sample.
#[map]
pub static ARRIVALS: HashMap<ArrivalKey, ArrivalSample> = HashMap::with_max_entries(1024, 0);
#[map]
pub static STRANGERS: HashMap<ArrivalKey, ArrivalSample> = HashMap::with_max_entries(128, 0);

/// By reason. These stay exact when the two maps below are full.
#[map]
pub static DROP_TOTALS: PerCpuHashMap<u32, u64> = PerCpuHashMap::with_max_entries(128, 0);

/// Apart, so that a port scan which meets a network policy cannot hide a broken tunnel.
#[map]
pub static OUTER_DROPS: HashMap<DropKey, DropRecord> = HashMap::with_max_entries(512, 0);
#[map]
pub static INNER_DROPS: HashMap<DropKey, DropRecord> = HashMap::with_max_entries(512, 0);

#[map]
pub static MISSES: HashMap<MissKey, u64> = HashMap::with_max_entries(512, 0);

#[map]
static OVERFLOW_COUNTS: PerCpuArray<u64> = PerCpuArray::with_max_entries(OVERFLOWS, 0);

#[inline(always)]
pub fn overflowed(map: Overflow) {
    if let Some(counter) = own(OVERFLOW_COUNTS.get_ptr_mut(map as u32)) {
        *counter += 1;
    }
}

/// This CPU's value in a per-CPU map.
#[inline(always)]
pub fn own<'a, T>(value: Option<*mut T>) -> Option<&'a mut T> {
    // SAFETY: a map value lives until the program ends, and no other CPU writes this one.
    value.map(|value| unsafe { &mut *value })
}

/// Adds one to the `u64` that a shared map's value starts with.
#[inline(always)]
pub fn add_one<T>(value: *mut T) {
    // SAFETY: map values are 8-byte aligned, and callers pass only those that start with a count.
    unsafe { netvitals_ebpf::add_one(value.cast()) }
}
