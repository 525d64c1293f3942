//! Surveys the processes and files that pod setup depends on.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::folders::Folders;
use super::pools::PoolReader;
use super::{config, endpoint, programs, running, runtime};
use crate::clock::Moment;
use crate::host::processes::{self, Process, ProcessScan};
use crate::host::root::{FileError, HostRoot};
use crate::host::subnet_file::{self, SubnetFile, SubnetFileError};
use crate::observe::setup::{
    AddressRange, Config, Endpoint, Installation, LOOPBACK, Network, Noticed, Service, SubnetFault,
    UnusableProgram,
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
/// A kubelet that has ended still counts for this long. systemd restarts one after 10 s.
const KUBELET_RESTART: Duration = Duration::from_secs(90);

pub struct Surveyor {
    root: HostRoot,
    /// Whether `--host-root` was left at `/`.
    is_default_root: bool,
    flags: CniSettings,
    scan: ProcessScan,
    runtimes: Vec<runtime::Settings>,
    folders: Folders,
    pools: PoolReader,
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
            pools: PoolReader::default(),
            kubelet: None,
            settings_of: Vec::new(),
        })
    }

    pub(crate) fn root(&self) -> &HostRoot {
        &self.root
    }

    /// `search_path` is the last seen `CNI_PATH`. Without a kubelet or flanneld, files are read
    /// only if `calls_fail`.
    pub fn survey(
        &mut self,
        earlier: &Installation,
        search_path: Option<&str>,
        calls_fail: bool,
        now: Moment,
    ) -> Installation {
        let scan = self.scan.running();
        let blind = processes::blindness().or(scan.as_ref().err().map(ToString::to_string));
        let mut running = scan.unwrap_or_default();
        running.retain(|process| process.is_root);
        let named = |name: &str| {
            running
                .iter()
                .find(|it| it.name == name && !does_other_work(it))
        };
        let kubelet = self
            .flags
            .kubelet_names
            .iter()
            .map(String::as_str)
            .chain(KUBELETS)
            .find_map(named);
        let flanneld = self
            .flags
            .flanneld_names
            .iter()
            .map(String::as_str)
            .chain([FLANNELD])
            .find_map(named);
        let kubelet_ended = earlier
            .kubelet_ended
            .or(earlier.kubelet.as_ref().map(|_| now));
        let kubelet_ended = kubelet_ended.filter(|_| kubelet.is_none());
        let is_restarting = kubelet_ended.is_some_and(|ended| now < ended + KUBELET_RESTART);
        let (kubelet, endpoint) = self.follow_kubelet(kubelet, is_restarting).unzip();
        let kubelet = kubelet.as_ref();
        let mut found = Installation {
            surveyed: Some(now),
            kubelet: kubelet.map(service),
            kubelet_ended,
            runtime: runtime_of(&running, endpoint.as_ref()).map(service),
            endpoint,
            flanneld: flanneld.map(service),
            blind,
            ..Installation::default()
        };
        if kubelet.is_none() && flanneld.is_none() && !calls_fail {
            return found;
        }

        self.read_settings(kubelet, &running);
        let seen = search_path.map(|path| {
            path.split(':')
                .filter(|it| it.starts_with('/'))
                .map(PathBuf::from)
                .collect()
        });
        found.program_folders = seen.unwrap_or_else(|| self.folders.programs.clone());
        let read = |root: &HostRoot| self.files(root, &found.program_folders, flanneld);
        let mut files = read(&self.root);
        if files.has_faults()
            && let Some(root) = kubelet.and_then(|kubelet| self.truer_root(kubelet))
            && read(&root).faults() < files.faults()
        {
            files = Files::out_of_sight();
        }
        found.config = Some(Noticed::after(earlier.config.as_ref(), files.config, now));
        found.unusable_programs = Some(files.unusable_programs)
            .filter(|unusable| !unusable.is_empty())
            .map(|unusable| Noticed::after(earlier.unusable_programs.as_ref(), unusable, now));
        found.subnet_fault = files
            .subnet_fault
            .map(|fault| Noticed::after(earlier.subnet_fault.as_ref(), fault, now));
        found
    }

    /// The pools of the network that `survey` has found. `reported` are the ranges that failing
    /// calls have found empty.
    pub(crate) fn count_addresses(&mut self, found: &mut Installation, reported: &[AddressRange]) {
        let flanneld = found
            .flanneld
            .as_ref()
            .and_then(|it| HostRoot::of_process(it.pid).ok());
        let pools = found
            .network()
            .and_then(|network| self.pools.read(&self.root, network, flanneld, reported));
        found.pools = pools.unwrap_or_default();
    }

    fn follow_kubelet(
        &mut self,
        running: Option<&Process>,
        is_restarting: bool,
    ) -> Option<(Process, Endpoint)> {
        let known = self.kubelet.take();
        self.kubelet = match running {
            None => known.filter(|_| is_restarting),
            Some(kubelet) => known.filter(|(it, _)| it == kubelet).or_else(|| {
                // Its own view holds its files even where it runs in a container.
                let files = HostRoot::of_process(kubelet.pid).unwrap_or_else(|_| self.root.clone());
                let endpoint = endpoint::of_kubelet(&files, &kubelet.name, &kubelet.arguments());
                Some((kubelet.clone(), endpoint))
            }),
        };
        self.kubelet.clone()
    }

    fn read_settings(&mut self, kubelet: Option<&Process>, running: &[Process]) {
        let runtimes = running
            .iter()
            .filter(|it| runtime::NAMES.contains(&it.name.as_str()));
        let processes: Vec<_> = runtimes
            .clone()
            .chain(kubelet)
            .map(|it| (it.pid, it.started))
            .collect();
        // The settings of a runtime that has ended still hold for its next start.
        let has_ended = runtimes.clone().next().is_none() && !self.runtimes.is_empty();
        if processes != self.settings_of && !has_ended {
            self.settings_of = processes;
            self.runtimes = runtimes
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
            subnet_fault: lease_fault(root, config.network(), flanneld),
            config,
        }
    }

    /// The kubelet's files, where ours may be a container's own, an empty folder, or the host's
    /// without the mounts below it. Any other `--host-root` was meant, and is believed.
    fn truer_root(&self, kubelet: &Process) -> Option<HostRoot> {
        HostRoot::of_process(kubelet.pid).ok().filter(|theirs| {
            self.is_default_root || self.root.is_bare() || self.root.is_same_folder(theirs)
        })
    }
}

