//! Surveys the processes and files that pod setup depends on.

use std::path::PathBuf;
use std::time::Duration;

use super::runtime::{self, Folders};
use super::{config, programs};
use crate::clock::Moment;
use crate::host::processes::{Process, ProcessScan};
use crate::host::root::{FileError, HostRoot};
use crate::host::subnet_file::{self, SubnetFile, SubnetFileError};
use crate::observe::setup::{Config, Installation, Network, Noticed, Service, SubnetFault};
use crate::settings::CniSettings;

/// Processes that are or embed the kubelet, the surest first.
const KUBELETS: [&str; 8] = [
    "kubelet",
    "kubelite",
    "k3s-server",
    "k3s-agent",
    "k3s",
    "microshift",
    "rke2",
    "hyperkube",
];
/// With one of these words, such a program runs no kubelet.
const OTHER_WORK: [&str; 8] = [
    "kubectl",
    "crictl",
    "ctr",
    "--disable-agent",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-proxy",
    "kube-scheduler",
];
const FLANNELD: &str = "flanneld";

const K3S_CONFIG: &str = "/var/lib/rancher/k3s/agent/etc/cni/net.d";
const MICROK8S_CONFIG: &str = "/var/snap/microk8s/current/args/cni-network";
const CONFIG_FOLDERS: [&str; 4] = [
    "/etc/cni/net.d",
    K3S_CONFIG,
    MICROK8S_CONFIG,
    "/etc/kubernetes/cni/net.d",
];
const PROGRAM_FOLDERS: [&str; 8] = [
    "/opt/cni/bin",
    "/usr/lib/cni",
    "/usr/libexec/cni",
    "/var/lib/cni/bin",
    "/home/kubernetes/bin",
    "/var/lib/rancher/k3s/data/cni",
    "/var/lib/rancher/k3s/data/current/bin",
    "/var/snap/microk8s/current/opt/cni/bin",
];

pub struct Surveyor {
    root: HostRoot,
    settings: CniSettings,
    scan: ProcessScan,
    /// A runtime reads its settings once, so they are read again only for other processes.
    runtimes: (Vec<(u32, Duration)>, Folders),
}

impl Surveyor {
    pub fn new(root: HostRoot, settings: &CniSettings) -> Self {
        let known = KUBELETS.into_iter().chain([FLANNELD]).chain(runtime::NAMES);
        let given = settings
            .kubelet_names
            .iter()
            .chain(&settings.flanneld_names);
        Self {
            root,
            scan: ProcessScan::new(given.map(String::as_str).chain(known)),
            settings: settings.clone(),
            runtimes: Default::default(),
        }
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
        let blind = scan.as_ref().err().map(ToString::to_string);
        let mut running = scan.unwrap_or_default();
        running.retain(|process| process.is_root);
        let named = |name: &str| {
            running
                .iter()
                .find(|it| it.name == name && !does_other_work(it))
        };
        let kubelet = self
            .settings
            .kubelet_names
            .iter()
            .map(String::as_str)
            .chain(KUBELETS)
            .find_map(named);
        let flanneld = self
            .settings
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

        let runtimes: Vec<_> = running
            .iter()
            .filter(|it| runtime::NAMES.contains(&it.name.as_str()))
            .collect();
        let identities: Vec<_> = runtimes.iter().map(|it| (it.pid, it.started)).collect();
        if self.runtimes.0 != identities {
            self.runtimes = (identities, runtime::folders(&self.root, &runtimes));
        }
        let config = config::find(
            &self.root,
            &self.config_folders(kubelet),
            runtime::on_invalid(&runtimes),
        );
        let network = match &config {
            Config::Valid(network) => Some(network),
            _ => None,
        };
        found.program_folders = self.program_folders(search_path);
        found.unusable_programs = network
            .map(|network| programs::unusable(&self.root, network, &found.program_folders))
            .filter(|unusable| !unusable.is_empty())
            .map(|unusable| Noticed::after(earlier.unusable_programs.as_ref(), unusable, now));
        found.subnet_fault = self
            .subnet_fault(network, flanneld)
            .map(|fault| Noticed::after(earlier.subnet_fault.as_ref(), fault, now));
        found.config = Some(Noticed::after(earlier.config.as_ref(), config, now));
        found
    }

    fn config_folders(&self, kubelet: Option<&Process>) -> Vec<PathBuf> {
        let stated = [&self.settings.config_folders, &self.runtimes.1.config];
        if let Some(folders) = stated.into_iter().find(|folders| !folders.is_empty()) {
            return folders.clone();
        }
        let own = match kubelet.map(|kubelet| kubelet.name.as_str()) {
            Some("k3s" | "k3s-server" | "k3s-agent") => K3S_CONFIG,
            Some("kubelite") => MICROK8S_CONFIG,
            _ => CONFIG_FOLDERS[0],
        };
        let others = CONFIG_FOLDERS.into_iter().filter(|folder| *folder != own);
        [own].into_iter().chain(others).map(PathBuf::from).collect()
    }

    fn program_folders(&self, search_path: Option<&str>) -> Vec<PathBuf> {
        let seen = search_path.into_iter().flat_map(|path| path.split(':'));
        let seen: Vec<_> = seen
            .filter(|folder| folder.starts_with('/'))
            .map(PathBuf::from)
            .collect();
        let stated = [
            &seen,
            &self.settings.program_folders,
            &self.runtimes.1.programs,
        ];
        let stated = stated.into_iter().find(|folders| !folders.is_empty());
        stated
            .cloned()
            .unwrap_or_else(|| PROGRAM_FOLDERS.map(PathBuf::from).into())
    }

    fn subnet_fault(
        &self,
        network: Option<&Network>,
        flanneld: Option<&Process>,
    ) -> Option<SubnetFault> {
        if let Some(network) = network.filter(|network| network.uses_flannel()) {
            let path = network.subnet_file.clone();
            return subnet_fault(
                &self.root,
                path.unwrap_or_else(|| subnet_file::DEFAULT_PATH.into()),
            );
        }
        // Under Canal no plugin reads the file, and it never leaves flanneld's container.
        let flanneld = flanneld?;
        let arguments = flanneld.arguments();
        let path = runtime::flag(&arguments, &["--subnet-file", "-subnet-file"])
            .unwrap_or(subnet_file::DEFAULT_PATH);
        subnet_fault(
            &HostRoot::open(format!("/proc/{}/root", flanneld.pid)).ok()?,
            path.into(),
        )?;
        subnet_fault(&self.root, path.into())
    }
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
        started: Moment::BOOT + process.started,
    }
}
