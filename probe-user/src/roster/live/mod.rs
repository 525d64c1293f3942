//! All of the roster's requests to the API server.

mod config_maps;
mod direct;
mod node_object;
mod pod_object;
mod subscriber;
mod watcher;

use std::convert::Infallible;
use std::path::Path;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

use anyhow::{Context, Result};
use tokio::runtime::{Builder, Runtime};

use self::node_object::NODES_UNREAD;
use super::{News, Node, Place};
use crate::base::text::printable;
use crate::sys::kubernetes::api::Api;
use crate::sys::kubernetes::client::connect;
use crate::sys::kubernetes::watch::Collection;

/// With this much news unread, no more is taken from the API server.
const MAX_UNREAD: usize = 256;

/// Follows the list that is published at `place`, or else the Nodes themselves, on a thread of its
/// own. It fails only for bad credentials: the API server may be down. With `is_urgent`, it reads
/// the list at once, where daemons take turns.
pub fn follow(
    kubeconfig: Option<&Path>,
    place: Option<&Place>,
    is_urgent: bool,
) -> Result<Receiver<News>> {
    let (runtime, api) = apart(|| open(kubeconfig))?;
    let ((sender, receiver), place) = (sync_channel(MAX_UNREAD), place.cloned());
    let follow = move || match place {
        Some(place) => runtime.block_on(subscriber::follow(&api, &place, is_urgent, &sender)),
        None => runtime.block_on(direct::follow(&api, &sender)),
    };
    thread::Builder::new().name("roster".into()).spawn(follow)?;
    Ok(receiver)
}

/// Reads one Node, from the same source as [`follow`].
pub fn look_up(
    kubeconfig: Option<&Path>,
    place: Option<&Place>,
    name: &str,
) -> Result<Option<Node>> {
    apart(|| {
        let (runtime, api) = open(kubeconfig)?;
        let Some(place) = place else {
            let only = Collection {
                name: Some(name.into()),
                ..node_object::collection()
            };
            let (mut nodes, _) = runtime.block_on(only.list(&api)).context(NODES_UNREAD)?;
            return Ok(nodes.pop().map(|(_, node)| node));
        };
        let whole = runtime.block_on(subscriber::read_whole(&api, place))?;
        Ok(whole.nodes.into_iter().find(|it| it.name == name))
    })
}

/// Runs the watcher. `witnesses` selects the witness pods, in the namespace of `place`.
pub async fn publish(
    kubeconfig: Option<&Path>,
    place: &Place,
    witnesses: &str,
) -> Result<Infallible> {
    let api = Api::new(connect("the watcher", kubeconfig).await?);
    Ok(watcher::run(&api, place, witnesses).await)
}

fn in_words(error: &anyhow::Error) -> String {
    printable(format!("{error:#}"), 500)
}

fn open(kubeconfig: Option<&Path>) -> Result<(Runtime, Api)> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let ways = runtime.block_on(connect("--roster", kubeconfig))?;
    Ok((runtime, Api::new(ways)))
}

/// Runs `task` on another thread, since the caller may be inside a runtime.
fn apart<T: Send>(task: impl FnOnce() -> T + Send) -> T {
    let outcome = thread::scope(|scope| scope.spawn(task).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
