//! Surveys the processes and files that pod setup depends on.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::network::{config, plugins, shadowed};
use super::pools::host_local;
use super::runtime::folders::Folders;
use super::runtime::kubelets::{is_agentless, is_other_subcommand};
use super::runtime::settings::Settings;
use super::runtime::{endpoint, settings};
use crate::checks::setup::state::{
    Endpoint, Files, HostProcess, LOOPBACK, Network, SubnetReading, SubnetState, Survey,
};
use crate::engine::settings::CniSettings;
use crate::sys::kubelets::KUBELETS;
use crate::sys::processes::{self, Process, ProcessScan};
use crate::sys::root::{FileError, HostRoot};
use crate::sys::runtimes::RUNTIMES;
use crate::sys::subnet_file::{self, SubnetFile, SubnetFileError};

const FLANNELD: &str = "flanneld";

pub struct Surveyor {
    root: HostRoot,
    /// Whether `--host-root` was left at `/`.
    is_default_root: bool,
    flags: CniSettings,
    scan: ProcessScan,
    runtimes: Vec<Settings>,
    /// The folders to read, for each way in which the runtime may interpret its settings.
    folders: Vec<Folders>,
    /// Why /proc hides the host's processes.
    blindness: Option<String>,
    /// The most recently seen kubelet, and its runtime's socket.
    kubelet: Option<(Process, Endpoint)>,
    /// The pid and start time of each process whose settings were read. A process reads its
    /// settings only at its start, so we read them once for each process.
    settings_of: Vec<(u32, Duration)>,
}

impl Surveyor {
    pub fn new(host_root: &Path, flags: &CniSettings) -> std::io::Result<Self> {
        let known = KUBELETS
            .into_iter()
            .chain([FLANNELD])
            .chain(RUNTIMES)
            .chain(shadowed::AGENTS.map(|(_, agent)| agent));
        let given = flags.kubelet_names.iter().chain(&flags.flanneld_names);
        Ok(Self {
            root: HostRoot::open(host_root)?,
            is_default_root: host_root == Path::new("/"),
            scan: ProcessScan::new(given.map(String::as_str).chain(known)),
            flags: flags.clone(),
            runtimes: Vec::new(),
            folders: vec![Folders::choose(flags, None, &[])],
            blindness: processes::blindness(),
            kubelet: None,
            settings_of: Vec::new(),
        })
    }

    pub fn root(&self) -> &HostRoot {
        &self.root
    }

    /// `search_path` is the last seen `CNI_PATH`. Without a kubelet or flanneld, the files are read
    /// only if `are_wanted` is true.
    pub fn survey(&mut self, search_path: Option<&str>, are_wanted: bool) -> Survey {
        // Without the kubelet's own view of the files, a missing one would prove nothing.
        if let blind @ Some(_) = self.root.blindness_to_processes() {
            return Survey {
                blind,
                ..Survey::default()
            };
        }
        let scan = self.scan.running();
        let failure = scan.as_ref().err().map(ToString::to_string);
        let mut running = scan.unwrap_or_default();
        running.retain(|process| process.is_root);
        let is_runtime = |it: &&Process| RUNTIMES.contains(&it.name.as_str());
        let runtimes: Vec<_> = running.iter().filter(is_runtime).collect();
        let has_runtime = !runtimes.is_empty() || !self.runtimes.is_empty();
        let first_of = |given: &[String], known: &[&str]| {
            let mut names = given
                .iter()
                .map(String::as_str)
                .chain(known.iter().copied());
            names.find_map(|name| {
                running.iter().find(|it| {
                    it.name == name
                        && !is_other_subcommand(it)
                        && !is_agentless(&self.root, it, has_runtime)
                })
            })
        };
        let kubelet = first_of(&self.flags.kubelet_names, &KUBELETS);
        let flanneld = first_of(&self.flags.flanneld_names, &[FLANNELD]);
        let mut found = Survey {
            kubelet: kubelet.map(|it| (host_process(it), self.endpoint_of(it))),
            runtimes: runtimes.iter().copied().map(host_process).collect(),
            flanneld: flanneld.map(host_process),
            blind: self.blindness.clone().or(failure),
            ..Survey::default()
        };
        if kubelet.is_none() && flanneld.is_none() && !are_wanted {
            return found;
        }

        let endpoint = found.kubelet.as_ref().map(|(_, endpoint)| endpoint);
        self.read_settings(kubelet, &in_use(&runtimes, endpoint));
        let seen: Option<Vec<_>> = search_path.map(|path| {
            path.split(':')
                .filter(|it| it.starts_with('/'))
                .map(PathBuf::from)
                .collect()
        });
        let read = |root: &HostRoot, folders: &Folders| {
            let programs = seen.clone().unwrap_or_else(|| folders.programs.clone());
            let folders = Folders {
                config: folders.config.clone(),
                programs,
            };
            (
                self.files(root, &folders, seen.is_some(), &running, flanneld),
                folders,
            )
        };
        // If the runtime's folders are uncertain, take the candidate with the fewest faults.
        let readings = self.folders.iter().map(|folders| read(&self.root, folders));
        let Some((files, folders)) = readings.min_by_key(|(files, _)| files.faults()) else {
            return found;
        };
        let kubelet_to_compare = kubelet.filter(|_| files.has_faults());
        found.kubelets_files = kubelet_to_compare
            .and_then(|it| self.kubelets_root(it))
            .map(|root| read(&root, &folders).0);
        found.program_folders = folders.programs;
        found.leases = files.config.network().and_then(|network| {
            let flanneld = flanneld.and_then(|it| HostRoot::of_process(it.pid).ok());
            host_local::read(&self.root, network, flanneld)
        });
        found.files = Some(files);
        found
    }

