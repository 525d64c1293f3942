//! A daemon of a later release, with causes, states, checks and fields that this one lacks.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use netvitals_lab::{Host, Outcome};
use serde_json::{Value, json};

fn finding() -> Value {
    json!({
        "check": "routing", "cause": "cosmic_rays", "subject": "eth0", "locus": "space",
        "since": "2030-01-01T00:00:00Z", "summary": "bits flip", "evidence": ["many"],
        "next": "add lead", "is_one_way": false, "node_name": "w2",
    })
}

fn ask(command: &[&str], page: &Value) -> Outcome {
    let host = Host::sandbox();
    let listener = host.within(|| TcpListener::bind("127.0.0.1:7100")).unwrap();
    let body = page.to_string();
    thread::spawn(move || {
        let mut client = listener.accept().unwrap().0;
        let request = BufReader::new(&client).lines().map_while(Result::ok);
        request.take_while(|line| !line.is_empty()).for_each(drop);
        write!(
            client,
            "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
    });
    host.run_netvitals(&[command, &["--from=127.0.0.1:7100"]].concat())
}

#[track_caller]
fn expect_shown(command: &str, page: &Value, status: i32, words: &[&str]) {
    let text = ask(&[command], page);
    assert_eq!(text.code(), Some(status), "{text:#?}");
    for word in words {
        assert!(
            text.stdout.to_lowercase().contains(word),
            "no {word} in {text:#?}"
        );
    }
    assert_eq!(
        ask(&[command, "--output=json"], page).json::<Value>(),
        *page
    );
}

#[test]
fn check_shows_what_it_does_not_know_as_it_is() {
    let detail = json!({
        "summary": "seen", "seen_working": true, "notes": [], "blind": [], "in_boot_grace": false,
        "score": 7,
    });
    let report = json!({
        "schema": 1, "revision": 99, "node": "w1", "time": "2030-01-01T00:01:00Z", "zone": "a",
        "checks": {"routing": "degraded", "setup": "wobbly", "etcd": "ok", "dns": "ok"},
        "details": {"routing": detail, "setup": detail, "etcd": detail, "dns": detail},
        "findings": [finding()], "omitted": {"cosmic_rays": 3},
    });
    expect_shown(
        "check",
        &report,
        1,
        &["cosmic_rays", "add lead", "wobbly", "dns"],
    );
}

#[test]
fn history_shows_what_it_does_not_know_as_it_is() {
    let event = json!({"time": "2030-01-01T00:00:00Z", "kind": "flare", "class": "x9"});
    let history = json!([{"finding": finding(), "closed": null, "events": [event], "repeats": 2}]);
    expect_shown("history", &history, 0, &["cosmic_rays", "flare"]);
}
