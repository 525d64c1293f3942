//! Reads saved reports, histories, recordings and lists of Nodes.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::daemons::Question;
use crate::base::text::printable;
use crate::cli::saved::{self, Saved};
use crate::engine::recording::{self, Gap, PartId, Replay};
use crate::fleet::{self, Digest, Document, Gathered, MAX_NODES, Skipped};

const MAX_THREADS: usize = 4;
/// How deep folders may nest. This also ends a loop of symbolic links.
const MAX_DEPTH: usize = 8;

/// One document of a file.
struct Found {
    document: Document,
    /// Which part of which recording it is, if it is one.
    part: Option<PartId>,
    gaps: Vec<Gap>,
}

impl From<Document> for Found {
    fn from(document: Document) -> Self {
        Self {
            document,
            part: None,
            gaps: Vec::new(),
        }
    }
}

pub fn read(sources: &[&OsString], question: &Question) -> Gathered {
    let mut gathered = Gathered::default();
    let mut paths = Vec::new();
    for source in sources.iter().map(Path::new) {
        let before = (paths.len(), gathered.skipped.len());
        list(source, 0, &mut paths, &mut gathered.skipped);
        if before == (paths.len(), gathered.skipped.len()) {
            let error = anyhow!("it holds no file");
            gathered.skipped.push(skipped(source, &error));
        }
    }
    let threads = thread::available_parallelism().map_or(1, |it| it.get().min(MAX_THREADS));
    let read_all =
        |paths: &[PathBuf]| Vec::from_iter(paths.iter().map(|it| documents(it, question)));
    let found = thread::scope(|scope| {
        let shares = paths.chunks(paths.len().div_ceil(threads).max(1));
        let readers = Vec::from_iter(shares.map(|share| scope.spawn(move || read_all(share))));
        let results = readers
            .into_iter()
            .map(|it| it.join().expect("a reader returns its errors"));
        Vec::from_iter(results.flatten())
    });
    let parts = found.iter().flatten().flatten().flatten();
    let parts = BTreeSet::from_iter(parts.filter_map(|it| it.part.clone()));
    for (path, documents) in paths.iter().zip(found) {
        for found in documents.unwrap_or_else(|error| vec![Err(error)]) {
            let added = found.and_then(|found| {
                for gap in found.gaps.iter().filter(|it| !it.is_filled_by(&parts)) {
                    add_gap(gap, path, question, &mut gathered);
                }
                add(found.document, path, question, &mut gathered)
            });
            gathered
                .skipped
                .extend(added.err().map(|it| skipped(path, &it)));
        }
    }
    gathered
}

fn skipped(path: &Path, error: &anyhow::Error) -> Skipped {
    Skipped::new(&path.to_string_lossy(), error)
}

/// A folder stands for the files and folders in it.
fn list(source: &Path, depth: usize, files: &mut Vec<PathBuf>, left_out: &mut Vec<Skipped>) {
    if !source.is_dir() {
        return files.push(source.into());
    }
    let room = MAX_NODES.saturating_sub(files.len() + left_out.len());
    match entries(source, depth, room) {
        Ok(entries) => (entries.iter()).for_each(|it| list(it, depth + 1, files, left_out)),
        Err(error) => left_out.push(skipped(source, &error)),
    }
}

/// A folder's entries, without hidden files, sockets and pipes.
fn entries(folder: &Path, depth: usize, room: usize) -> Result<Vec<PathBuf>> {
    ensure!(depth < MAX_DEPTH, "it lies {MAX_DEPTH} folders deep");
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let is_special = (entry.path().metadata()).is_ok_and(|it| !it.is_file() && !it.is_dir());
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && !is_special {
            entries.push(entry.path());
        }
        ensure!(
            entries.len() <= room,
            "it makes more than {MAX_NODES} files"
        );
    }
    entries.sort();
    Ok(entries)
}

fn documents(path: &Path, question: &Question) -> Result<Vec<Result<Found>>> {
    ensure!(
        path.as_os_str() == "-" || path.try_exists()?,
        "there is no such file; write a daemon as http://HOST, and NODE before --from"
    );
    let text = match saved::read(path)? {
        Saved::Text(text) => text,
        Saved::Recordings(bytes) => {
            let parts = recording::replay_each(&bytes, &crate::checks::recorded()).into_iter();
            return Ok(parts.map(|it| replayed(it?, question)).collect());
        }
    };
    let found = fleet::parse(&text, &question.wanted);
    Ok(found.into_iter().map(|it| it.map(Found::from)).collect())
}

fn replayed(replay: Replay, question: &Question) -> Result<Found> {
    let (report, wanted) = (&replay.report, &question.wanted);
    let mut digest = if question.is_about_the_past {
        let history = serde_json::to_string(&replay.timeline)?;
        Digest::empty(&report.node, report.time).with_history(&history, wanted)?
    } else {
        Digest::of_report(&serde_json::to_string(report)?, wanted)?
    };
    digest.identity.kernel = printable(&replay.header.kernel, 100);
    let document = if question.is_about_the_past {
        Document::History(digest)
    } else {
        let early_end = replay.gaps.iter().find(|it| !matches!(it, Gap::Earlier(_)));
        let doubt = early_end.map(|why| printable(format!("its recording {why}"), 500));
        digest.doubt = doubt.or(digest.doubt);
        Document::Report(digest)
    };
    Ok(Found {
        document,
        part: Some(replay.header.part_id()),
        gaps: replay.gaps,
    })
}

fn add_gap(gap: &Gap, path: &Path, question: &Question, gathered: &mut Gathered) {
    match (gap, question.is_about_the_past) {
        // Every history has a start, so a missing earlier part is only a note.
        (Gap::Earlier(_), true) => {
            (gathered.notes).push(printable(format!("{} {gap}", path.display()), 1000));
        }
        (_, true) | (Gap::Unread(_), false) => {
            let source = format!("the rest of {}", path.display());
            (gathered.skipped).push(Skipped::new(&source, &anyhow!("it {gap}")));
        }
        // The digest already holds this gap as its doubt.
        (_, false) => {}
    }
}

fn add(
    document: Document,
    path: &Path,
    question: &Question,
    gathered: &mut Gathered,
) -> Result<()> {
    ensure!(
        gathered.reports.len() < MAX_NODES,
        "there are more than {MAX_NODES} reports"
    );
    match (document, question.is_about_the_past) {
        (Document::Nodes(nodes), _) => gathered.nodes.get_or_insert_default().extend(nodes),
        (Document::Report(report), false) => gathered.reports.push(report),
        (Document::History(mut history), true) => {
            if history.node.is_empty() {
                let name = path
                    .file_name()
                    .and_then(|it| it.to_str())
                    .filter(|it| *it != "-");
                let name = name.context("a history names no node, so save it as NODE.json")?;
                history.node = printable(name.split(".json").next().unwrap_or(name), 253);
                // It was saved at about this time, which is how long its open findings have lasted.
                let saved = path.metadata().and_then(|it| it.modified())?;
                history.time = saved.try_into()?;
            }
            let is_whole = !history.lacks_findings();
            gathered.reports.push(history);
            ensure!(
                is_whole,
                "it has too many findings, and only the latest are read"
            );
        }
        (Document::Report(_), true) => bail!("it is a report, not a history; `fleet` reads it"),
        (Document::History(_), false) => bail!("it is a history, which `fleet history` reads"),
    }
    Ok(())
}
