//! The maps. The daemon writes `DEVICES`, `PORTS`, `KNOWN`, `RANGES` and `BORROWED`, and reads the rest.

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST};
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::lpm_trie::Key;
use aya_ebpf::maps::{Array, HashMap, LpmTrie, PerCpuArray, PerCpuHashMap, RingBuf};
use netvitals_common::Address;
use netvitals_common::overlay::{
    ArrivalKey, ArrivalSample, DeviceRecord, DropKey, DropRecord, MAX_DEVICES, MAX_PEERS,
    MAX_RANGES, MissKey, OVERFLOWS, Overflow, PeerKey, PeerRecord,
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

/// The host of each pod range, for devices whose packets do not name their peer.
#[map]
static RANGES: LpmTrie<Address, Address> = LpmTrie::with_max_entries(MAX_RANGES, BPF_F_NO_PREALLOC);

/// Unused pod addresses that probes are sent from. No socket gets the replies, so they are taken
/// from where the kernel drops them.
#[map]
pub static BORROWED: HashMap<Address, u8> = HashMap::with_max_entries(4, 0);
#[map]
pub static REPLIES: RingBuf = RingBuf::with_byte_size(64 * 1024, 0);

/// Peers with recent traffic. The daemon sizes it for the number of CPUs, and removes idle ones.
#[map]
pub static PEERS: PerCpuHashMap<PeerKey, PeerRecord> = PerCpuHashMap::with_max_entries(1, 0);

/// The acknowledgement numbers that some of the TCP segments which we sent call for, each in the
/// slot that it hashes to. One that comes back proves a round trip; a retransmission cannot.
/// The upper half of a slot says when the segment was sent.
#[map]
static AWAITED_ACKS: Array<u64> = Array::with_max_entries(ACK_SLOTS, 0);
const ACK_SLOTS: u32 = 4096;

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

#[inline(always)]
pub fn host_of(pod: Address) -> Option<Address> {
    RANGES.get(&Key::new(128, pod)).copied()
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

#[inline(always)]
pub fn await_ack(number: u32) {
    if let Some(slot) = AWAITED_ACKS.get_ptr_mut(number % ACK_SLOTS) {
        // SAFETY: the slot lives until the program ends. A race between CPUs only loses a sample.
        unsafe { slot.write_volatile(seconds() << 32 | u64::from(number)) };
    }
}

/// Whether `number` was awaited. Each is, only once, and for one or two seconds: a server repeats
/// its SYN-ACK for half a minute, and one that then gets through says nothing of the way there now.
#[inline(always)]
pub fn take_ack(number: u32) -> bool {
    let Some(slot) = AWAITED_ACKS.get_ptr_mut(number % ACK_SLOTS) else {
        return false;
    };
    // SAFETY: as in `await_ack`.
    let awaited = unsafe { slot.read_volatile() };
    if number == 0 || awaited as u32 != number {
        return false;
    }
    // SAFETY: as in `await_ack`.
    unsafe { slot.write_volatile(0) };
    seconds() <= (awaited >> 32) + 1
}

/// Since boot, in units of 1.07 s.
#[inline(always)]
fn seconds() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() >> 30 }
}
