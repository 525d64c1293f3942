//! The causes that the node's files show. Each keeps every pod from starting.
//!
//! We may be reading other folders than the runtime does, so each rule yields to calls that
//! prove it wrong.

use std::path::Path;

use super::{View, trouble, wording};
use crate::clock::{Moment, Span};
use crate::diagnosis::{Cause, Impact, Key, Symptom};
use crate::observe::setup::{Config, LOOPBACK, Noticed, Service, Start, UnusableProgram};
use crate::report::Locus;
use crate::text::{roughly, some_of};

struct Fault {
    cause: Cause,
    since: Moment,
    subject: String,
    summary: String,
    evidence: Vec<String>,
    next: String,
}

pub fn symptom(view: &View<'_>) -> Option<Symptom> {
    let Fault {
        cause,
        since,
        subject,
        summary,
        mut evidence,
        next,
    } = subnet_file_missing(view)
        .or_else(|| cni_config_missing(view))
        .or_else(|| cni_binary_missing(view))?;
    let troubles: Vec<_> = view.troubles.iter().collect();
    evidence.extend(
        troubles
            .first()
            .into_iter()
            .flat_map(|lead| wording::evidence(view, lead, &troubles)),
    );
    let explained = troubles.iter().filter(|trouble| trouble.cause == cause);
    let first = explained
        .map(|trouble| trouble.seen.first)
        .fold(since, Moment::min);
    Some(Symptom {
        key: Key::Named("the node's files".into()),
        explains: Vec::new(),
        seen: Span {
            first,
            last: view.now,
        },
        impact: Impact::Failed,
        cause,
        subject,
        locus: Locus::Local,
        summary,
        evidence,
        next,
    })
}

/// Says so if calls show that the runtime reads other files than we do.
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

/// flanneld runs or its plugin is configured, and there is no lease that the plugin would accept.
fn subnet_file_missing(view: &View<'_>) -> Option<Fault> {
    let installation = &view.setup.installation;
    let Noticed {
        since,
        state: fault,
    } = installation.subnet_fault.as_ref()?;
    let is_blamed = view
        .troubles
        .iter()
        .any(|trouble| trouble.cause == Cause::SubnetFileMissing);
    let matters = installation.flanneld.is_some() || starts_pods(view);
    if !is_blamed && (fault.needs_proof || !matters || start_after(view, *since).is_some()) {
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
    Some(Fault {
        cause: Cause::SubnetFileMissing,
        since: *since,
        subject: path.to_string(),
        summary: format!(
            "flannel has no usable lease on this node: {path} {}",
            fault.fault
        ),
        evidence: [writer].into_iter().chain(reader).collect(),
        next: next.into(),
    })
}

/// The runtime has no network to put pods in, or rejects the one that it would take.
fn cni_config_missing(view: &View<'_>) -> Option<Fault> {
    let installation = &view.setup.installation;
    let config = installation
        .config
        .as_ref()
        .filter(|config| starts_pods(view) && !is_elsewhere(view, config))?;
    let mut evidence = Vec::from_iter(
        installation
            .kubelet
            .iter()
            .map(|kubelet| running(view, kubelet)),
    );
    let (subject, summary, next) = match &config.state {
        Config::Valid(_) | Config::Unreadable(_) => return None,
        Config::Invalid { file, fault } => {
            evidence.push(
                "it is the first file by name, which is the one that the runtime takes".into(),
            );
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
    Some(Fault {
        cause: Cause::CniConfigMissing,
        since: config.since,
        subject: subject.display().to_string(),
        summary,
        evidence,
        next: next.into(),
    })
}

/// The configuration names a plugin that cannot be run.
fn cni_binary_missing(view: &View<'_>) -> Option<Fault> {
    let installation = &view.setup.installation;
    let network = installation
        .network()
        .filter(|_| starts_pods(view) && !uses_other_network(view))?;
    let Noticed {
        since,
        state: unusable,
    } = installation.unusable_programs.as_ref()?;
    // Plugins that the runtime runs succeed even if another of them is missing. Their delegates
    // are proven by their success.
    let has_run = |UnusableProgram { name, .. }: &&UnusableProgram| {
        start_after(view, *since)
            .is_some_and(|start| start.plugins.contains(name) || network.delegates.contains(name))
    };
    let unusable: Vec<_> = unusable
        .iter()
        .filter(|program| !has_run(program))
        .collect();
    let UnusableProgram { name, broken } = unusable.first()?;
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
    Some(Fault {
        cause: Cause::CniBinaryMissing,
        since: *since,
        subject: name.clone(),
        summary,
        evidence,
        next: format!(
            "install {name} {place}, or restart the network agent's pod if it installs its own plugins"
        ),
    })
}

/// A host that starts no pods needs none of these files.
fn starts_pods(view: &View<'_>) -> bool {
    let failing = view
        .troubles
        .iter()
        .filter(|it| it.failing().is_some() && !it.is_outlived);
    view.setup.installation.kubelet.is_some()
        || trouble::persists(&failing.collect::<Vec<_>>(), view.hold)
}

/// Whether the runtime evidently has a configuration, though we found none that it could use.
fn is_elsewhere(view: &View<'_>, config: &Noticed<Config>) -> bool {
    let setup = view.setup;
    match config.state {
        // A runtime that has none runs no plugin.
        Config::Absent { .. } => {
            let is_calling = setup.calls.adding().any(|call| call.plugin() != LOOPBACK);
            is_calling
                || setup.pods.last_attempt >= Some(config.since)
                || setup.installation.kubelet.is_none()
        }
        Config::Invalid { .. } => start_after(view, config.since).is_some(),
        Config::Valid(_) | Config::Unreadable(_) => false,
    }
}

/// Whether pods start without the network that we found, which is then a leftover.
fn uses_other_network(view: &View<'_>) -> bool {
    let installation = &view.setup.installation;
    let start = installation
        .config
        .as_ref()
        .and_then(|config| start_after(view, config.since));
    start
        .zip(installation.network())
        .is_some_and(|(start, network)| {
            !start.plugins.iter().any(|it| network.plugins.contains(it))
        })
}

fn start_after<'a>(view: &View<'a>, moment: Moment) -> Option<&'a Start> {
    view.setup
        .pods
        .last_start
        .as_ref()
        .filter(|start| start.time.first >= moment)
}

fn running(view: &View<'_>, service: &Service) -> String {
    format!(
        "{} (pid {}) has been running for {}",
        service.name,
        service.pid,
        roughly(view.now.since(service.started))
    )
}

fn paths(paths: &[impl AsRef<Path>]) -> String {
    some_of(paths.iter().map(|path| path.as_ref().display()))
}