/// What one view of the host's files shows.
struct Files {
    config: Config,
    unusable_programs: Vec<UnusableProgram>,
    subnet_fault: Option<SubnetFault>,
}

impl Files {
    fn out_of_sight() -> Self {
        let reason = "the kubelet has CNI files that are not visible here; mount the host's / with the mounts below it, and name it with --host-root";
        Self {
            config: Config::Unreadable(reason.into()),
            unusable_programs: Vec::new(),
            subnet_fault: None,
        }
    }

    /// Each hides those after it, so these compare in order.
    fn faults(&self) -> [bool; 3] {
        [
            self.config.network().is_none(),
            !self.unusable_programs.is_empty(),
            self.subnet_fault.is_some(),
        ]
    }

    fn has_faults(&self) -> bool {
        self.faults().contains(&true)
    }
}

fn lease_fault(
    root: &HostRoot,
    network: Option<&Network>,
    flanneld: Option<&Process>,
) -> Option<SubnetFault> {
    if let Some(network) = network.filter(|network| network.uses_flannel()) {
        let path = network.subnet_file.clone();
        return subnet_fault(
            root,
            path.unwrap_or_else(|| subnet_file::DEFAULT_PATH.into()),
        );
    }
    // Under Canal no plugin reads the file, and it never leaves flanneld's container.
    let flanneld = flanneld?;
    let arguments = flanneld.arguments();
    let path = runtime::flag(&arguments, &["--subnet-file", "-subnet-file"]).map(String::from);
    let path = path.or_else(|| running::variable(flanneld.pid, "FLANNELD_SUBNET_FILE="));
    let path = PathBuf::from(path.as_deref().unwrap_or(subnet_file::DEFAULT_PATH));
    subnet_fault(&HostRoot::of_process(flanneld.pid).ok()?, path.clone())?;
    subnet_fault(root, path)
}

fn subnet_fault(root: &HostRoot, path: PathBuf) -> Option<SubnetFault> {
    let (fault, needs_proof) = match SubnetFile::read(root, &path) {
        Ok(file) => (
            format!(
                "has quotes or spaces around the value on line {}",
                file.quoted_line?
            ),
            true,
        ),
        Err(error @ SubnetFileError::File(FileError::Unreadable(_))) => (error.to_string(), true),
        Err(error) => (error.to_string(), false),
    };
    Some(SubnetFault {
        path,
        fault,
        needs_proof,
    })
}

/// Of several runtimes, the one that the kubelet's socket is named after.
fn runtime_of<'a>(running: &'a [Process], endpoint: Option<&Endpoint>) -> Option<&'a Process> {
    let socket = endpoint?.socket.to_string_lossy();
    let runtimes = running
        .iter()
        .filter(|it| runtime::NAMES.contains(&it.name.as_str()));
    runtimes.min_by_key(|it| !socket.contains(&it.name))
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
