//! Passes the news of the cluster's Nodes on as inputs, and says when the list is stale.

use std::sync::mpsc::Receiver;

use anyhow::Result;
use jiff::Timestamp;
use tracing::{info, warn};

use crate::base::clock::Moment;
use crate::checks::routing::model::Routing;
use crate::checks::routing::state::Input;
use crate::checks::routing::topology::roster::RosterChange;
use crate::engine::settings::Purpose;
use crate::engine::watch::Context;
use crate::engine::watch::feed::Feed;
use crate::roster::{Changes, Freshness, News, live};
use crate::sys::memory;

/// `None` without `--roster`.
pub struct RosterReader(Option<Reading>);

struct Reading {
    /// This node's name, until it has been passed to the roster.
    own_name: Option<String>,
    news: Receiver<News>,
    /// Whether no news counts as no change. A command cannot wait for the watcher's next heartbeat,
    /// and a watch of the Nodes themselves has none.
    trusts_silence: bool,
    /// `None` until the source has answered or failed.
    source: Option<Result<Freshness, String>>,
}

impl RosterReader {
    pub fn start(context: &Context) -> Result<Self> {
        let settings = &context.settings;
        if !settings.roster {
            return Ok(Self(None));
        }
        let (place, is_command) = (
            settings.roster_from.as_ref(),
            settings.purpose != Purpose::Serve,
        );
        Ok(Self(Some(Reading {
            own_name: Some(settings.node_name.clone()),
            news: live::follow(settings.kubeconfig.as_deref(), place, is_command)?,
            trusts_silence: is_command || place.is_none(),
            source: None,
        })))
    }

    pub fn follow(&mut self, routing: &mut Feed<Routing>, now: Moment) {
        let Some(reading) = &mut self.0 else {
            return;
        };
        if let Some(name) = reading.own_name.take() {
            routing.apply(now, Input::Roster(RosterChange::OwnName(name)));
        }
        while let Ok(news) = reading.news.try_recv() {
            reading.take(news, routing, now);
        }
        reading.report_freshness(routing, now);
    }
}

impl Reading {
    fn take(&mut self, news: News, routing: &mut Feed<Routing>, now: Moment) {
        match news {
            News::Whole(nodes, time) => {
                let names = routing
                    .observations
                    .roster
                    .members()
                    .iter()
                    .map(|it| it.name());
                let is_gone =
                    |name: &&str| nodes.binary_search_by_key(name, |it| &it.name).is_err();
                let removed = names.filter(is_gone).map(String::from).collect();
                let changes = Changes {
                    nodes,
                    removed,
                    ..Changes::default()
                };
                apply(changes, time, routing, now);
                memory::release_freed();
                memory::release_code();
            }
            News::Changed(changes, time) => apply(changes, time, routing, now),
            News::Heard(freshness) => self.source = Some(Ok(freshness)),
            News::Failed(why) => self.source = Some(Err(why)),
        }
    }

    fn report_freshness(&self, routing: &mut Feed<Routing>, now: Moment) {
        let (until, why) = match &self.source {
            None => return,
            Some(Err(why)) => (None, Some(why.as_str())),
            Some(Ok(it)) if it.is_overdue(now) => (
                it.complete_until(),
                Some("its watcher has stopped publishing"),
            ),
            Some(Ok(it)) if self.trusts_silence => (it.presumed_complete_until(now), None),
            Some(Ok(it)) => (it.complete_until(), None),
        };
        let roster = &routing.observations.roster;
        let until = until.filter(|&it| Some(it) > roster.complete_until);
        if why != roster.stale.as_ref().map(|(why, _)| why.as_str()) {
            match why {
                Some(why) => warn!("the roster is stale: {why}"),
                None => info!("the roster is current again"),
            }
            routing.apply(now, Input::Roster(RosterChange::Stale(why.map(Into::into))));
        }
        if let Some(until) = until {
            routing.apply(now, Input::Roster(RosterChange::CompleteUntil(until)));
        }
    }
}

fn apply(changes: Changes, time: Timestamp, routing: &mut Feed<Routing>, now: Moment) {
    let removed = changes.removed.into_iter().map(RosterChange::Removed);
    let nodes = (changes.nodes.into_iter()).map(|it| RosterChange::Node(Box::new(it), time));
    let witnesses =
        (changes.witnesses.into_iter()).map(|(name, it)| RosterChange::Witness(name, it));
    for change in removed.chain(nodes).chain(witnesses) {
        routing.apply(now, Input::Roster(change));
    }
}
