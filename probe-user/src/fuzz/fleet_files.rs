//! Reports, histories and metrics of any release, through their migrations and the merge.

use jiff::Timestamp;

use crate::fleet::{self, Document, Fleet, Gathered, Wanted};

pub fn run(text: &str) {
    let now = Timestamp::UNIX_EPOCH;
    let of_metrics = fleet::report_from_metrics(text, now).unwrap_or_default();
    let wanted = Wanted {
        node: Some("a".into()),
        ..Wanted::default()
    };
    let (mut present, mut past) = (Gathered::default(), Gathered::default());
    let documents = [text, &of_metrics].map(|it| fleet::parse(it, &wanted));
    for document in documents.into_iter().flatten().flatten() {
        match document {
            Document::Report(report) => present.reports.push(report),
            Document::History(history) => past.reports.push(history),
            Document::Nodes(nodes) => present.nodes = Some(nodes),
        }
    }
    past.merge_histories();
    serde_json::to_string(&Fleet::new(present, now).overview(None).unwrap()).unwrap();
    serde_json::to_string(&Fleet::new(past, now).timeline(None).unwrap()).unwrap();
}
