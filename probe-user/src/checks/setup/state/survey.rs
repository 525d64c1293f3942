//! One reading of the node's processes and files, and the [`Installation`] derived from it.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Config, EmptyPool, Endpoint, HostProcess, Installation, LeaseFolder, Noticed, Pods,
    ShadowedNetwork, SubnetFault, UnusableProgram,
};
use crate::base::clock::Moment;

/// A kubelet that has ended still counts for this long. systemd restarts a kubelet after 10 s.
const KUBELET_RESTART: Duration = Duration::from_secs(90);
const FILES_NOT_VISIBLE: &str = "the kubelet has CNI files that are not visible here; mount the host's / with the mounts below it, and name it with --host-root";

/// One reading of the node. It never holds a file's text, which may contain credentials.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    pub kubelet: Option<(HostProcess, Endpoint)>,
    pub runtimes: Vec<HostProcess>,
    pub flanneld: Option<HostProcess>,
    /// Why the host's processes cannot be listed.
    pub blind: Option<String>,
    /// `None` if the files were not read, because nothing on this host starts pods.
    pub files: Option<Files>,
    /// The files as the kubelet sees them. Read only if our view has a fault and may be wrong.
    pub kubelets_files: Option<Files>,
    /// Where plugins were looked for.
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub program_folders: Vec<PathBuf>,
    pub leases: Option<LeaseFolder>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Files {
    pub config: Config,
    pub unusable_programs: Vec<UnusableProgram>,
    /// Read if flannel's plugin is configured, or its agent runs.
    pub subnet_file: Option<SubnetReading>,
    pub shadowed: Option<ShadowedNetwork>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SubnetReading {
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub path: PathBuf,
    pub on_host: SubnetState,
    /// The file inside flanneld's container. Read only if no plugin uses it, as under Canal.
    pub in_flanneld: Option<SubnetState>,
}

/// Each text is the rest of a sentence that starts with the path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SubnetState {
    Valid,
    /// A shell accepts quotes or spaces around a value, and flannel's plugin does not.
    Quoted {
        line: usize,
    },
    /// We could not read the file, which proves no fault.
    Unreadable(String),
    Invalid(String),
}

impl Survey {
    pub(super) fn interpret(
        self,
        earlier: &Installation,
        pods: &Pods,
        now: Moment,
    ) -> Installation {
        let had_kubelet = earlier.kubelet.as_ref().map(|_| now);
        let kubelet_ended = earlier.kubelet_ended.or(had_kubelet);
        let kubelet_ended = kubelet_ended.filter(|_| self.kubelet.is_none());
        let (kubelet, endpoint) = match kubelet_ended {
            Some(ended) if now < ended + KUBELET_RESTART => {
                (earlier.kubelet.clone(), earlier.endpoint.clone())
            }
            _ => self.kubelet.unzip(),
        };
        let mut found = Installation {
            surveyed: Some(now),
            kubelet,
            kubelet_ended,
            runtime: endpoint
                .as_ref()
                .and_then(|it| runtime_at(it, self.runtimes)),
            endpoint,
            flanneld: self.flanneld,
            program_folders: self.program_folders,
            learned_range: earlier.learned_range,
            blind: self.blind,
            ..Installation::default()
        };
        let Some(files) = self.files else {
            return found;
        };
        if (self.kubelets_files).is_some_and(|theirs| theirs.faults() < files.faults()) {
            let config = Config::Unreadable(FILES_NOT_VISIBLE.into());
            found.config = Some(Noticed::after(earlier.config.as_ref(), config, now));
            return found;
        }
        found.subnet_fault = files
            .subnet_fault()
            .map(|fault| Noticed::after(earlier.subnet_fault.as_ref(), fault, now));
        found.unusable_programs = Some(files.unusable_programs)
            .filter(|unusable| !unusable.is_empty())
            .map(|unusable| Noticed::after(earlier.unusable_programs.as_ref(), unusable, now));
        found.shadowed = files
            .shadowed
            .map(|it| Noticed::after(earlier.shadowed.as_ref(), it, now));
        found.config = Some(Noticed::after(earlier.config.as_ref(), files.config, now));
        if let Some(folder) = self.leases {
            let reported = pods
                .failing()
                .filter_map(|it| match it.latest.empty_pool()? {
                    EmptyPool::HostLocal(range) if it.latest.began_in_allocator() => Some(range),
                    _ => None,
                });
            found.pools = folder.pools(reported, &mut found.learned_range);
            found.stale_bridge = folder.stale_bridge(&found.pools);
        }
        found
    }
}

impl Files {
    pub fn has_faults(&self) -> bool {
        self.faults().contains(&true)
    }

    /// The faults, the most serious first, so that comparing two arrays finds the worse files.
    pub fn faults(&self) -> [bool; 4] {
        [
            self.config.network().is_none(),
            !self.unusable_programs.is_empty(),
            self.subnet_fault().is_some(),
            self.shadowed.is_some(),
        ]
    }

    fn subnet_fault(&self) -> Option<SubnetFault> {
        let reading = self.subnet_file.as_ref();
        let reading = reading.filter(|it| it.in_flanneld != Some(SubnetState::Valid))?;
        let (fault, needs_proof) = match &reading.on_host {
            SubnetState::Valid => return None,
            SubnetState::Quoted { line } => (
                format!("has quotes or spaces around the value on line {line}"),
                reading.in_flanneld.is_some(),
            ),
            SubnetState::Unreadable(why) => (why.clone(), true),
            SubnetState::Invalid(why) => (why.clone(), false),
        };
        Some(SubnetFault {
            path: reading.path.clone(),
            fault,
            needs_proof,
        })
    }
}

/// Picks the runtime whose name is in the kubelet's socket path, or else the first.
fn runtime_at(endpoint: &Endpoint, runtimes: Vec<HostProcess>) -> Option<HostProcess> {
    let socket = endpoint.socket.to_string_lossy();
    runtimes
        .into_iter()
        .min_by_key(|it| !socket.contains(&it.name))
}
