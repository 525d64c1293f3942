//! The files of `--state-dir`. A write keeps all earlier episodes that fit within the size limit.
//!
//! A history that this daemon cannot use, as after a rename or a rollback, is set aside, and is
//! taken back by a daemon that can.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use tracing::warn;

use crate::base::text::printable;
use crate::contract::history::Episode;
use crate::contract::history::backdrop::Backdrop;
use crate::contract::history::stored::{FILE_NAME, FILES_SET_ASIDE, Stored, places_aside};
use crate::contract::reading::lenient;

const MAX_BYTES: usize = 1 << 20;
const INTERRUPTED: &str = "the daemon stopped while this was open, so it may have lasted longer";

pub struct Folder {
    path: PathBuf,
    node: String,
    /// What other runs wrote. It is written again, whether or not the board has room for it or this
    /// release knows its cause.
    earlier: Vec<Entry>,
    /// That of other runs, unless the board has taken it.
    pub backdrop: Backdrop,
    last_saved: Option<Timestamp>,
}

/// One episode.
#[derive(Clone)]
struct Entry {
    /// The finding's cause, subject and start.
    key: [String; 3],
    json: Box<RawValue>,
}

impl Folder {
    pub fn new(path: PathBuf, node: &str) -> Self {
        Self {
            path,
            node: node.into(),
            earlier: Vec::new(),
            backdrop: Backdrop::default(),
            last_saved: None,
        }
    }

    pub fn file(&self) -> PathBuf {
        self.path.join(FILE_NAME)
    }

    /// The episodes of earlier runs, all closed.
    pub fn load(&mut self) -> Vec<Episode> {
        self.take_in(self.read(&self.file()).ok().flatten());
        let read = |it: &Entry| serde_json::from_str(it.json.get());
        let episodes = Vec::from_iter(self.earlier.iter().flat_map(read));
        if episodes.len() < self.earlier.len() {
            warn!(
                "findings that this release cannot read, and that stay only in {}: {}",
                self.file().display(),
                self.earlier.len() - episodes.len()
            );
        }
        episodes
    }

    pub fn save(
        &mut self,
        episodes: &[Episode],
        mut backdrop: Backdrop,
        now: Timestamp,
    ) -> Result<()> {
        fs::create_dir_all(&self.path)?;
        let handle = File::open(&self.path)?;
        // During a rollout, two daemons may share the folder.
        handle.lock()?;
        let (path, draft) = (self.file(), self.file().with_added_extension("new"));
        let taken_back = match self.read(&path) {
            Ok(Some(stored)) if Some(stored.saved) == self.last_saved => Vec::new(),
            Ok(stored) => self.take_in(stored),
            Err(reason) => {
                self.set_aside(&reason)?;
                self.take_in(None)
            }
        };
        let own = episodes
            .iter()
            .map(|it| Entry::of(&serde_json::to_value(it)?));
        backdrop.join(self.backdrop.clone());
        let mut stored = Stored::new(&self.node, now, Vec::new(), backdrop);
        let room = MAX_BYTES.saturating_sub(serde_json::to_vec(&stored)?.len());
        let all = latest_of(self.earlier.clone(), own.collect::<Result<_>>()?, room);
        stored.episodes = all.into_iter().map(|it| it.json).collect();
        let write = || {
            let _ = fs::remove_file(&draft);
            let mut file = OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&draft)?;
            file.write_all(&serde_json::to_vec(&stored)?)?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            handle.sync_all()
        };
        write().inspect_err(|_| drop(fs::remove_file(&draft)))?;
        self.last_saved = Some(now);
        Ok(taken_back.iter().try_for_each(fs::remove_file)?)
    }

    /// `None` if the file is absent, or is another node's and holds no episode.
    fn read(&self, path: &Path) -> Result<Option<Stored>> {
        let mut bytes = Vec::new();
        match File::open(path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            file => file?.take(2 * MAX_BYTES as u64).read_to_end(&mut bytes)?,
        };
        let stored = Stored::parse(&encoding_rs::UTF_8.decode(&bytes).0)?;
        // The folder may have come with a machine image.
        let is_own = stored.node == self.node;
        ensure!(
            is_own || stored.episodes.is_empty(),
            "it is the history of {}",
            stored.node
        );
        Ok(is_own.then_some(stored))
    }

    /// Adds `current`, and the files set aside that are this node's. Returns the paths of those.
    fn take_in(&mut self, current: Option<Stored>) -> Vec<PathBuf> {
        let own = |path: PathBuf| Some((self.read(&path).ok()??, path));
        let (mut histories, paths): (Vec<_>, _) = places_aside(&self.path).filter_map(own).unzip();
        histories.extend(current);
        histories.sort_by_key(|it| it.saved);
        for stored in histories {
            let entries = stored.episodes.iter();
            let entries = entries.flat_map(|it| Entry::closed_by(it, stored.saved));
            self.earlier = latest_of(
                std::mem::take(&mut self.earlier),
                entries.collect(),
                MAX_BYTES,
            );
            self.backdrop.join(stored.backdrop());
        }
        paths
    }

    /// Renames the current file. If every spare name is taken, the smallest file is lost, which may
    /// be this one.
    fn set_aside(&self, reason: &anyhow::Error) -> Result<()> {
        let size = |path: &PathBuf| path.metadata().ok().map(|it| it.len());
        let (path, reason) = (self.file(), printable(format!("{reason:#}"), 300));
        let place = places_aside(&self.path).min_by_key(size);
        let fate = match place.filter(|it| size(it) <= size(&path)) {
            Some(place) => {
                fs::rename(&path, &place)?;
                format!("it is kept as {}", place.display())
            }
            None => format!("it is replaced, since {FILES_SET_ASIDE} larger ones are kept"),
        };
        warn!("cannot use {}: {reason}; {fate}", path.display());
        Ok(())
    }
}

