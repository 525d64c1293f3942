//! Follows the Nodes themselves, where no watcher publishes them.

use std::collections::BTreeMap;
use std::sync::mpsc::{SendError, SyncSender};

use anyhow::Context;

use super::in_words;
use super::node_object::{self, NODES_UNREAD};
use crate::base::clock::Moment;
use crate::roster::{Changes, Freshness, News};
use crate::sys::kubernetes::api::Api;
use crate::sys::kubernetes::watch::{Event, Watch};

/// Ends when nobody listens any more.
pub async fn follow(api: &Api, listener: &SyncSender<News>) -> Result<(), SendError<News>> {
    let (mut watch, mut known) = (Watch::new(api, node_object::collection()), BTreeMap::new());
    loop {
        let mut changes = Changes::default();
        let news = match watch.next().await.context(NODES_UNREAD) {
            Ok(Event::Listed(nodes)) => {
                known = BTreeMap::from_iter(nodes);
                listener.send(News::Whole(known.values().cloned().collect(), api.time()))?;
                heard()
            }
            // Most changes are a kubelet's reports, which alter nothing that is kept.
            Ok(Event::Changed(name, node)) if known.get(&name) == Some(&node) => continue,
            Ok(Event::Changed(name, node)) => {
                changes.nodes.push(node.clone());
                known.insert(name, node);
                News::Changed(changes, api.time())
            }
            Ok(Event::Deleted(name)) => {
                changes
                    .removed
                    .extend(known.remove(&name).map(|it| it.name));
                News::Changed(changes, api.time())
            }
            Ok(Event::Watching) => heard(),
            Ok(Event::Interrupted) => continue,
            Err(error) => News::Failed(in_words(&error)),
        };
        listener.send(news)?;
    }
}

fn heard() -> News {
    News::Heard(Freshness {
        written: Moment::now(),
        is_complete: true,
        pace: None,
    })
}
