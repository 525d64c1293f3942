//! `netvitals fleet`, with real daemons and with saved reports. The cluster's tests have the way
//! through the API server.

mod browser;
mod daemons;
mod live;
mod page;
mod past;
mod restart;
mod saved;
mod state;

use netvitals_lab::Outcome;
use serde_json::Value;

/// Each incident as its cause and the nodes at fault.
#[track_caller]
pub fn incidents(outcome: &Outcome) -> Vec<String> {
    let line = |it: &Value| {
        let nodes = it["nodes"].as_array().unwrap().iter();
        let words = [&it["cause"]].into_iter().chain(nodes);
        Vec::from_iter(words.map(|it| it.as_str().unwrap())).join(" ")
    };
    let output: Value = outcome.json();
    output["incidents"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}
