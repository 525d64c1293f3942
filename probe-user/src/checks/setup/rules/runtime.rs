//! The causes that the container runtime shows: it is down, or says that it has no pod network.

use super::{NodeFault, View, wording};
use crate::base::clock::Span;
use crate::checks::setup::state::{Answer, RuntimeStatus};
use crate::contract::event::Verb;
use crate::contract::report::Cause;

/// The kubelet runs, and its runtime does not.
pub fn runtime_down(view: &View<'_>) -> Option<NodeFault> {
    let setup = view.setup;
    let kubelet = setup.installation.kubelet.as_ref()?;
    let process = setup.installation.runtime.as_ref();
    let ended = setup.ended_runtime.as_ref();
    let name = process.or(ended.map(|it| &it.state));
    let name = name.map_or("the container runtime", |it| &it.name);
    let (seen, summary) = match trusted_status(view) {
        Some(status) => (status.seen, format!("{name} {}", why_down(view, status)?)),
        None => {
            let since = ended?.since;
            let has_started_since = view.start_after(since).is_some();
            (!has_started_since).then(|| (view.until_now(since), format!("{name} has ended")))?
        }
    };
    let process = match (process, ended) {
        (Some(process), _) => Some(wording::running(view, process)),
        (None, Some(ended)) => Some(format!("{name} (pid {}) is gone", ended.state.pid)),
        (None, None) => None,
    };
    Some(NodeFault {
        cause: Cause::RuntimeDown,
        seen,
        subject: name.into(),
        summary: format!("no pod can start or stop: {summary}"),
        evidence: Vec::from_iter(process.into_iter().chain([wording::running(view, kubelet)])),
        next: format!("read the log of {name} on this node, then restart it; running pods stay"),
    })
}

/// The runtime reports no pod network, though we see nothing wrong with its files.
pub fn network_not_ready(view: &View<'_>) -> Option<NodeFault> {
    let installation = &view.setup.installation;
    let status = trusted_status(view)?;
    let Answer::NetworkNotReady(reason) = &status.answer else {
        return None;
    };
    // An answer from before the files last changed says nothing about the current files.
    let first = status.seen.first.max(installation.config.as_ref()?.since);
    if is_busy_with_status(view) {
        return None;
    }
    let runtime = installation.runtime.as_ref();
    let name = runtime.map_or("the container runtime", |it| &it.name);
    let (file, next) = match installation.network() {
        Some(network) => (
            format!("{} and its plugins are in place", network.file.display()),
            format!(
                "restart {name}, which leaves running pods alone: it misses a file that was moved into its folder, and a folder that was made again; if that does not help, its log says why it rejects the file"
            ),
        ),
        None => (
            "its network configuration was not found".into(),
            format!("read the log of {name}, and {}", wording::AGENT_LOG),
        ),
    };
    let process = runtime.map(|it| wording::running(view, it));
    Some(NodeFault {
        cause: Cause::NetworkNotReady,
        seen: Span {
            first,
            last: status.seen.last.max(first),
        },
        subject: name.into(),
        summary: format!("{name} tells the kubelet that it has no pod network: {reason}"),
        evidence: [file].into_iter().chain(process).collect(),
        next,
    })
}

/// A note for the report if the runtime refuses the status request.
pub fn note(view: &View<'_>) -> Option<String> {
    let status = view.setup.runtime.as_ref().filter(|it| !it.has_answered)?;
    let Answer::Refused(reason) = &status.answer else {
        return None;
    };
    let socket = status.endpoint.socket.display();
    Some(format!(
        "the runtime's own status is not checked, since {socket} cannot be asked: {reason}"
    ))
}

/// The runtime's status, unless it may come from a runtime that the kubelet does not use.
fn trusted_status<'a>(view: &View<'a>) -> Option<&'a RuntimeStatus> {
    let status = view.setup.runtime.as_ref()?;
    let is_refused = matches!(status.answer, Answer::Refused(_));
    let is_known = status.has_answered || (status.endpoint.is_stated && !is_refused);
    let started_meanwhile = view
        .start_after(status.seen.first)
        .is_some_and(|start| start.time.last < status.seen.last);
    (is_known && !started_meanwhile).then_some(status)
}

/// The rest of a sentence that starts with the runtime.
fn why_down(view: &View<'_>, status: &RuntimeStatus) -> Option<String> {
    let socket = status.endpoint.socket.display();
    Some(match &status.answer {
        Answer::Ready | Answer::NetworkNotReady(_) => return None,
        Answer::Silent if is_busy_with_status(view) => return None,
        Answer::Silent => format!("does not answer on {socket}"),
        Answer::NotReady(reason) => format!("says that it is not ready: {reason}"),
        Answer::Unreachable(why) => format!("cannot be reached: {socket} {why}"),
        Answer::Refused(reason) => format!("answers on {socket} with an error: {reason}"),
    })
}

/// A runtime may call the plugin's STATUS before it answers us. If that call blocks, the call is
/// the better explanation.
fn is_busy_with_status(view: &View<'_>) -> bool {
    let mut running = view.setup.calls.iter();
    view.blocked.iter().any(|it| it.verb == Verb::Status)
        || running.any(|(_, call)| call.request.verb == Verb::Status && call.wait.is_some())
}
