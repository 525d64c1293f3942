//! The one process that follows Nodes and witness pods, and publishes them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tracing::{info, warn};

use super::pod_object::WitnessPod;
use super::{config_maps, in_words, node_object, pod_object};
use crate::base::clock::Moment;
use crate::roster::publishing::documents::Whole;
use crate::roster::publishing::{Nodes, Publisher};
use crate::roster::{Node, Place};
use crate::sys::kubernetes::api::{Api, Backoff};
use crate::sys::kubernetes::watch::{Collection, Event, TIME_TO_CATCH_UP, Watch};

const TICK: Duration = Duration::from_millis(500);

/// A copy of one collection.
struct Mirror<T> {
    /// By name. `None` before the first list.
    objects: Option<BTreeMap<String, T>>,
    /// `None` while changes are not coming in.
    watched_since: Option<Moment>,
}

impl<T> Mirror<T> {
    fn new() -> RefCell<Self> {
        RefCell::new(Self {
            objects: None,
            watched_since: None,
        })
    }

    fn apply(&mut self, event: Event<T>) {
        match event {
            Event::Listed(objects) => {
                (self.objects, self.watched_since) = (Some(objects.into_iter().collect()), None);
            }
            Event::Changed(name, it) => _ = self.objects.get_or_insert_default().insert(name, it),
            Event::Deleted(name) => _ = self.objects.get_or_insert_default().remove(&name),
            Event::Watching => _ = self.watched_since.get_or_insert_with(Moment::now),
            Event::Interrupted => self.watched_since = None,
        }
    }

    fn current(&self, now: Moment) -> Option<&BTreeMap<String, T>> {
        let has_caught_up = now.since(self.watched_since?) >= TIME_TO_CATCH_UP;
        self.objects.as_ref().filter(|_| has_caught_up)
    }
}

struct Mirrors {
    nodes: RefCell<Mirror<Node>>,
    pods: RefCell<Mirror<Option<WitnessPod>>>,
}

impl Mirrors {
    /// `None` while the Nodes are not followed: the daemons must then see that the list is stale.
    /// While only the pods are not, the witnesses stay as they were published.
    fn wanted(&self, published: &Nodes, now: Moment) -> Option<Nodes> {
        let (mut nodes, pods) = (
            self.nodes.borrow().current(now)?.clone(),
            self.pods.borrow(),
        );
        let Some(pods) = &pods.objects else {
            for (name, node) in &mut nodes {
                node.witness = published
                    .get(name)
                    .map_or(Vec::new(), |it| it.witness.clone());
            }
            return Some(nodes);
        };
        let mut pods = Vec::from_iter(pods.values().flatten());
        pods.sort_unstable();
        for pod in pods {
            if let Some(node) = nodes.get_mut(&pod.node) {
                node.witness.clone_from(&pod.addresses);
            }
        }
        Some(nodes)
    }
}

pub async fn run(api: &Api, place: &Place, witnesses: &str) -> Infallible {
    let mirrors = Mirrors {
        nodes: Mirror::new(),
        pods: Mirror::new(),
    };
    let pods = pod_object::collection(&place.namespace, witnesses);
    tokio::select! {
        never = mirror(api, "Nodes", node_object::collection(), &mirrors.nodes) => never,
        never = mirror(api, "witness pods", pods, &mirrors.pods) => never,
        never = keep_publishing(api, place, &mirrors) => never,
    }
}

async fn mirror<T>(
    api: &Api,
    what: &str,
    collection: Collection<T>,
    mirror: &RefCell<Mirror<T>>,
) -> Infallible {
    let mut watch = Watch::new(api, collection);
    loop {
        let event = watch.next().await.unwrap_or_else(|error| {
            warn!("cannot follow the {what}: {}", in_words(&error));
            Event::Interrupted
        });
        if let Event::Listed(objects) = &event {
            info!("listed the {what}: {}", objects.len());
        }
        mirror.borrow_mut().apply(event);
    }
}

async fn keep_publishing(api: &Api, place: &Place, mirrors: &Mirrors) -> Infallible {
    let mut backoff = Backoff::default();
    loop {
        let Err(error) = publish(api, place, mirrors, &mut backoff).await;
        warn!("cannot publish {place}: {}", in_words(&error));
        sleep(backoff.after(Some(&error), Duration::ZERO)).await;
    }
}

/// Goes on from what is stored, until a request fails.
async fn publish(
    api: &Api,
    place: &Place,
    mirrors: &Mirrors,
    backoff: &mut Backoff,
) -> Result<Infallible> {
    let notices = config_maps::name_of_notices(place);
    let mut notice_version = config_maps::read(api, place, &notices)
        .await?
        .resource_version();
    let stored = config_maps::read(api, place, &place.name).await?;
    // A damaged list is replaced.
    let mut publisher = Publisher::after(stored.contents()?.and_then(|it| Whole::decode(&it).ok()));
    let mut whole_version = stored.resource_version();
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let now = Moment::now();
        let wanted = (publisher.may_write(now)).then(|| mirrors.wanted(publisher.published(), now));
        let Some(wanted) = wanted.flatten() else {
            continue;
        };
        let Some(publication) = publisher.next(&wanted, now, api.time())? else {
            continue;
        };
        if let Some(whole) = &publication.whole {
            config_maps::write(api, place, &place.name, &mut whole_version, whole).await?;
        }
        config_maps::write(
            api,
            place,
            &notices,
            &mut notice_version,
            &publication.notice,
        )
        .await?;
        *backoff = Backoff::default();
    }
}
