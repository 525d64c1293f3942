//! The causes that the node's files show. Each keeps every pod from starting.
//!
//! We may be reading different folders from the runtime, so calls can disprove each rule.

use std::path::Path;

use super::wording::{self, running};
use super::{NodeFault, View};
use crate::base::text::{shell_word, some_of};
use crate::checks::setup::state::{Config, LOOPBACK, Noticed, UnusableProgram};
use crate::contract::report::Cause;

pub fn fault(view: &View<'_>) -> Option<NodeFault> {
    subnet_file_missing(view)
        .or_else(|| cni_config_missing(view))
        .or_else(|| cni_wrong_network(view))
        .or_else(|| cni_binary_missing(view))
}

/// A note for the report if calls show that the runtime reads different files from ours.
pub fn note(view: &View<'_>) -> Option<String> {
    let installation = &view.setup.installation;
    let config = installation
        .config
        .as_ref()
        .filter(|_| installation.kubelet.is_some())?;
    (is_elsewhere(view, config) || uses_other_network(view)).then(|| {
        "the runtime's network configuration was not found, so it is not checked; name its folder with --cni-conf-dirs".into()
    })
}

/// flanneld runs or its plugin is configured, but the subnet file is missing or invalid.
fn subnet_file_missing(view: &View<'_>) -> Option<NodeFault> {
    let installation = &view.setup.installation;
    let Noticed {
        since,
        state: fault,
    } = installation.subnet_fault.as_ref()?;
    let is_blamed = view
        .blocked
        .iter()
        .any(|blocked_pod| blocked_pod.cause == Cause::SubnetFileMissing);
    let matters = installation.flanneld.is_some() || view.starts_pods();
    if !is_blamed && (fault.needs_proof || !matters || view.start_after(*since).is_some()) {
        return None;
    }
    let path = fault.path.display();
    let (writer, next) = match (&installation.flanneld, &installation.kubelet) {
        (Some(flanneld), _) => (running(view, flanneld), wording::READ_FLANNELD_LOG),
        (None, Some(k3s)) if k3s.name.starts_with("k3s") => (
            running(view, k3s),
            "read the log of k3s, whose embedded flannel writes the file once it has a lease",
        ),
        _ => (
            "flanneld, which writes it, is not running".into(),
            "find out why flannel's pod does not run on this node: `kubectl get pods -A -o wide | grep flannel`",
        ),
    };
    let network = installation
        .network()
        .filter(|network| network.uses_flannel());
    let reader = network.map(|network| {
        format!(
            "{} uses the flannel plugin, which reads it for every pod",
            network.file.display()
        )
    });
    Some(NodeFault {
        cause: Cause::SubnetFileMissing,
        seen: view.until_now(*since),
        subject: path.to_string(),
        summary: format!(
            "flannel has no usable lease on this node: {path} {}",
            fault.fault
        ),
        evidence: [writer].into_iter().chain(reader).collect(),
        next: next.into(),
    })
}

/// The runtime has no network configuration, or rejects the file that it picks.
fn cni_config_missing(view: &View<'_>) -> Option<NodeFault> {
    let installation = &view.setup.installation;
    let config = installation
        .config
        .as_ref()
        .filter(|config| view.starts_pods() && !is_elsewhere(view, config))?;
    let mut evidence = Vec::from_iter(
        installation
            .kubelet
            .iter()
            .map(|kubelet| running(view, kubelet)),
    );
    let (subject, summary, next) = match &config.state {
        Config::Valid(_) | Config::Unreadable(_) => return None,
        Config::Invalid { file, fault } => {
            evidence.extend(file.extension().filter(|it| *it != "d").map(|_| {
                "it is the first file by name, which is the one that the runtime takes".into()
            }));
            let next = "correct or remove the file; if a network agent wrote it, restart that agent's pod on this node";
            (
                file,
                format!(
                    "the runtime cannot use its network configuration: {} {fault}",
                    file.display()
                ),
                next,
            )
        }
        Config::Absent { folder, ignored } => {
            evidence.push("no file there ends in .conf, .conflist or .json".into());
            evidence.extend(
                (!ignored.is_empty()).then(|| format!("the runtime ignores {}", paths(ignored))),
            );
            let next = "check that the network agent's pod, which writes it, runs on this node; if the runtime reads another folder, name it with --cni-conf-dirs";
            (
                folder,
                format!("no pod network is configured in {}", folder.display()),
                next,
            )
        }
    };
    Some(NodeFault {
        cause: Cause::CniConfigMissing,
        seen: view.until_now(config.since),
        subject: subject.display().to_string(),
        summary,
        evidence,
        next: next.into(),
    })
}

