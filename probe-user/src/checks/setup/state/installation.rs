//! What the node has installed for starting pods, whether or not a pod is starting.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{AddressRange, Endpoint, Pool, PoolConfig};
use crate::base::clock::Moment;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Installation {
    /// When the survey was made.
    pub surveyed: Option<Moment>,
    /// A kubelet that has just ended is kept, since it is probably being restarted.
    pub kubelet: Option<HostProcess>,
    /// When the kubelet was found to be gone. `None` if a kubelet runs, or never ran.
    pub kubelet_ended: Option<Moment>,
    pub runtime: Option<HostProcess>,
    pub endpoint: Option<Endpoint>,
    pub flanneld: Option<HostProcess>,
    /// `None` if the files were not read, because nothing on this host starts pods.
    pub config: Option<Noticed<Config>>,
    /// Where plugins were looked for.
    pub program_folders: Vec<PathBuf>,
    pub unusable_programs: Option<Noticed<Vec<UnusableProgram>>>,
    pub subnet_fault: Option<Noticed<SubnetFault>>,
    pub shadowed: Option<Noticed<ShadowedNetwork>>,
    /// The pools of the default pod network.
    pub pools: Vec<Pool>,
    /// The node's pod range, if host-local's error message is the only source for it.
    pub learned_range: Option<AddressRange>,
    /// Looked for only while a plugin's error mentions the bridge's address.
    pub stale_bridge: Option<StaleBridge>,
    /// Why the host's processes cannot be listed.
    pub blind: Option<String>,
}

/// The pods' bridge has an address that is not the gateway of their pool.
#[derive(Clone, Debug, PartialEq)]
pub struct StaleBridge {
    pub name: String,
    pub address: IpAddr,
    pub gateway: IpAddr,
}

/// A state that each survey reads again, and since when it has been unchanged.
#[derive(Clone, Debug, PartialEq)]
pub struct Noticed<T> {
    pub since: Moment,
    pub state: T,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostProcess {
    pub name: String,
    pub pid: u32,
    pub started: Moment,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Config {
    Valid(Network),
    /// The runtime would reject the file that it picks.
    Invalid {
        #[serde(serialize_with = "crate::base::text::lossy")]
        file: PathBuf,
        fault: String,
    },
    /// There is no configuration file. `ignored` lists a few files with other extensions.
    Absent {
        #[serde(serialize_with = "crate::base::text::lossy")]
        folder: PathBuf,
        #[serde(serialize_with = "crate::base::text::lossy")]
        ignored: Vec<PathBuf>,
    },
    /// We could not read the configuration, for this reason.
    Unreadable(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub file: PathBuf,
    pub name: String,
    /// The plugins that the runtime runs, in order.
    pub plugins: Vec<String>,
    /// The programs that the plugins are known to run in turn.
    pub delegates: Vec<String>,
    /// flannel's `subnetFile`.
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub subnet_file: Option<PathBuf>,
    /// Set if the network's addresses come from host-local.
    pub pool: Option<PoolConfig>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnusableProgram {
    pub name: String,
    /// The program's file, if it exists, and what is wrong with it.
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub broken: Option<(PathBuf, ProgramFault)>,
    /// A usual plugin folder that has the program, but that the runtime does not search.
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub elsewhere: Option<PathBuf>,
}

/// The cluster's network, which the runtime ignores because another file sorts first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShadowedNetwork {
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub file: PathBuf,
    pub plugin: String,
    /// The evidence that this network is in use on the node.
    pub sign_of_life: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProgramFault {
    Absent,
    BrokenLink,
    NotAFile,
    NotExecutable,
    Empty,
    OtherProcessor,
    NoInterpreter,
    NotAProgram,
    CutShort,
    NoLoader,
    OnNoexecMount,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubnetFault {
    pub path: PathBuf,
    /// The rest of a sentence that starts with the path.
    pub fault: String,
    /// True if the file may still work, so that only a failed call proves the fault.
    pub needs_proof: bool,
}

impl Installation {
    pub fn network(&self) -> Option<&Network> {
        self.config.as_ref()?.state.network()
    }

    pub fn full_pool(&self) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.free == 0)
    }

    /// Whether some fault that `earlier` had is gone.
    pub(super) fn is_repair_of(&self, earlier: &Self) -> bool {
        let had_no_network = earlier.config.is_some() && earlier.network().is_none();
        (earlier.subnet_fault.is_some() && self.subnet_fault.is_none())
            || (earlier.unusable_programs.is_some() && self.unusable_programs.is_none())
            || (had_no_network && self.network().is_some())
    }
}

impl Config {
    pub fn network(&self) -> Option<&Network> {
        match self {
            Self::Valid(network) => Some(network),
            _ => None,
        }
    }
}

impl<T: PartialEq> Noticed<T> {
    /// Keeps the time of `earlier` if nothing has changed.
    pub(super) fn after(earlier: Option<&Self>, state: T, now: Moment) -> Self {
        let same = earlier.filter(|earlier| earlier.state == state);
        Self {
            since: same.map_or(now, |same| same.since),
            state,
        }
    }
}

impl Network {
    pub fn programs(&self) -> impl Iterator<Item = &str> {
        self.plugins
            .iter()
            .chain(&self.delegates)
            .map(String::as_str)
    }

    pub fn uses_flannel(&self) -> bool {
        self.plugins.iter().any(|plugin| plugin == "flannel")
    }
}

/// The rest of a sentence that starts with the path.
impl fmt::Display for ProgramFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Absent => "does not exist",
            Self::BrokenLink => "is a link that leads nowhere",
            Self::NotAFile => "is not a regular file",
            Self::NotExecutable => "is not executable",
            Self::Empty => "is empty",
            Self::OtherProcessor => "is built for another processor",
            Self::NoInterpreter => "is a script whose interpreter is missing or not executable",
            Self::NotAProgram => "is neither a program nor a script, as after a failed download",
            Self::CutShort => "is cut short, as after a full disk or an interrupted copy",
            Self::NoLoader => "is linked for a C library that this host lacks",
            Self::OnNoexecMount => "is on a file system that is mounted noexec",
        })
    }
}
