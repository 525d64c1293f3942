//! Finds the host's end of the link that a pod's socket uses.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use netvitals_ebpf::{KernelPointer, OWN_NETNS, layout};

use crate::socket::Socket;

/// The kernel's `NETDEV_ALIGN`.
const DEVICE_ALIGNMENT: u32 = 32;
const REMEMBERED: u32 = 1024;

/// Finding a link takes six helper calls, which would be most of what a connect pays. Each word has a
/// device's tag in its upper half, and in the lower its link, or 0 if it has none here. One store writes
/// both, and of two devices that share a word the later one stays.
#[map]
static LINKS: Array<u64> = Array::with_max_entries(REMEMBERED, 0);

#[inline(always)]
pub fn of_socket(socket: Socket) -> Option<u32> {
    let device = (socket.0.held(layout!(route))?).held(layout!(route_device))?;
    let salt: u32 = socket.0.held(layout!(net))?.load(layout!(net_salt));
    let tag = salt ^ device.load::<u32>(layout!(device_index));
    let place = LINKS.get_ptr_mut(tag % REMEMBERED)?;
    // SAFETY: a map's value is aligned, and lives until the program ends.
    let mut word = unsafe { place.read_volatile() };
    if word >> 32 != tag.into() {
        word = u64::from(tag) << 32 | u64::from(pod_link(*device).unwrap_or(0));
        // SAFETY: as above.
        unsafe { place.write_volatile(word) };
    }
    Some(word as u32).filter(|link| *link != 0)
}

/// A request begins as a socket does, but has no route. So the link is looked for among the newest
/// devices of its namespace.
#[inline(always)]
pub fn of_request(request: Socket) -> Option<u32> {
    let mut entry = (request.0.follow(layout!(net))).follow(layout!(newest_device));
    for _ in 0..4 {
        let device = KernelPointer(entry.0.wrapping_sub(layout!(device_list).into()));
        if let Some(link) = pod_link(device) {
            return Some(link);
        }
        entry = device.follow(layout!(older_device));
    }
    None
}

/// The other end of `device`, if that is in the daemon's namespace and `device` is not.
/// Several nodes may share one kernel, so a socket in another namespace need not be our pod's. The
/// host's own sockets may use a pair too: `cilium_host` is one, and WireGuard's data points to itself.
#[inline(always)]
fn pod_link(device: KernelPointer) -> Option<u32> {
    let other_end = other_end(device)?;
    let namespace = other_end.follow(layout!(device_net));
    let is_ours = namespace.read::<u32>(layout!(net_inode)) == OWN_NETNS.load()
        && device.follow(layout!(device_net)) != namespace
        && other_end_is(other_end, device);
    is_ours.then(|| other_end.read(layout!(device_index)))
}

/// A driver's own data follows its `net_device`. That of veth and of netkit starts with the other
/// end of the pair. For any other driver this is garbage, which does not point back.
#[inline(always)]
fn other_end(device: KernelPointer) -> Option<KernelPointer> {
    let drivers_data = layout!(device_size).next_multiple_of(DEVICE_ALIGNMENT);
    Some(device.follow(drivers_data)).filter(|it| !it.is_null())
}

#[inline(always)]
fn other_end_is(device: KernelPointer, wanted: KernelPointer) -> bool {
    other_end(device) == Some(wanted)
}
