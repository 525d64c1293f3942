//! Saved reports, histories, recordings and lists of Nodes.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};

use super::daemons::Question;
use crate::fleet::{self, Digest, Document, Gathered, MAX_NODES, Skipped};
use crate::recording;
use crate::text::printable;

/// kubectl's list of 5,000 Nodes comes near this.
const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_THREADS: usize = 4;
const GZIP: [u8; 2] = [0x1f, 0x8b];

pub fn read(sources: &[&OsString], question: &Question) -> Gathered {
    let mut gathered = Gathered::default();
    let mut paths = Vec::new();
    for source in sources.iter().map(Path::new) {
        match files_of(source) {
            Ok(files) => paths.extend(files),
            Err(error) => gathered
                .skipped
                .push(Skipped::new(&source.to_string_lossy(), &error)),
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
    for (path, documents) in paths.iter().zip(found) {
        for document in documents.unwrap_or_else(|error| vec![Err(error)]) {
            if let Err(error) = document.and_then(|it| add(it, path, question, &mut gathered)) {
                gathered
                    .skipped
                    .push(Skipped::new(&path.to_string_lossy(), &error));
            }
        }
    }
    gathered
}

/// A folder stands for the files in it, but for the hidden ones that desktops leave.
fn files_of(source: &Path) -> Result<Vec<PathBuf>> {
    if !source.is_dir() {
        return Ok(vec![source.into()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(source)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.path().is_file() {
            files.push(entry.path());
        }
        ensure!(
            files.len() <= MAX_NODES,
            "it holds more than {MAX_NODES} files"
        );
    }
    ensure!(!files.is_empty(), "it holds no file");
    files.sort();
    Ok(files)
}

fn documents(path: &Path, question: &Question) -> Result<Vec<Result<Document>>> {
    let (source, size): (Box<dyn Read>, _) = if path.as_os_str() == "-" {
        (Box::new(io::stdin()), 0)
    } else {
        let file = File::open(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => anyhow!(
                "there is no such file; write a daemon as http://HOST, and NODE before --from"
            ),
            _ => error.into(),
        })?;
        let size = file.metadata()?.len().min(MAX_FILE_BYTES);
        (Box::new(file), size)
    };
    let mut bytes = Vec::with_capacity(size as usize + 1);
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "it has more than {} MiB",
        MAX_FILE_BYTES >> 20
    );
    if bytes.starts_with(&GZIP) {
        return Ok(vec![replayed(&bytes, question)]);
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Ok(fleet::parse(&text, &question.wanted))
}

fn replayed(bytes: &[u8], question: &Question) -> Result<Document> {
    let replay = recording::replay(bytes)?;
    let mut digest = Digest::of_report(&serde_json::to_string(&replay.report)?, &question.wanted)?;
    digest.identity.kernel = printable(&replay.header.kernel, 100);
    if let Some(why) = replay.early_end {
        digest.doubt = Some(printable(format!("its recording {why}"), 500));
    }
    if !question.is_about_the_past {
        return Ok(Document::Report(digest));
    }
    let history = serde_json::to_string(&replay.timeline)?;
    digest
        .with_history(&history, &question.wanted)
        .map(Document::History)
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
                history.node = printable(name.trim_end_matches(".json"), 253);
                // It was saved at about this time, which is how long its open findings have lasted.
                let saved = path.metadata().and_then(|it| it.modified())?;
                history.time = saved.try_into()?;
            }
            gathered.reports.push(history);
        }
        (Document::Report(_), true) => return Err(anyhow!("it is a report, not a history")),
        (Document::History(_), false) => {
            return Err(anyhow!("it is a history, which `fleet history` reads"));
        }
    }
    Ok(())
}
