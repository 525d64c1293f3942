//! One thing that a process of a CNI call did.

use std::time::Duration;

use netvitals_common::cni::{MAX_PROXY_VARIABLE, PROXY_VARIABLES};
use serde::{Deserialize, Serialize};

use super::{CallId, proxy};
use crate::base::clock::Moment;
use crate::base::errno::Errno;
use crate::base::text::printable;
use crate::contract::event::{Exit, SyscallName, Verb};

/// A namespace, a slash and a name, each at Kubernetes' limit.
const MAX_POD: usize = 63 + 1 + 253;
const MAX_SANDBOX: usize = 128;
const MAX_VALUE: usize = 768;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub at: Moment,
    #[serde(with = "call_id")]
    pub call: CallId,
    pub pid: u32,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// The runtime ran a plugin.
    Start {
        path: String,
        request: Request,
    },
    /// A delegate was found running, with its plugin already gone.
    OrphanedDelegate {
        path: String,
        request: Request,
    },
    Exec {
        path: String,
        verb: Option<Verb>,
    },
    Fork {
        parent: u32,
    },
    Exit(Exit),
    Syscall(Syscall),
    /// Bytes that the plugin wrote to the runtime. They may contain secrets, so they never become
    /// an input: the collector buffers them, and passes on only the `Error`.
    #[serde(skip)]
    Output(Vec<u8>),
    /// The error that the plugin printed before it failed.
    Error {
        message: Option<String>,
        code: Option<u64>,
    },
}

/// What the runtime asks of a plugin, from its `CNI_*` variables.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub verb: Verb,
    /// `namespace/name`.
    pub pod: Option<String>,
    /// The container id, which is new at each attempt to start a pod.
    pub sandbox: String,
    /// `CNI_PATH`: the plugin folders, separated by colons.
    pub search_path: String,
    /// The proxies in the plugin's environment, as `host:port`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub proxies: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Syscall {
    pub name: SyscallName,
    pub target: Target,
    pub result: Result<i32, Errno>,
    pub duration: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// A path or a socket address.
    Named(String),
    Descriptor(i32),
}

impl Request {
    /// Reads `NAME=value` strings. `None` without a `CNI_COMMAND`.
    pub fn parse<'a>(variables: impl Iterator<Item = &'a [u8]> + Clone) -> Option<Self> {
        let value = |name: &[u8]| variables.clone().find_map(|it| it.strip_prefix(name));
        let text = |name| printable(value(name).unwrap_or_default(), MAX_VALUE);
        let verb = String::from_utf8_lossy(value(b"CNI_COMMAND=")?).parse();
        Some(Self {
            verb: verb.unwrap_or(Verb::Other),
            pod: value(b"CNI_ARGS=").and_then(pod_in),
            sandbox: printable(text(b"CNI_CONTAINERID="), MAX_SANDBOX),
            search_path: text(b"CNI_PATH="),
            proxies: (PROXY_VARIABLES.into_iter().filter_map(value))
                .filter(|url| url.len() < MAX_PROXY_VARIABLE)
                .filter_map(|url| proxy::address(&String::from_utf8_lossy(url)))
                .collect(),
        })
    }

    /// A name for what the call sets up: the pod, or else the container.
    pub fn pod_or_container(&self) -> String {
        match &self.pod {
            Some(pod) => pod.clone(),
            None if self.sandbox.is_empty() => "no pod".into(),
            None => format!("container {}", printable(&self.sandbox, 13)),
        }
    }

    /// Whether `path` lies in one of the folders of plugins.
    pub fn is_plugin(&self, path: &str) -> bool {
        let folder = path.rsplit_once('/').map(|(folder, _)| folder);
        let mut folders = self.search_path.split(':');
        folders.any(|it| Some(it.trim_end_matches('/')) == folder)
    }
}

fn pod_in(arguments: &[u8]) -> Option<String> {
    let argument = |name: &[u8]| {
        let mut pairs = arguments.split(|&byte| byte == b';');
        pairs.find_map(|pair| pair.strip_prefix(name).filter(|value| !value.is_empty()))
    };
    let name = argument(b"K8S_POD_NAME=")?;
    Some(match argument(b"K8S_POD_NAMESPACE=") {
        Some(namespace) => printable([namespace, b"/", name].concat(), MAX_POD),
        None => printable(name, MAX_POD),
    })
}

/// `CallId` belongs to the kernel programs' crate, which has no serde.
pub(super) mod call_id {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::CallId;

    pub fn serialize<S: Serializer>(id: &CallId, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u64(bytemuck::cast(*id))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<CallId, D::Error> {
        u64::deserialize(from).map(bytemuck::cast)
    }
}