impl Entry {
    fn of(episode: &Value) -> Result<Self> {
        Ok(Self {
            key: ["cause", "subject", "since"].map(|field| episode["finding"][field].to_string()),
            json: to_raw_value(episode)?,
        })
    }

    /// An episode that is open ends when its file was `saved`, and says so.
    fn closed_by(json: &RawValue, saved: Timestamp) -> Result<Self> {
        let mut episode: Value = lenient::from_untrusted(serde_json::from_str(json.get())?)?;
        let since = episode["finding"]["since"].as_str();
        if let Some(since) = since.and_then(|it| it.parse::<Timestamp>().ok())
            && episode["closed"].is_null()
        {
            episode["closed"] = saved.max(since).to_string().into();
            episode["is_interrupted"] = true.into();
            if let Some(evidence) = episode["finding"]["evidence"].as_array_mut() {
                evidence.push(INTERRUPTED.into());
            }
        }
        Self::of(&episode)
    }
}

/// The latest episodes that fit into `room` bytes. An episode that both hold is taken from `newer`.
fn latest_of(mut older: Vec<Entry>, newer: Vec<Entry>, room: usize) -> Vec<Entry> {
    let keys = HashSet::<_>::from_iter(newer.iter().map(|it| &it.key));
    older.retain(|it| !keys.contains(&it.key));
    let mut all = older;
    all.extend(newer);
    let mut bytes = 0;
    let too_old = all.iter().rposition(|it| {
        bytes += it.json.get().len() + 1;
        bytes > room
    });
    all.split_off(too_old.map_or(0, |at| at + 1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::report::samples;

    fn episode(subject: &str, closed: Option<Timestamp>) -> Episode {
        let mut finding = samples::degraded().findings.remove(0);
        finding.subject = subject.into();
        Episode {
            finding,
            closed,
            key: None,
            is_interrupted: false,
            before_restart: None,
            events: Vec::new(),
        }
    }

    /// A daemon starts, has these findings open, and stops. Returns the subjects that it restored.
    fn run(place: &Path, node: &str, subjects: &[&str]) -> Vec<String> {
        let mut folder = Folder::new(place.into(), node);
        let restored = folder.load();
        let found = subjects.iter().map(|it| episode(it, None));
        let all = Vec::from_iter(restored.iter().cloned().chain(found));
        folder
            .save(&all, Backdrop::default(), Timestamp::now())
            .unwrap();
        restored.into_iter().map(|it| it.finding.subject).collect()
    }

    fn contents(place: &Path) -> Vec<String> {
        let files = fs::read_dir(place).unwrap();
        Vec::from_iter(files.map(|it| fs::read_to_string(it.unwrap().path()).unwrap()))
    }

    #[test]
    fn a_finding_that_was_open_ends_with_the_last_write_and_says_so() {
        let (place, time) = (tempfile::tempdir().unwrap(), samples::healthy().time);
        let folder = || Folder::new(place.path().into(), "w1");
        let closed = episode("a", Some(time));
        folder()
            .save(
                &[closed.clone(), episode("b", None)],
                Backdrop::default(),
                time,
            )
            .unwrap();
        let loaded = folder().load();
        assert_eq!((&loaded[0], loaded[1].closed), (&closed, closed.closed));
        assert_eq!(loaded[1].finding.evidence.last().unwrap(), INTERRUPTED);
    }

    #[test]
    fn the_file_is_bounded_and_keeps_the_latest() {
        let place = tempfile::tempdir().unwrap();
        run(
            place.path(),
            "w1",
            &[&["early"; 10_000][..], &["latest"]].concat(),
        );
        assert!(contents(place.path())[0].len() <= MAX_BYTES);
        assert_eq!(run(place.path(), "w1", &[]).last().unwrap(), "latest");
    }

    #[test]
    fn each_name_of_a_renamed_node_gets_its_history_back() {
        let place = tempfile::tempdir().unwrap();
        run(place.path(), "w1", &["a"]);
        assert!(run(place.path(), "w1.example.com", &["b"]).is_empty());
        for number in 0..20 {
            run(place.path(), &format!("ip-{number}"), &[]);
        }
        assert_eq!(run(place.path(), "w1", &["c"]), ["a"]);
        assert_eq!(run(place.path(), "w1.example.com", &[]), ["b"]);
        assert_eq!(run(place.path(), "w1", &[]), ["a", "c"]);
        assert_eq!(contents(place.path()).len(), 2);
    }

    #[test]
    fn what_cannot_be_used_is_refused_with_its_reason_and_outlasts_lesser_files() {
        let place = tempfile::tempdir().unwrap();
        let folder = Folder::new(place.path().into(), "w1");
        run(place.path(), "w1", &["a"]);
        let text = contents(place.path()).remove(0);
        let unusable = [
            (text.replace("history\":1", "history\":2"), "format 2"),
            (text.replace("w1", "w2"), "history of w2"),
            (text[..text.len() / 2].into(), "damaged"),
        ];
        let scraps = vec![("{".to_owned(), "damaged"); 20];
        for (contents, reason) in unusable.iter().chain(&scraps) {
            fs::write(folder.file(), contents).unwrap();
            let error = folder.read(&folder.file()).unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
            assert!(run(place.path(), "w1", &[]).is_empty());
        }
        let kept = contents(place.path());
        assert_eq!(kept.len(), 1 + FILES_SET_ASIDE);
        assert!(unusable.iter().all(|(text, _)| kept.contains(text)));
    }

    #[test]
    fn a_newer_releases_cause_is_not_shown_and_stays_in_the_file() {
        let place = tempfile::tempdir().unwrap();
        run(place.path(), "w1", &["a", "b"]);
        let text = contents(place.path())[0].replacen("tunnel_blocked", "cosmic_rays", 1);
        fs::write(place.path().join(FILE_NAME), text).unwrap();
        assert_eq!(run(place.path(), "w1", &[]), ["b"]);
        assert!(contents(place.path())[0].contains("cosmic_rays"));
    }

    #[test]
    fn two_daemons_in_one_folder_keep_each_others_findings() {
        let place = tempfile::tempdir().unwrap();
        let mut old = Folder::new(place.path().into(), "w1");
        old.save(&[], Backdrop::default(), Timestamp::now())
            .unwrap();
        run(place.path(), "w1", &["new"]);
        old.save(
            &[episode("old", None)],
            Backdrop::default(),
            Timestamp::now(),
        )
        .unwrap();
        assert_eq!(run(place.path(), "w1", &[]), ["new", "old"]);
    }
}
