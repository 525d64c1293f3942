//! Keeps the history in a folder, so that it outlasts the daemon.
//!
//! The file is only ever replaced whole, by renaming, so neither a kill nor a full disk can leave
//! half of one. All of this runs on a thread of its own: a disk that hangs delays no verdict.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tracing::{info, warn};

use crate::board::Board;
use crate::history::Episode;
use crate::report::lenient;
use crate::text::printable;

/// Raised whenever a release writes something that an earlier one cannot read.
const FORMAT: u32 = 1;
const NAME: &str = "history.json";
const MAX_BYTES: usize = 1 << 20;
const PACE: Duration = Duration::from_secs(2);
/// While a finding is open the file is written this often, to record that it still was.
const REFRESH: Duration = Duration::from_secs(60);
const INTERRUPTED: &str = "the daemon stopped while this was open, so it may have lasted longer";

#[derive(Serialize, Deserialize)]
struct Contents {
    /// The format's version, under a name that tells what the file is.
    netvitals_history: u32,
    node: String,
    saved: Timestamp,
    episodes: Vec<Box<RawValue>>,
}

pub struct HistoryFile {
    stop: mpsc::Sender<()>,
    /// Disconnects when the thread ends.
    stopped: mpsc::Receiver<()>,
}

impl HistoryFile {
    pub fn start(folder: PathBuf, board: Arc<Board>) -> io::Result<Self> {
        let ((stop, stopping), (alive, stopped)) = (mpsc::channel(), mpsc::channel());
        std::thread::Builder::new()
            .name("history".into())
            .spawn(move || {
                keep(&folder, &board, &stopping);
                drop(alive);
            })?;
        Ok(Self { stop, stopped })
    }

    /// Waits a little for a last write.
    pub fn finish(self, patience: Duration) {
        drop(self.stop);
        let _ = self.stopped.recv_timeout(patience);
    }
}

fn keep(folder: &Path, board: &Board, stopping: &mpsc::Receiver<()>) {
    let path = folder.join(NAME);
    match load(&path, board.node()) {
        Ok(episodes) => board.restore_history(episodes),
        Err(error) => {
            let aside = path.with_added_extension("unread");
            let fate =
                fs::rename(&path, &aside).map(|()| format!("; it is kept as {}", aside.display()));
            let reason = printable(format!("{error:#}"), 300);
            warn!(
                "cannot use {}: {reason}{}",
                path.display(),
                fate.unwrap_or_default()
            );
        }
    }
    // The first write shows at once whether the folder is of any use.
    let (mut written, mut is_failing, mut is_last) = (None, false, false);
    loop {
        let (changes, has_open) = board.history_changes();
        let is_due = |(saved, at): (u64, Instant)| {
            saved != changes || (has_open && (is_last || at.elapsed() >= REFRESH))
        };
        if written.is_none_or(is_due) {
            let outcome = save(folder, board.node(), &board.history(), Timestamp::now());
            match (
                &outcome,
                std::mem::replace(&mut is_failing, outcome.is_err()),
            ) {
                (Err(error), false) => warn!(
                    "cannot write {}: {error:#}; new findings are kept only in memory until it works",
                    path.display()
                ),
                (Ok(()), true) => info!("{} is written again", path.display()),
                _ => {}
            }
            written = outcome.ok().map(|()| (changes, Instant::now()));
        }
        if is_last {
            return;
        }
        let pause = if is_failing { 5 * PACE } else { PACE };
        is_last = stopping.recv_timeout(pause) != Err(RecvTimeoutError::Timeout);
    }
}

