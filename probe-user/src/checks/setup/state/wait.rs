//! What a slow call is waiting for.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    /// The blocked process. The call's other processes wait for it.
    pub pid: u32,
    pub obstacle: Obstacle,
}

/// What blocks a process. The variants are ordered with the most informative first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    Lock {
        path: String,
        holder: Option<Owner>,
    },
    /// Stopped by a signal or a debugger.
    Stopped,
    /// In uninterruptible sleep in this kernel function, as on a dead mount.
    Kernel {
        function: String,
        path: Option<String>,
    },
    Socket {
        address: String,
        server: Option<Owner>,
    },
    /// Opening, reading or writing a FIFO or a device.
    File(String),
    /// Running on a CPU.
    Busy,
    /// Sleeping, on nothing that we can identify.
    Unknown,
}

/// The process outside the call that holds the lock or serves the socket.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    pub pid: u32,
    pub name: String,
    pub is_stopped: bool,
}

impl Obstacle {
    /// The lock's path or the socket's address, which other calls may also be waiting for.
    pub fn shared_resource(&self) -> Option<&str> {
        match self {
            Self::Lock { path: name, .. } | Self::Socket { address: name, .. } => Some(name),
            _ => None,
        }
    }
}

/// The rest of a sentence that starts with the process.
impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lock { path, holder } => {
                write!(f, "waits for the lock {path}")?;
                holder.iter().try_for_each(|it| write!(f, ", held by {it}"))
            }
            Self::Socket { address, server } => {
                write!(f, "waits for an answer from {address}")?;
                server
                    .iter()
                    .try_for_each(|it| write!(f, ", served by {it}"))
            }
            Self::Stopped => f.write_str("is stopped"),
            Self::Kernel { function, path } => {
                write!(f, "is blocked in the kernel, in {function}")?;
                path.iter().try_for_each(|path| write!(f, ", on {path}"))
            }
            Self::File(path) => write!(f, "waits for {path}"),
            Self::Busy => f.write_str("is busy on a CPU"),
            Self::Unknown => f.write_str("sleeps, with no sign of what it waits for"),
        }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.is_stopped { ", stopped" } else { "" };
        write!(f, "{} (pid {}{state})", self.name, self.pid)
    }
}
