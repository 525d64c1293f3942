//! What a slow call is waiting for.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    /// The process of the call that waits; the others wait for it.
    pub pid: u32,
    pub obstacle: Obstacle,
}

/// In the order of how much each explains, the most first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    Lock {
        path: String,
        holder: Option<Owner>,
    },
    /// By a signal or a debugger.
    Stopped,
    /// In an uninterruptible sleep, as on a dead mount, in this function of the kernel.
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
    /// It computes.
    Busy,
    /// It sleeps, on nothing that has a name.
    Unknown,
}

/// A process outside the call.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    pub pid: u32,
    pub name: String,
    pub is_stopped: bool,
}

impl Obstacle {
    /// The lock or the socket, which other calls may wait for as well.
    pub fn shared_thing(&self) -> Option<&str> {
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
