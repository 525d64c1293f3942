//! The conditions that stop many kernel programs at once, and what is not seen without each hook.

use std::fmt::{self, Display};

use super::BTF_PATH;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Holds the error from reading the BTF.
    NoBtf(String),
    UnknownBtf(String),
    TooOld,
    Lockdown,
    LockedMemory {
        limit: u64,
    },
}

impl Obstacle {
    /// Recognizes lockdown, which alone withholds these helpers from a loader that has CAP_PERFMON.
    /// /sys/kernel/security would show it too, but a container often lacks that.
    /// aya finds `bpf_probe_read_kernel` missing and asks for the older helper, so the log may name either.
    pub fn in_verifier_log(log: &str) -> Option<Self> {
        ["unknown func", "cannot use helper"]
            .iter()
            .any(|refusal| log.contains(&format!("{refusal} bpf_probe_read")))
            .then_some(Self::Lockdown)
    }

    /// The label of its row in `doctor`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::NoBtf(_) | Self::UnknownBtf(_) | Self::TooOld => "all",
            Self::Lockdown => "lockdown",
            Self::LockedMemory { .. } => "locked memory",
        }
    }

    pub fn remedy(&self) -> &'static str {
        match self {
            Self::NoBtf(_) => "use a kernel built with CONFIG_DEBUG_INFO_BTF, and mount /sys",
            Self::UnknownBtf(_) => "try a newer netvitals",
            Self::TooOld => "use Linux 5.10 or later",
            Self::Lockdown => "boot with lockdown=integrity, which Secure Boot also allows",
            Self::LockedMemory { .. } => {
                "grant CAP_SYS_RESOURCE, or lift the limit: ulimit -l unlimited, or LimitMEMLOCK=infinity"
            }
        }
    }
}

impl Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoBtf(error) => write!(
                f,
                "there is no BTF at {BTF_PATH} ({error}), which takes CONFIG_DEBUG_INFO_BTF"
            ),
            Self::UnknownBtf(error) => write!(f, "the kernel's BTF cannot be parsed ({error})"),
            Self::TooOld => f.write_str("the kernel is too old for netvitals' kernel programs"),
            Self::Lockdown => f.write_str(
                "kernel lockdown (confidentiality) forbids programs that read kernel memory",
            ),
            Self::LockedMemory { limit } => write!(
                f,
                "the limit on locked memory, {} KiB, is too low for the kernel programs",
                limit / 1024
            ),
        }
    }
}

impl std::error::Error for Obstacle {}

/// What is not seen without these hooks, as a list in a sentence.
pub fn lost_without(hooks: &[&str]) -> String {
    const SIGNALS: [(&str, &str); 8] = [
        ("vxlan", "pods' traffic"),
        ("pod_sockets", "pods' connections"),
        ("kfree_skb", "dropped packets"),
        ("neigh_timer_handler", "failed neighbor lookups"),
        ("sched_process_exec", "the results of CNI calls"),
        ("sys_exit", "plugins' syscalls"),
        (
            "inet_sock_set_state",
            "refused or closed connections to etcd",
        ),
        ("tcp_retransmit_skb", "retransmissions to etcd"),
    ];
    let lost = SIGNALS.iter().filter(|(hook, _)| hooks.contains(hook));
    match Vec::from_iter(lost.map(|(_, signal)| *signal)).as_slice() {
        [] => format!("the events of {}", hooks.join(", ")),
        [only] => (*only).into(),
        [others @ .., last] => format!("{} and {last}", others.join(", ")),
    }
}
