//! Follows the published list: reads it whole once, and then takes only its changes.

use std::sync::mpsc::{SendError, SyncSender};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::sleep;

use super::{config_maps, in_words};
use crate::base::clock::Moment;
use crate::roster::publishing::documents::{Meaning, Position, Whole};
use crate::roster::{Freshness, News, Place};
use crate::sys::kubernetes::api::{Api, Backoff};
use crate::sys::kubernetes::watch::{Event, TIME_TO_CATCH_UP, Watch};

/// Ends when nobody listens any more.
pub async fn follow(
    api: &Api,
    place: &Place,
    is_urgent: bool,
    listener: &SyncSender<News>,
) -> Result<(), SendError<News>> {
    let mut notices = Watch::new(api, config_maps::notices(place));
    let (mut position, mut freshness) = (None::<Position>, None);
    // For the whole list. `None` unless the last read of it was in vain.
    let mut backoff = None::<Backoff>;
    let mut watched_since = Moment::now();
    loop {
        let (notice, is_live) = match notices.next().await {
            Ok(Event::Listed(mut found)) => (found.pop().and_then(|it| it.1), false),
            Ok(Event::Changed(_, notice)) => (
                notice,
                Moment::now().since(watched_since) > TIME_TO_CATCH_UP,
            ),
            Ok(Event::Deleted(_)) => (None, true),
            Ok(Event::Watching) => {
                watched_since = Moment::now();
                freshness.map_or(Ok(()), |it| listener.send(News::Heard(it)))?;
                continue;
            }
            Ok(Event::Interrupted) => continue,
            Err(error) => {
                let error = error.context(format!("cannot follow {place}"));
                listener.send(News::Failed(in_words(&error)))?;
                continue;
            }
        };
        let Some(notice) = notice else {
            freshness = None;
            listener.send(News::Failed(unpublished(place)))?;
            continue;
        };
        if !is_urgent {
            notices.spread = notice.pace.spread();
        }
        match (position.as_mut()).map_or(Meaning::Gap, |it| it.advance(notice.version, notice.step))
        {
            Meaning::Unchanged | Meaning::Outdated => {}
            Meaning::Changed(changes) => listener.send(News::Changed(changes, api.time()))?,
            Meaning::Gap => {
                // The notices that come meanwhile will be older than the list.
                notices.start_over();
                let turn = notices.spread.mul_f64(fastrand::f64());
                sleep(
                    backoff
                        .as_mut()
                        .map_or(turn, |it| it.after(None, notices.spread)),
                )
                .await;
                let backoff = backoff.get_or_insert_default();
                match read_whole(api, place).await {
                    Ok(whole) => {
                        position = Some(Position::of(&whole));
                        listener.send(News::Whole(whole.nodes, api.time()))?;
                    }
                    Err(error) => {
                        listener.send(News::Failed(in_words(&error)))?;
                        sleep(backoff.after(Some(&error), notices.spread)).await;
                    }
                }
                continue;
            }
        }
        // A notice that was listed or missed may be from a watcher that died long ago. One that comes
        // live is new, also if the clocks of two API servers differ.
        let age = Duration::try_from(api.time().duration_since(notice.written));
        let age = age.ok().filter(|_| !is_live).unwrap_or_default();
        let heard = Freshness {
            written: Moment::now() - age,
            is_complete: notice.is_complete,
            pace: Some(notice.pace),
        };
        (freshness, backoff) = (Some(heard), None);
        listener.send(News::Heard(heard))?;
    }
}

pub async fn read_whole(api: &Api, place: &Place) -> Result<Whole> {
    let read = async {
        let contents = config_maps::read(api, place, &place.name)
            .await?
            .contents()?;
        contents.as_deref().map(Whole::decode).transpose()
    };
    let whole = read.await.with_context(|| format!("cannot read {place}"))?;
    whole.with_context(|| unpublished(place))
}

fn unpublished(place: &Place) -> String {
    format!("no watcher has published {place} yet")
}
