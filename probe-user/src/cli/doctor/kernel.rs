//! What the kernel offers, and what it lets us do.

use std::path::Path;

use anyhow::Result;
use procfs::KernelVersion;

use super::Item;
use crate::sys::bpf::btf::KernelTypes;
use crate::sys::bpf::obstacle::lost_without;
use crate::sys::bpf::rights::{REMEDY, RIGHTS, Right};
use crate::sys::bpf::{BTF_PATH, Hooks, Refusal, RefusalKind};
use crate::sys::root::HostRoot;

pub fn version() -> Item {
    let release = crate::sys::bpf::release();
    let item = |remark| Item::ok("kernel", "version", format!("Linux {release}{remark}"));
    let version = release
        .parse::<KernelVersion>()
        .ok()
        .map(|version| (version.major, version.minor));
    match version {
        Some(old) if old < (5, 10) => item(", older than netvitals is designed for")
            .warning("unless the hooks below work, use Linux 5.10 or later"),
        Some(old) if old < (5, 18) => item("; it does not say why it drops a packet, so that is worked out from where the packet died")
            .warning("a few faults get a less exact name, or make routing read unknown; see docs/kernels.md"),
        Some(old) if old < (6, 6) => item("; without TCX, packets are watched with a packet socket"),
        _ => item(""),
    }
}

pub fn types() -> Item {
    let item = |remark: &str| Item::ok("kernel", "BTF", format!("{BTF_PATH}{remark}"));
    match std::fs::read(BTF_PATH).map(KernelTypes::parse) {
        Ok(Ok(_)) => item(""),
        Ok(Err(error)) => item(&format!(": {error:#}")).problem("try a newer netvitals"),
        Err(error) => item(&format!(": {error}"))
            .problem("use a kernel built with CONFIG_DEBUG_INFO_BTF, and mount /sys"),
    }
}

/// A warning if the host's module lists have no VXLAN. Kernels for single-board computers often
/// lack it, and the network agent then exits with "operation not supported".
pub fn missing_vxlan(host_root: &Path) -> Option<Item> {
    const MAX_LIST: u64 = 8 << 20;
    if Path::new("/sys/module/vxlan").exists() {
        return None;
    }
    let root = HostRoot::open(host_root).ok()?;
    let folder = format!("/lib/modules/{}", crate::sys::bpf::release());
    for name in ["modules.dep", "modules.builtin"] {
        let list = root.read(format!("{folder}/{name}"), MAX_LIST).ok()?;
        if String::from_utf8_lossy(&list).contains("/vxlan.ko") {
            return None;
        }
    }
    let detail = format!("{folder} has no vxlan module, so no VXLAN device can be made");
    Some(Item::ok("kernel", "vxlan", detail).warning(
        "if the pod network uses VXLAN, install the kernel's extra modules, such as linux-modules-extra-raspi",
    ))
}

pub fn rights() -> Result<Vec<Item>> {
    let examine = |right: &Right| {
        let item = |verb| Item::ok("rights", right.name, format!("{verb} {}", right.purpose));
        Ok(if right.is_held()? {
            item("can")
        } else {
            item("cannot").problem(REMEDY)
        })
    };
    RIGHTS.iter().map(examine).collect()
}

pub fn hooks(started: Result<&Hooks, &anyhow::Error>) -> Vec<Item> {
    let hooks = match started {
        Ok(hooks) => hooks,
        Err(error) => {
            let item = Item::ok("hooks", "all", format!("{error:#}"));
            return vec![item.problem("mend that, and run this again")];
        }
    };
    let examine = |(hook, failure): (_, Option<Refusal>)| match failure {
        None => Item::ok("hooks", hook, "works"),
        Some(Refusal { kind, reason }) => Item::ok("hooks", hook, reason).problem(remedy_for(kind)),
    };
    let (obstacles, mut others) = (hooks.obstacles(), hooks.all());
    let mut items = Vec::new();
    for (obstacle, stopped) in obstacles {
        others.retain(|hook, _| !stopped.contains(hook));
        let detail = format!(
            "{obstacle}, so {} are not seen. Tables, files, sockets and probes still name most faults, but a blind check never reads ok.",
            lost_without(&stopped)
        );
        items.push(Item::ok("hooks", obstacle.name(), detail).problem(obstacle.remedy()));
    }
    items.extend(others.into_iter().map(examine));
    items
}

fn remedy_for(refusal: RefusalKind) -> &'static str {
    match refusal {
        RefusalKind::Disabled => "take it out of --disable-hooks and NETVITALS_DISABLE_HOOKS",
        RefusalKind::NotPermitted => {
            "grant the rights above; if they are held, look for a seccomp profile or SELinux"
        }
        RefusalKind::Other => {
            "the check that needs it will not read ok; try a newer netvitals, and report the output of `netvitals doctor --log-level debug`"
        }
    }
}
