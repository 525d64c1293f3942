//! The commands that a person runs on a suspect node.

mod history;
mod newer_daemon;
mod peers;
mod recording;
pub mod schema;
mod terminal;
mod trace;

use std::net::SocketAddr;
use std::time::Duration;

use netvitals_lab::{Host, Node, PATIENCE, Process, Repeat, eventually, repeat};

const RETRY: Duration = Duration::from_millis(400);

/// Keeps connecting from `client` to an etcd port of `server`, where nothing listens.
fn keep_being_refused(client: &Node, server: &Node, port: u16) -> Repeat {
    let (client, endpoint) = (client.clone(), SocketAddr::new(server.address(), port));
    repeat(RETRY, move || client.connect(endpoint))
}

/// Starts `netvitals trace`, and waits until it watches.
#[track_caller]
pub fn start_trace(host: &Host, flags: &[&str]) -> Process {
    let trace = Process::spawn(host.netvitals(&["trace"]).args(flags));
    // As for a daemon: on an emulated CPU, the start takes longest.
    let has_begun = eventually(2 * PATIENCE, || trace.stderr().contains("tracing"));
    assert!(has_begun, "{}", trace.stderr());
    trace
}

#[track_caller]
pub fn expect_output(process: &Process, words: &str) {
    let is_shown = eventually(PATIENCE, || process.stdout().contains(words));
    assert!(is_shown, "no {words:?} in:\n{}", process.stdout());
}

#[test]
fn help_leads_to_examples_that_parse() {
    let host = Host::sandbox();
    let mut help = host.run_netvitals(&[]).stderr;
    assert!(help.contains("netvitals check"), "{help}");
    for command in ["check", "why", "trace", "peers", "fleet"] {
        help += &host.run_netvitals(&[command, "--help"]).stdout;
    }
    let examples = help
        .lines()
        .filter_map(|it| it.strip_prefix("  netvitals "));
    for example in examples {
        let command = example.split("  ").next().unwrap();
        let words: Vec<_> = command.split(' ').chain(["--help"]).collect();
        assert!(host.run_netvitals(&words).succeeded(), "{command}");
    }
}

#[test]
fn explain_prints_an_entry_and_helps_with_a_misspelt_cause() {
    let explain = |cause| Host::sandbox().run_netvitals(&["explain", cause]);
    let entry = explain("etcd_refused");
    assert!(
        entry.succeeded() && entry.stdout.contains("\nFix\n"),
        "{entry:#?}"
    );
    let of_dns = explain("DNS").stdout;
    assert!(
        of_dns.contains("dns_no_endpoints") && !of_dns.contains("etcd"),
        "{of_dns}"
    );
    let refusal = explain("etcd_refuse");
    assert_eq!(refusal.code(), Some(2));
    assert!(
        refusal.stderr.contains("etcd_refused") && refusal.stderr.len() < 200,
        "{refusal:#?}"
    );
}