    fn endpoint_of(&mut self, kubelet: &Process) -> Endpoint {
        self.kubelet.take_if(|(known, _)| known != kubelet);
        let (_, endpoint) = self.kubelet.get_or_insert_with(|| {
            // Read through the kubelet's own root, since it may run in a container.
            let files = HostRoot::of_process(kubelet.pid).unwrap_or_else(|_| self.root.clone());
            let endpoint = endpoint::of_kubelet(&files, &kubelet.name, &kubelet.arguments());
            (kubelet.clone(), endpoint)
        });
        endpoint.clone()
    }

    fn read_settings(&mut self, kubelet: Option<&Process>, runtimes: &[&Process]) {
        let processes = runtimes.iter().copied().chain(kubelet);
        let processes: Vec<_> = processes.map(|it| (it.pid, it.started)).collect();
        // Keep the settings of a process that has ended: its next start will use the same.
        let has_ended = (runtimes.is_empty() && !self.runtimes.is_empty())
            || (kubelet.is_none() && self.kubelet.is_some());
        if processes != self.settings_of && !has_ended {
            self.settings_of = processes;
            let settings = runtimes.iter().map(|it| Settings::read(&self.root, it));
            self.runtimes = settings.filter(|it| !it.starts_no_pods).collect();
            let distribution =
                kubelet.and_then(|kubelet| Folders::of_distribution(&self.root, kubelet));
            let choose =
                |runtimes: &[_]| Folders::choose(&self.flags, distribution.clone(), runtimes);
            let others = self.runtimes.iter().flat_map(|it| &it.other_readings);
            let others = others.map(|folders| choose(&[Settings::of_folders(folders.clone())]));
            self.folders = [choose(&self.runtimes)].into_iter().chain(others).collect();
        }
    }

    /// `are_exact` is true if the plugin folders come from the `CNI_PATH` of a real call.
    fn files(
        &self,
        root: &HostRoot,
        folders: &Folders,
        are_exact: bool,
        running: &[Process],
        flanneld: Option<&Process>,
    ) -> Files {
        let has_its_plugins = |network: &Network| {
            let plugins = network.plugins.iter().map(String::as_str);
            plugins::unusable(root, plugins, &folders.programs, are_exact).is_empty()
        };
        let choice = config::Choice {
            on_invalid: settings::on_invalid(&self.runtimes),
            network_name: self
                .runtimes
                .iter()
                .find_map(|it| it.network_name.as_deref()),
            has_its_plugins: &has_its_plugins,
        };
        let config = config::find(root, &folders.config, &choice);
        let loopback = settings::runs_loopback(&self.runtimes).then_some(LOOPBACK);
        let unusable = |network: &Network| {
            plugins::unusable(
                root,
                network.programs().chain(loopback),
                &folders.programs,
                are_exact,
            )
        };
        Files {
            unusable_programs: config.network().map(unusable).unwrap_or_default(),
            subnet_file: subnet_file(root, config.network(), flanneld),
            shadowed: config
                .network()
                .and_then(|it| shadowed::find(root, it, running)),
            config,
        }
    }

    /// The kubelet's root, if our root may be wrong: a container's own, an empty folder, or the
    /// host's without its submounts. Any other `--host-root` is taken as intended.
    fn kubelets_root(&self, kubelet: &Process) -> Option<HostRoot> {
        if self.is_default_root && processes::shares_our_mounts(kubelet.pid) {
            return None;
        }
        HostRoot::of_process(kubelet.pid).ok().filter(|theirs| {
            self.is_default_root || self.root.is_bare() || self.root.is_same_folder(theirs)
        })
    }
}

/// The runtimes whose name is in the kubelet's socket path. If there is none, all runtimes.
fn in_use<'a>(runtimes: &[&'a Process], endpoint: Option<&Endpoint>) -> Vec<&'a Process> {
    let socket = endpoint
        .filter(|it| it.is_stated)
        .map(|it| it.socket.to_string_lossy());
    let is_named = |runtime: &Process| socket.as_ref().is_some_and(|it| it.contains(&runtime.name));
    let names_one = runtimes.iter().any(|it| is_named(it));
    runtimes
        .iter()
        .copied()
        .filter(|it| !names_one || is_named(it))
        .collect()
}

/// Reads the subnet file that flannel's plugin uses, or else the file that flanneld writes.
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
            let path = processes::flag(&arguments, &["--subnet-file", "-subnet-file"]);
            let path = path.map(String::from);
            let path = path.or_else(|| processes::variable(pid, "FLANNELD_SUBNET_FILE"));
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

fn host_process(process: &Process) -> HostProcess {
    HostProcess {
        name: process.name.clone(),
        pid: process.pid,
        started: processes::moment_of(process.started),
    }
}
