//! Events about CNI calls.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// The start or the end of one program of a call: the plugin, or one that it runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CniStep {
    /// The pid of the plugin that the runtime ran. All events of one call share it.
    pub call: u32,
    pub pid: u32,
    /// The pid of the program that ran it. Null at depth 0.
    pub parent: Option<u32>,
    /// 0 for the plugin that the runtime ran, 1 for a program that it runs, and so on.
    pub depth: usize,
    /// The last part of `path`.
    pub plugin: String,
    pub path: String,
    pub command: Verb,
    /// `namespace/name`.
    pub pod: Option<String>,
    pub container: String,
    #[serde(flatten)]
    pub phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "phase", rename_all = "snake_case")]
pub enum Phase {
    Start,
    End {
        result: CniResult,
        exit: Exit,
        duration_seconds: f64,
        /// The error that the plugin printed. Only at depth 0.
        message: Option<String>,
        /// The failed syscalls that explain a failure, as `open /a/file: ENOENT`. Only at depth 0.
        failed_syscalls: Vec<String>,
    },
}

/// A setup syscall by one of a call's processes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CniSyscall {
    pub call: u32,
    pub pid: u32,
    /// The program that made it, and its depth in the call.
    pub plugin: String,
    pub depth: usize,
    pub pod: Option<String>,
    pub syscall: SyscallName,
    /// A path or a socket address.
    pub target: String,
    /// As `ENOENT`. Null if it succeeded.
    pub errno: Option<String>,
    /// Whether it failed in a way that healthy programs meet all the time.
    pub routine: bool,
    /// Measured by `trace` only.
    pub duration_seconds: Option<f64>,
}

/// The value of `CNI_COMMAND`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Verb {
    Add,
    Del,
    Check,
    Status,
    Gc,
    Version,
    /// Anything that the specification does not list.
    Other,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CniResult {
    Ok,
    Error,
    Killed,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Status(u8),
    Signal(u8),
}

/// A family of syscalls, under the name that people know: `openat2` is an `open`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SyscallName {
    Open,
    Stat,
    Access,
    Exec,
    Mkdir,
    Rename,
    Mount,
    Flock,
    Setns,
    Connect,
    Write,
}

impl Exit {
    pub(crate) const SUCCESS: Self = Self::Status(0);

    /// Decodes the status that `wait` gives.
    pub(crate) fn from_wait_status(status: i32) -> Self {
        if libc::WIFSIGNALED(status) {
            Self::Signal(libc::WTERMSIG(status) as u8)
        } else {
            Self::Status(libc::WEXITSTATUS(status) as u8)
        }
    }

    pub(crate) fn result(self) -> CniResult {
        match self {
            Self::SUCCESS => CniResult::Ok,
            Self::Status(_) => CniResult::Error,
            Self::Signal(_) => CniResult::Killed,
        }
    }
}

/// The rest of a sentence that starts with the process.
impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Status(status) => write!(f, "exited with status {status}"),
            Self::Signal(number) => match nix::sys::signal::Signal::try_from(i32::from(number)) {
                // These signals have different numbers on other systems, so their names would be
                // wrong.
                #[cfg(not(target_os = "linux"))]
                Ok(_) if matches!(number, 7 | 10 | 12 | 16..) => {
                    write!(f, "was killed by signal {number}")
                }
                Ok(signal) => write!(f, "was killed by {signal}"),
                Err(_) => write!(f, "was killed by signal {number}"),
            },
        }
    }
}
