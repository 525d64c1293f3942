//! Surveys the processes and files that pod setup depends on.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::folders::Folders;
use super::{config, programs, running, runtime};
use crate::clock::Moment;
use crate::host::processes::{self, Process, ProcessScan};
use crate::host::root::{FileError, HostRoot};
use crate::host::subnet_file::{self, SubnetFile, SubnetFileError};
use crate::observe::setup::{
    Config, Installation, LOOPBACK, Network, Noticed, Service, SubnetFault, UnusableProgram,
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
            settings_of: Vec::new(),
        })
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
        let mut found = Installation {
            kubelet: kubelet.map(service),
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

    fn read_settings(&mut self, kubelet: Option<&Process>, running: &[Process]) {
        let runtimes = running
            .iter()
            .filter(|it| runtime::NAMES.contains(&it.name.as_str()));
        let processes: Vec<_> = runtimes
            .clone()
            .chain(kubelet)
            .map(|it| (it.pid, it.started))
            .collect();
        if processes != self.settings_of {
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
        root_of(kubelet).filter(|theirs| {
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
    subnet_fault(&root_of(flanneld)?, path.clone())?;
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

/// The files as that process sees them.
fn root_of(process: &Process) -> Option<HostRoot> {
    HostRoot::open(format!("/proc/{}/root", process.pid)).ok()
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