fn load(path: &Path, node: &str) -> Result<Vec<Episode>> {
    #[derive(Deserialize)]
    struct Version {
        netvitals_history: u64,
    }
    let mut bytes = Vec::new();
    match File::open(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        file => file?.take(2 * MAX_BYTES as u64).read_to_end(&mut bytes)?,
    };
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let Version {
        netvitals_history: format,
    } = serde_json::from_str(&text).context("it is damaged")?;
    ensure!(
        format <= FORMAT.into(),
        "it has format {format}, and this netvitals reads up to {FORMAT}"
    );
    let contents: Contents = serde_json::from_str(&text).context("it is damaged")?;
    // The folder may have come with a machine image.
    ensure!(
        contents.node == node,
        "it is the history of {}",
        contents.node
    );

    let read = |json: &RawValue| {
        let mut episode: Episode =
            lenient::from_untrusted(serde_json::from_str(json.get()).ok()?).ok()?;
        if episode.closed.is_none() {
            episode.closed = Some(contents.saved.max(episode.finding.since));
            episode.finding.evidence.push(INTERRUPTED.into());
        }
        Some(episode)
    };
    let episodes = Vec::from_iter(contents.episodes.iter().filter_map(|it| read(it)));
    if episodes.len() < contents.episodes.len() {
        let count = contents.episodes.len() - episodes.len();
        warn!(
            "findings in {} that this release cannot read, and drops: {count}",
            path.display()
        );
    }
    Ok(episodes)
}

fn save(folder: &Path, node: &str, episodes: &[Episode], now: Timestamp) -> Result<()> {
    let (mut latest, mut room) = (Vec::new(), MAX_BYTES - 2048);
    for episode in episodes.iter().rev() {
        let json = serde_json::value::to_raw_value(episode)?;
        let Some(left) = room.checked_sub(json.get().len() + 1) else {
            break;
        };
        room = left;
        latest.push(json);
    }
    latest.reverse();
    let contents = Contents {
        netvitals_history: FORMAT,
        node: node.into(),
        saved: now,
        episodes: latest,
    };

    fs::create_dir_all(folder)?;
    let handle = File::open(folder)?;
    // During a rollout, two daemons may share the folder.
    handle.lock()?;
    let (path, draft) = (
        folder.join(NAME),
        folder.join(NAME).with_added_extension("new"),
    );
    let write = || {
        let _ = fs::remove_file(&draft);
        let mut file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&draft)?;
        file.write_all(&serde_json::to_vec(&contents)?)?;
        file.sync_all()?;
        fs::rename(&draft, &path)?;
        handle.sync_all()
    };
    Ok(write().inspect_err(|_| drop(fs::remove_file(&draft)))?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::samples;

    fn episode(closed: Option<Timestamp>) -> Episode {
        let finding = samples::degraded().findings.remove(0);
        Episode {
            finding,
            closed,
            events: Vec::new(),
        }
    }

    fn saved(episodes: &[Episode]) -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        save(folder.path(), "w1", episodes, samples::healthy().time).unwrap();
        let path = folder.path().join(NAME);
        (folder, path)
    }

    #[test]
    fn a_finding_that_was_open_ends_with_the_last_write_and_says_so() {
        let closed = episode(Some(samples::healthy().time));
        let (_folder, path) = saved(&[closed.clone(), episode(None)]);
        let loaded = load(&path, "w1").unwrap();
        assert_eq!((&loaded[0], loaded[1].closed), (&closed, closed.closed));
        assert_eq!(loaded[1].finding.evidence.last().unwrap(), INTERRUPTED);
    }

    #[test]
    fn the_file_is_bounded_and_keeps_the_latest() {
        let mut episodes = vec![episode(None); 10_000];
        episodes[9_999].finding.subject = "latest".into();
        let (_folder, path) = saved(&episodes);
        assert!(path.metadata().unwrap().len() <= MAX_BYTES as u64);
        assert_eq!(
            load(&path, "w1").unwrap().last().unwrap().finding.subject,
            "latest"
        );
    }

    #[test]
    fn what_cannot_be_used_is_refused_with_its_reason() {
        let (_folder, path) = saved(&[episode(None)]);
        let text = fs::read_to_string(&path).unwrap();
        for (contents, reason) in [
            (text.replace("history\":1", "history\":2"), "format 2"),
            (text.replace("w1", "w2"), "history of w2"),
            (text[..text.len() / 2].into(), "damaged"),
        ] {
            fs::write(&path, contents).unwrap();
            let error = load(&path, "w1").unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }

    #[test]
    fn a_newer_releases_cause_costs_only_its_own_finding() {
        let (_folder, path) = saved(&[episode(None), episode(None)]);
        let text = fs::read_to_string(&path).unwrap();
        fs::write(&path, text.replacen("tunnel_blocked", "cosmic_rays", 1)).unwrap();
        assert_eq!(load(&path, "w1").unwrap().len(), 1);
    }
}
