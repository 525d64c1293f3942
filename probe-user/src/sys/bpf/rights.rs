//! The capabilities that netvitals needs, and what for.

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

pub struct Right {
    pub name: &'static str,
    pub purpose: &'static str,
    /// Whether nothing works without it.
    pub essential: bool,
    /// Any one of these grants it.
    granted_by: CapabilitySet,
}

pub const SYS_PTRACE: Right = Right {
    name: "CAP_SYS_PTRACE",
    purpose: "read other processes in /proc",
    essential: false,
    granted_by: CapabilitySet::SYS_PTRACE,
};

pub const RIGHTS: [Right; 6] = [
    Right {
        name: "CAP_BPF",
        purpose: "load kernel programs",
        essential: true,
        granted_by: CapabilitySet::BPF.union(CapabilitySet::SYS_ADMIN),
    },
    Right {
        name: "CAP_PERFMON",
        purpose: "attach to tracepoints",
        essential: true,
        granted_by: CapabilitySet::PERFMON.union(CapabilitySet::SYS_ADMIN),
    },
    Right {
        name: "CAP_NET_ADMIN",
        purpose: "attach to VXLAN devices",
        essential: false,
        granted_by: CapabilitySet::NET_ADMIN.union(CapabilitySet::SYS_ADMIN),
    },
    Right {
        name: "CAP_NET_RAW",
        purpose: "send probes and hear ICMP errors",
        essential: false,
        granted_by: CapabilitySet::NET_RAW,
    },
    SYS_PTRACE,
    Right {
        name: "CAP_DAC_READ_SEARCH",
        purpose: "read host files of any owner",
        essential: false,
        granted_by: CapabilitySet::DAC_READ_SEARCH.union(CapabilitySet::DAC_OVERRIDE),
    },
];

pub const REMEDY: &str = "run as root, or grant the capabilities listed in docs/install.md";

impl Right {
    pub fn is_held(&self) -> Result<bool> {
        let held = capabilities(None).context("cannot read this process's capabilities")?;
        Ok(held.effective.intersects(self.granted_by))
    }
}

pub fn require_essential() -> Result<()> {
    for right in RIGHTS.iter().filter(|right| right.essential) {
        ensure!(right.is_held()?, "{} is missing; {REMEDY}", right.name);
    }
    Ok(())
}

/// Removes the limit on locked memory, which takes CAP_SYS_RESOURCE, or else raises it to the hard
/// limit. Returns the limit, if one remains. All of a user's processes count against it together, so
/// no finite limit is sure to be enough.
pub fn raise_locked_memory() -> Option<u64> {
    let set = |limit| {
        let (current, maximum) = (limit, limit);
        setrlimit(Resource::Memlock, Rlimit { current, maximum })
    };
    let _ = set(None).or_else(|_| set(getrlimit(Resource::Memlock).maximum));
    getrlimit(Resource::Memlock).current
}
