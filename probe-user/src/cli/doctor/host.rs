//! Whether we see the host's processes, network and files, or only a container's.

use std::path::Path;

use netvitals_common::cni::FIRST_PIDNS;

use super::Item;
use crate::checks::routing::collect::sysctls;
use crate::sys::descriptors::identity;
use crate::sys::root::{FileKind, HostRoot};

const FIRST_PID_NAMESPACE: u64 = FIRST_PIDNS as u64;

pub fn view(host_root: &Path) -> [Item; 4] {
    [processes(), network(), sysctls(), files(host_root)]
}

fn processes() -> Item {
    let item = |detail| Item::ok("host", "processes", detail);
    match identity("/proc/self/ns/pid") {
        Some((_, FIRST_PID_NAMESPACE)) => item("in the host's PID namespace"),
        Some(_) => {
            item("in a PID namespace of its own, where the host's plugins and agents are hidden")
                .warning("set hostPID: true, unless the node itself is a container")
        }
        None => item("cannot read /proc/self/ns/pid").problem("mount /proc"),
    }
}

fn network() -> Item {
    let item = |detail| Item::ok("host", "network", detail);
    match identity("/proc/1/ns/net") {
        None => item("cannot compare this network namespace with that of PID 1")
            .warning("see that hostNetwork is true; a security module, or the lack of CAP_SYS_PTRACE, hides PID 1"),
        theirs if theirs == identity("/proc/self/ns/net") => {
            item("in the network namespace of PID 1")
        }
        Some(_) => item("not in the network namespace of PID 1; only this one is watched")
            .warning("set hostNetwork: true, unless this is the one that you mean"),
    }
}

fn sysctls() -> Item {
    match sysctls::require_sight() {
        Ok(()) => Item::ok("host", "sysctls", "/proc/sys/net can be read"),
        Err(error) => Item::ok("host", "sysctls", format!("{error:#}"))
            .problem("mount /proc without subset=pid; under systemd, set ProcSubset=all"),
    }
}

fn files(host_root: &Path) -> Item {
    const MOUNT_IT: &str =
        "mount the host's / with the mounts below it, and name it with --host-root";
    let item = |remark: &str| Item::ok("host", "files", format!("{}{remark}", host_root.display()));
    let root = match HostRoot::open(host_root) {
        Ok(root) => root,
        Err(error) => return item(&format!(": {error}")).problem(MOUNT_IT),
    };
    if let Some(why) = root.blindness_to_processes() {
        return item(&format!(": {why}")).problem("allow the openat2 syscall");
    }
    for folder in ["/etc", "/run"] {
        if root.kind(folder) != Ok(FileKind::Folder) {
            return item(&format!(" has no {folder}")).problem(MOUNT_IT);
        }
        // Without the right to inspect PID 1 there is nothing to compare. `network` reports that.
        let theirs = identity(format!("/proc/1/root{folder}"));
        if theirs.is_some() && theirs != identity(host_root.join(&folder[1..])) {
            return item(&format!(" does not show the {folder} of PID 1")).warning(MOUNT_IT);
        }
    }
    item(" has /etc and /run")
}
