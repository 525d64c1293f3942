//! Surveys the processes and files that pod setup depends on.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::folders::Folders;
use super::{config, endpoint, pools, programs, running, runtime};
use crate::host::processes::{self, Process, ProcessScan};
use crate::host::root::{FileError, HostRoot};
use crate::host::subnet_file::{self, SubnetFile, SubnetFileError};
use crate::observe::setup::{
    Endpoint, Files, LOOPBACK, Network, Service, SubnetReading, SubnetState, Survey,
};
use crate::settings::CniSettings;

/// Processes that are or embed the kubelet, the surest first.
const KUBELETS: [&str; 7] = [
    "kubelet",
    "kubelite",
    "k3s-server",
    "k3s-agent",
    "k3s",
    "microshift",
    "rke2",
];
/// With one of these words, such a program runs no kubelet.
const OTHER_WORK: [&str; 5] = [
    "kubectl",
    "crictl",
    "ctr",
    "etcd-snapshot",
    "--disable-agent",
];
const FLANNELD: &str = "flanneld";

pub struct Surveyor {
    root: HostRoot,
    /// Whether `--host-root` was left at `/`.
    is_default_root: bool,
    flags: CniSettings,
    scan: ProcessScan,
    runtimes: Vec<runtime::Settings>,
    folders: Folders,
    /// Why /proc hides the host's processes.
    blindness: Option<String>,
    /// The latest kubelet, and where it reaches its runtime.
    kubelet: Option<(Process, Endpoint)>,
    /// These processes read their settings once, and so do we.
    settings_of: Vec<(u32, Duration)>,
}

impl Surveyor {
    pub fn new(host_root: &Path, flags: &CniSettings) -> std::io::Result<Self> {
        let known = KUBELETS.into_iter().chain([FLANNELD]).chain(runtime::NAMES);
        let given = flags.kubelet_names.iter().chain(&flags.flanneld_names);
        Ok(Self {
            root: HostRoot::open(host_root)?,
            is_default_root: host_root == Path::new("/"),
            scan: ProcessScan::new(given.map(String::as_str).chain(known)),
            flags: flags.clone(),
            runtimes: Vec::new(),
            folders: Folders::choose(flags, None, &[]),
            blindness: processes::blindness(),
            kubelet: None,
            settings_of: Vec::new(),
        })
    }

    pub(crate) fn root(&self) -> &HostRoot {
        &self.root
    }

    /// `search_path` is the last seen `CNI_PATH`. Without a kubelet or flanneld, files are read
    /// only if they `are_wanted`.
    pub fn survey(&mut self, search_path: Option<&str>, are_wanted: bool) -> Survey {
        let scan = self.scan.running();
        let failure = scan.as_ref().err().map(ToString::to_string);
        let mut running = scan.unwrap_or_default();
        running.retain(|process| process.is_root);
        let first_of = |given: &[String], known: &[&str]| {
            let mut names = given
                .iter()
                .map(String::as_str)
                .chain(known.iter().copied());
            names.find_map(|name| {
                running
                    .iter()
                    .find(|it| it.name == name && !does_other_work(it))
            })
        };
        let kubelet = first_of(&self.flags.kubelet_names, &KUBELETS);
        let flanneld = first_of(&self.flags.flanneld_names, &[FLANNELD]);
        let is_runtime = |it: &&Process| runtime::NAMES.contains(&it.name.as_str());
        let runtimes: Vec<_> = running.iter().filter(is_runtime).collect();
        let mut found = Survey {
            kubelet: kubelet.map(|it| (service(it), self.endpoint_of(it))),
            runtimes: runtimes.iter().copied().map(service).collect(),
            flanneld: flanneld.map(service),
            blind: self.blindness.clone().or(failure),
            ..Survey::default()
        };
        if kubelet.is_none() && flanneld.is_none() && !are_wanted {
            return found;
        }

        self.read_settings(kubelet, &runtimes);
        let seen = search_path.map(|path| {
            path.split(':')
                .filter(|it| it.starts_with('/'))
                .map(PathBuf::from)
                .collect()
        });
        found.program_folders = seen.unwrap_or_else(|| self.folders.programs.clone());
        let read = |root: &HostRoot| self.files(root, &found.program_folders, flanneld);
        let files = read(&self.root);
        let in_doubt = kubelet.filter(|_| files.has_faults());
        found.kubelets_files = in_doubt
            .and_then(|it| self.other_root(it))
            .as_ref()
            .map(read);
        found.leases = files.config.network().and_then(|network| {
            let flanneld = flanneld.and_then(|it| HostRoot::of_process(it.pid).ok());
            pools::read(&self.root, network, flanneld)
        });
        found.files = Some(files);
        found
    }