/// The runtime picks a file that sorts before the file of the cluster's network.
fn cni_wrong_network(view: &View<'_>) -> Option<NodeFault> {
    let installation = &view.setup.installation;
    let Noticed {
        since,
        state: shadowed,
    } = installation.shadowed.as_ref()?;
    let network = installation
        .network()
        .filter(|_| view.starts_pods() && !uses_other_network(view))?;
    if view
        .start_after(*since)
        .is_some_and(|it| it.plugins.contains(&shadowed.plugin))
    {
        return None;
    }
    let (file, later) = (network.file.display().to_string(), shadowed.file.display());
    let addresses = match &network.pool {
        Some(pool) => format!(
            "addresses from {}, which no other node routes here",
            some_of(pool.range_sets.concat())
        ),
        None => "no address".into(),
    };
    Some(NodeFault {
        cause: Cause::CniWrongNetwork,
        seen: view.until_now(*since),
        summary: format!("the runtime takes {file}, so new pods get {addresses}"),
        evidence: vec![
            format!(
                "it comes before {later}, the network of {}",
                shadowed.plugin
            ),
            shadowed.sign_of_life.clone(),
        ],
        next: format!(
            "move {} out of its folder, and delete the pods that have its addresses",
            shell_word(&file)
        ),
        subject: file,
    })
}

/// The configuration names a plugin that cannot be run.
fn cni_binary_missing(view: &View<'_>) -> Option<NodeFault> {
    let installation = &view.setup.installation;
    let network = installation
        .network()
        .filter(|_| view.starts_pods() && !uses_other_network(view))?;
    let Noticed {
        since,
        state: unusable,
    } = installation.unusable_programs.as_ref()?;
    // A successful plugin proves itself and its delegates, but not the other plugins of the chain.
    let has_run = |UnusableProgram { name, .. }: &&UnusableProgram| {
        view.start_after(*since)
            .is_some_and(|start| start.plugins.contains(name) || network.delegates.contains(name))
    };
    let unusable: Vec<_> = unusable
        .iter()
        .filter(|program| !has_run(program))
        .collect();
    let UnusableProgram {
        name,
        broken,
        elsewhere,
    } = unusable.first()?;
    let folders = &installation.program_folders;
    let (summary, place) = match (broken, &folders[..]) {
        (Some((path, fault)), _) => (
            format!(
                "the CNI plugin {name} cannot be run: {} {fault}",
                path.display()
            ),
            format!("as {}", path.display()),
        ),
        (None, [folder]) => (
            format!("the CNI plugin {name} is not in {}", folder.display()),
            format!("in {}", folder.display()),
        ),
        (None, _) => (
            format!("the CNI plugin {name} is not installed"),
            "in the runtime's folder of plugins".into(),
        ),
    };
    let (named, implied): (Vec<_>, Vec<_>) = unusable
        .iter()
        .map(|it| &it.name)
        .partition(|name| network.programs().any(|it| it == *name));
    let mut evidence = Vec::from_iter(
        (!named.is_empty())
            .then(|| format!("{} needs {}", network.file.display(), some_of(&named))),
    );
    evidence.extend(
        implied
            .iter()
            .map(|name| format!("containerd runs {name} for every pod")),
    );
    evidence.extend(elsewhere.iter().map(|folder| {
        format!(
            "it is in {}, where the runtime does not look",
            folder.display()
        )
    }));
    let searched: Vec<_> = folders
        .iter()
        .map(|folder| folder.display().to_string())
        .collect();
    evidence.extend(
        (broken.is_none() && searched.len() > 1)
            .then(|| format!("looked in {}", searched.join(", "))),
    );
    evidence.extend(
        installation
            .kubelet
            .iter()
            .map(|kubelet| running(view, kubelet)),
    );
    Some(NodeFault {
        cause: Cause::CniBinaryMissing,
        seen: view.until_now(*since),
        subject: name.clone(),
        summary,
        evidence,
        next: format!(
            "install {name} {place}, or restart the network agent's pod if it installs its own plugins"
        ),
    })
}

/// Whether the runtime evidently has a configuration, though we found none that it could use.
fn is_elsewhere(view: &View<'_>, config: &Noticed<Config>) -> bool {
    let setup = view.setup;
    match config.state {
        // A runtime without a configuration runs no plugin.
        Config::Absent { .. } => {
            let is_calling = setup.calls.adding().any(|call| call.plugin() != LOOPBACK);
            is_calling
                || setup.pods.last_attempt >= Some(config.since)
                || setup.installation.kubelet.is_none()
        }
        Config::Invalid { .. } => view.start_after(config.since).is_some(),
        Config::Valid(_) | Config::Unreadable(_) => false,
    }
}

/// Whether pods start without the plugins of the network that we found. Its file is then a
/// leftover.
fn uses_other_network(view: &View<'_>) -> bool {
    let installation = &view.setup.installation;
    let start = installation
        .config
        .as_ref()
        .and_then(|config| view.start_after(config.since));
    start
        .zip(installation.network())
        .is_some_and(|(start, network)| {
            !start.plugins.iter().any(|it| network.plugins.contains(it))
        })
}

fn paths(paths: &[impl AsRef<Path>]) -> String {
    some_of(paths.iter().map(|path| path.as_ref().display()))
}
