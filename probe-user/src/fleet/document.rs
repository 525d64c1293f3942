//! Tells what a saved file holds.

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{Digest, NodeObject, Wanted};
use crate::contract::history::stored::Stored;

/// Four times the nodes that Kubernetes supports.
pub const MAX_NODES: usize = 20_000;
/// Each damaged line may cost a pass over the rest of its file.
const MAX_DAMAGED_LINES: usize = 100;

pub enum Document {
    Report(Digest),
    /// Only a history from `--state-dir` names its node. For any other, the digest's name is empty.
    History(Digest),
    /// The output of `kubectl get nodes --output json`.
    Nodes(Vec<NodeObject>),
}

/// The fields that tell one kind of JSON object from another.
#[derive(Deserialize)]
struct Outline {
    kind: Option<String>,
    finding: Option<IgnoredAny>,
    incidents: Option<IgnoredAny>,
    netvitals_history: Option<IgnoredAny>,
}

/// Reads JSON documents that follow each other, as a loop over the nodes writes them. If each line
/// is one document, a damaged line does not keep the others from being read.
pub fn parse(text: &str, wanted: &Wanted) -> Vec<Result<Document>> {
    if let Ok(report) = Digest::of_report(text, wanted) {
        return vec![Ok(Document::Report(report))];
    }
    let (mut found, mut rest, mut line) = (Vec::new(), text.trim_end(), 1);
    let mut damaged = 0;
    while !rest.is_empty() {
        if found.len() > MAX_NODES || damaged == MAX_DAMAGED_LINES {
            found.push(Err(anyhow!(
                "it is too long or too damaged to read past line {line}"
            )));
            break;
        }
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
        let length = match stream.next() {
            None => break,
            Some(Ok(json)) => {
                found.extend(documents(json.get(), wanted));
                stream.byte_offset()
            }
            Some(Err(error)) => {
                let line = line + error.line().saturating_sub(1);
                damaged += 1;
                found.push(Err(not_json(rest, line, &error)));
                let start = rest.len() - rest.trim_start().len();
                let next = rest[start..].find("\n{");
                next.map_or(rest.len(), |at| start + at + 1)
            }
        };
        line += rest[..length].matches('\n').count();
        rest = &rest[length..];
    }
    if found.is_empty() {
        found.push(Err(anyhow!("it is empty")));
    }
    found
}

fn not_json(text: &str, line: usize, error: &serde_json::Error) -> anyhow::Error {
    let message = error.to_string();
    let reason = message.split(" at line ").next().unwrap_or_default();
    if text.chars().take(100).any(|it| it == '\0') {
        anyhow!("it is not text, or is UTF-16 without a byte order mark")
    } else if error.is_eof() {
        anyhow!("it was cut short at line {line}")
    } else {
        anyhow!("it is not JSON: {reason} at line {line}")
    }
}

fn documents(json: &str, wanted: &Wanted) -> Vec<Result<Document>> {
    let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) else {
        return vec![document(json, wanted)];
    };
    if items.len() > MAX_NODES {
        return vec![Err(anyhow!("it is a list of more than {MAX_NODES} items"))];
    }
    let is_episode = |json: &&RawValue| outline(json.get()).is_ok_and(|it| it.finding.is_some());
    if items.first().is_none_or(is_episode) {
        return vec![history(
            Digest::empty("", Timestamp::UNIX_EPOCH),
            json,
            wanted,
        )];
    }
    Vec::from_iter(items.iter().map(|item| document(item.get(), wanted)))
}

fn history(of_node: Digest, json: &str, wanted: &Wanted) -> Result<Document> {
    let history = of_node.with_history(json, wanted);
    Ok(Document::History(
        history.context("it is a damaged history")?,
    ))
}

fn outline(json: &str) -> Result<Outline> {
    ensure!(json.starts_with('{'), "it is not a report of netvitals");
    Ok(serde_json::from_str(json)?)
}

fn document(json: &str, wanted: &Wanted) -> Result<Document> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<NodeObject>,
    }
    let outline = outline(json)?;
    if outline.netvitals_history.is_some() {
        let stored = Stored::parse(json)?;
        return history(Digest::empty(&stored.node, stored.saved), json, wanted);
    }
    ensure!(
        outline.incidents.is_none(),
        "it is the output of `fleet`, not a node's report"
    );
    let nodes = match outline.kind.as_deref() {
        None => {
            let report = Digest::of_report(json, wanted).map(Document::Report);
            return report.context("it is not a report of netvitals");
        }
        Some("List" | "NodeList") => serde_json::from_str(json).map(|List { items }| items),
        Some(kind) => bail!("it is a {kind}, neither a report nor a list of Nodes"),
    };
    nodes
        .map(Document::Nodes)
        .context("it is not a list of Nodes")
}
