//! Asks many daemons at once, within bounds, and shows how far it has come.

use std::cell::Cell;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::StatusCode;
use jiff::Timestamp;
use tokio::time::{Instant, timeout};

use crate::base::text::{printable, roughly};
use crate::cli::daemon_client::Daemon;
use crate::cli::stderr::Progress;
use crate::contract::history::stored;
use crate::fleet::{Digest, Gathered, Silence, SilentNode, Skipped, Wanted, report_from_metrics};
use crate::sys::http::Refusal;

const TIME_PER_NODE: Duration = Duration::from_secs(10);
/// Once others have answered, a node gets this long, or [`SLOWER`] times as long as the slowest of them.
const TIME_FOR_A_STRAGGLER: Duration = Duration::from_millis(2500);
const SLOWER: u32 = 5;
const TICK: Duration = Duration::from_millis(100);

pub struct Question {
    pub wanted: Wanted,
    pub is_about_the_past: bool,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub time: Duration,
    pub at_once: usize,
    /// Whether each node gets its whole time, however fast the others are.
    pub is_patient: bool,
}

pub struct Target<Way> {
    /// The Node's name, or else the URL as the user gave it.
    pub name: String,
    /// Whether the name is the Node's, and so better than the report's.
    pub is_node_name: bool,
    pub address: Option<IpAddr>,
    pub way: Way,
}

/// Marks an error as the host's fault, rather than its daemon's or a lack of rights.
#[derive(Debug)]
pub struct HostUnreachable;

impl std::fmt::Display for HostUnreachable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("it cannot be reached")
    }
}

/// Whether `source` names a daemon: it looks like a URL, an address or `host:port`, and is no file.
pub fn is_url(source: &str) -> bool {
    let has_port = source
        .rsplit_once(':')
        .is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let is_host = source == "localhost" || source.parse::<IpAddr>().is_ok();
    (source.contains("://") || has_port || is_host) && !std::path::Path::new(source).exists()
}

pub async fn ask_urls(
    urls: &[&OsString],
    question: &Question,
    limits: Limits,
    gathered: &mut Gathered,
) {
    let mut targets = Vec::new();
    for url in urls.iter().map(|it| it.to_string_lossy()) {
        match url.parse::<Daemon>() {
            Ok(daemon) => targets.push(Target {
                name: daemon.to_string(),
                is_node_name: false,
                address: daemon.address(),
                way: daemon,
            }),
            Err(form) => gathered.skipped.push(Skipped::new(&url, &Error::msg(form))),
        }
    }
    let get = async |daemon: &Daemon, route: &str| {
        let is_unreachable =
            |it: &io::Error| matches!(it.kind(), ErrorKind::HostUnreachable | ErrorKind::TimedOut);
        daemon.fetch(route).await.map_err(|error| {
            match error.downcast_ref().is_some_and(is_unreachable) {
                true => error.context(HostUnreachable),
                false => error,
            }
        })
    };
    ask(&targets, get, question, limits, gathered).await;
}

/// `get` fetches one route of one daemon.
pub async fn ask<Way>(
    targets: &[Target<Way>],
    get: impl AsyncFn(&Way, &str) -> Result<Bytes>,
    question: &Question,
    limits: Limits,
    gathered: &mut Gathered,
) {
    let (began, get) = (Instant::now(), &get);
    let slowest = Cell::new(None::<Duration>);
    let ask_one = async |target: &Target<Way>| {
        let left = limits.time.saturating_sub(began.elapsed());
        let patience = left.min(TIME_PER_NODE);
        let too_late = || Silence::NoReport("--timeout ran out before it answered".into());
        if left.is_zero() {
            return Err(too_late());
        }
        let (asked, mut reading) = (Instant::now(), pin!(read(target, get, question)));
        let answer = loop {
            let enough = (slowest.get().filter(|_| !limits.is_patient)).map_or(patience, |it| {
                (it * SLOWER).max(TIME_FOR_A_STRAGGLER).min(patience)
            });
            match timeout(TICK, &mut reading).await {
                Err(_) if asked.elapsed() < enough => {}
                answer => break answer.map_err(|_| enough),
            }
        };
        match answer {
            Ok(Ok(digest)) => {
                slowest.set(slowest.get().max(Some(asked.elapsed())));
                Ok(digest)
            }
            Ok(Err(error)) if error.is::<HostUnreachable>() => {
                Err(Silence::NoAnswer(reason(&error)))
            }
            Ok(Err(error)) => Err(Silence::NoReport(reason(&error))),
            Err(_) if patience * 2 < TIME_PER_NODE.min(limits.time) => Err(too_late()),
            Err(waited) => Err(Silence::NoAnswer(format!(
                "it gave no answer in {}",
                roughly(waited)
            ))),
        }
    };
    let answers = stream::iter(targets).map(async |target| (target, ask_one(target).await));
    let mut answers = answers.buffer_unordered(limits.at_once);
    let (mut progress, mut answered, mut silent) = (Progress::new(), 0, 0);
    loop {
        progress.show(|| {
            format!(
                "asking {} nodes: {answered} have answered, {silent} have not",
                targets.len()
            )
        });
        // Waking up regularly keeps the progress line shown while the last few nodes are slow.
        let Ok(answer) = timeout(Duration::from_millis(250), answers.next()).await else {
            continue;
        };
        match answer {
            None => return,
            Some((_, Ok(digest))) => {
                answered += 1;
                gathered.reports.push(digest);
            }
            Some((target, Err(silence))) => {
                silent += 1;
                let (name, address) = (target.name.clone(), target.address);
                gathered.silent.push(SilentNode {
                    name,
                    address,
                    silence,
                });
            }
        }
    }
}

fn reason(error: &Error) -> String {
    printable(format!("{error:#}"), 500)
}

async fn read<Way>(
    target: &Target<Way>,
    get: &impl AsyncFn(&Way, &str) -> Result<Bytes>,
    question: &Question,
) -> Result<Digest> {
    let text = async |route| -> Result<String> {
        Ok(String::from_utf8(get(&target.way, route).await?.into())?)
    };
    let is_forbidden = |it: &Refusal| it.0 == StatusCode::FORBIDDEN && !question.is_about_the_past;
    let report = match text("/findings").await {
        Err(error) if error.downcast_ref().is_some_and(is_forbidden) => {
            report_from_metrics(&text("/metrics").await?, Timestamp::now())?
        }
        report => report?,
    };
    let wanted = &question.wanted;
    let received = Timestamp::now();
    let mut digest = Digest::of_report(&report, wanted).context("its report is malformed")?;
    let is_asked_about = |node: &String| {
        *node == target.name
            || node
                .parse()
                .ok()
                .is_some_and(|it| Some(it) == target.address)
    };
    if wanted.node.as_ref().is_some_and(is_asked_about) {
        digest.keep_whole(&report, wanted)?;
    }
    drop(report);
    if question.is_about_the_past {
        let history = text(stored::ROUTE).await?;
        digest = digest
            .with_history(&history, wanted)
            .context("its history is malformed")?;
    }
    if target.is_node_name {
        digest.node = target.name.clone();
    }
    digest.set_clock(received);
    Ok(digest)
}
