//! Files that hold several recordings, as `cat` makes them.

use std::collections::BTreeSet;
use std::io::Read;

use anyhow::{Result, anyhow, ensure};
use flate2::bufread::GzDecoder;

use super::lines::{HEADER_START, Lines};
use super::replay::replay_part;
use super::{GZIP, Gap, RecordedChecks, Replay};
use crate::contract::reading::merge_histories::merge;

/// One part for each node of a cluster four times as large as Kubernetes supports.
const MAX_PARTS: usize = 20_000;
/// Enough of gzip's data to unpack the first word.
const PEEK_BYTES: usize = 4096;

/// Replays each recording, and each part of a long one, by itself.
pub fn replay_each(bytes: &[u8], checks: &RecordedChecks) -> Vec<Result<Replay>> {
    // A recording that was cut short has no end, so the next is found by how it begins.
    let places = (1..bytes.len()).filter(|&at| bytes[at..].starts_with(&GZIP));
    let starts = places.filter(|&at| begins_a_recording(&bytes[at..]));
    let (mut found, mut start) = (Vec::new(), 0);
    for end in starts.chain([bytes.len()]) {
        let mut lines = Lines::new(&bytes[std::mem::replace(&mut start, end)..end]);
        loop {
            if found.len() == MAX_PARTS {
                found.push(Err(anyhow!("it joins more than {MAX_PARTS} recordings")));
                return found;
            }
            found.push(replay_part(&mut lines, checks));
            if !lines.is_at_header {
                break;
            }
        }
    }
    found
}

fn begins_a_recording(bytes: &[u8]) -> bool {
    let mut first = [0; HEADER_START.len()];
    let mut gzip = GzDecoder::new(&bytes[..bytes.len().min(PEEK_BYTES)]);
    gzip.read_exact(&mut first).is_ok() && first == HEADER_START
}

/// Joins what one node recorded: the report at the latest end, and the findings of every part.
pub fn join(parts: Vec<Result<Replay>>) -> Result<Replay> {
    let (mut played, mut errors) = (Vec::new(), Vec::new());
    for part in parts {
        match part {
            Ok(part) => played.push(part),
            Err(error) => errors.push(error),
        }
    }
    let nodes = BTreeSet::from_iter(played.iter().map(|it| &it.header.node)).len();
    ensure!(
        nodes <= 1,
        "it joins the recordings of {nodes} nodes; `netvitals fleet --from` and `fleet history --from` read those"
    );
    played.sort_by_key(|it| it.report.time);
    let at_hand = BTreeSet::from_iter(played.iter().map(|it| it.header.part_id()));
    let gaps = played.iter_mut().flat_map(|it| it.gaps.drain(..));
    let mut gaps = Vec::from_iter(gaps.filter(|it| !it.is_filled_by(&at_hand)));
    let timelines = played.iter_mut();
    let timelines = timelines.map(|it| (it.report.time, std::mem::take(&mut it.timeline)));
    let timeline = merge(timelines.collect());
    let first_verdict = played.first().map(|it| it.first_verdict);
    let Some((latest, first_verdict)) = played.pop().zip(first_verdict) else {
        return Err(errors.swap_remove(0));
    };
    let unread = |error| Gap::Unread(format!("has a part that is left out: {error:#}"));
    gaps.extend(errors.into_iter().map(unread));
    Ok(Replay {
        timeline,
        first_verdict,
        gaps,
        ..latest
    })
}