    fn endpoint_of(&mut self, kubelet: &Process) -> Endpoint {
        self.kubelet.take_if(|(known, _)| known != kubelet);
        let (_, endpoint) = self.kubelet.get_or_insert_with(|| {
            // Its own view holds its files even where it runs in a container.
            let files = HostRoot::of_process(kubelet.pid).unwrap_or_else(|_| self.root.clone());
            let endpoint = endpoint::of_kubelet(&files, &kubelet.name, &kubelet.arguments());
            (kubelet.clone(), endpoint)
        });
        endpoint.clone()
    }

    fn read_settings(&mut self, kubelet: Option<&Process>, runtimes: &[&Process]) {
        let processes = runtimes.iter().copied().chain(kubelet);
        let processes: Vec<_> = processes.map(|it| (it.pid, it.started)).collect();
        // The settings of a process that has ended still hold for its next start.
        let has_ended = (runtimes.is_empty() && !self.runtimes.is_empty())
            || (kubelet.is_none() && self.kubelet.is_some());
        if processes != self.settings_of && !has_ended {
            self.settings_of = processes;
            self.runtimes = runtimes
                .iter()
                .map(|it| runtime::Settings::read(&self.root, it))
                .collect();
            let distribution =
                kubelet.and_then(|kubelet| Folders::of_distribution(&self.root, kubelet));
            self.folders = Folders::choose(&self.flags, distribution, &self.runtimes);
        }
    }

    fn files(
        &self,
        root: &HostRoot,
        program_folders: &[PathBuf],
        flanneld: Option<&Process>,
    ) -> Files {
        let config = config::find(
            root,
            &self.folders.config,
            runtime::on_invalid(&self.runtimes),
        );
        let loopback = runtime::runs_loopback(&self.runtimes).then_some(LOOPBACK);
        let unusable = |network: &Network| {
            programs::unusable(root, network.programs().chain(loopback), program_folders)
        };
        Files {
            unusable_programs: config.network().map(unusable).unwrap_or_default(),
            subnet_file: subnet_file(root, config.network(), flanneld),
            config,
        }
    }

    /// The kubelet's files, where ours may be a container's own, an empty folder, or the host's
    /// without the mounts below it. Any other `--host-root` was meant, and is believed.
    fn other_root(&self, kubelet: &Process) -> Option<HostRoot> {
        if self.is_default_root && processes::shares_our_mounts(kubelet.pid) {
            return None;
        }
        HostRoot::of_process(kubelet.pid).ok().filter(|theirs| {
            self.is_default_root || self.root.is_bare() || self.root.is_same_folder(theirs)
        })
    }
}

/// The file that flannel's plugin is told to read, or else the one that flanneld is told to write.
fn subnet_file(
    root: &HostRoot,
    network: Option<&Network>,
    flanneld: Option<&Process>,
) -> Option<SubnetReading> {
    let (path, flannelds_root) = match network.filter(|network| network.uses_flannel()) {
        Some(network) => (network.subnet_file.clone(), None),
        None => {
            let Process { pid, .. } = *flanneld?;
            let arguments = flanneld?.arguments();
            let path = runtime::flag(&arguments, &["--subnet-file", "-subnet-file"]);
            let path = path.map(String::from);
            let path = path.or_else(|| running::variable(pid, "FLANNELD_SUBNET_FILE="));
            (
                path.map(PathBuf::from),
                Some(HostRoot::of_process(pid).ok()?),
            )
        }
    };
    let path = path.unwrap_or_else(|| subnet_file::DEFAULT_PATH.into());
    Some(SubnetReading {
        on_host: subnet_state(root, &path),
        in_flanneld: flannelds_root.map(|root| subnet_state(&root, &path)),
        path,
    })
}

fn subnet_state(root: &HostRoot, path: &Path) -> SubnetState {
    match SubnetFile::read(root, path) {
        Ok(file) => {
            (file.quoted_line).map_or(SubnetState::Valid, |line| SubnetState::Quoted { line })
        }
        Err(error @ SubnetFileError::File(FileError::Unreadable(_))) => {
            SubnetState::Unreadable(error.to_string())
        }
        Err(error) => SubnetState::Invalid(error.to_string()),
    }
}

fn does_other_work(process: &Process) -> bool {
    process
        .arguments()
        .iter()
        .any(|word| OTHER_WORK.contains(&word.as_str()))
}

fn service(process: &Process) -> Service {
    Service {
        name: process.name.clone(),
        pid: process.pid,
        started: running::moment(process.started),
    }
}
