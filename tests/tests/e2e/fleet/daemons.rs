//! `--from` with the URLs of daemons.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::{fs, thread};

use netvitals_lab::{Cause, Host, Lab, MadeUpFleet, Subject, wait_until};

use super::*;
use crate::troubleshooting::schema::validate;

#[test]
fn two_faults_are_two_incidents_now_and_in_the_history() {
    let lab = Lab::flannel(4);
    let [a, b, c, d] = lab.nodes();
    let probes =
        [a, b, c, d].map(|it| it.serve_with(&["--listen", "0.0.0.0:19480", "--expose-findings"]));
    let urls = [a, b, c, d].map(|it| format!("http://{}", it.address()));
    let fleet = |words: &[&str]| {
        let sources = urls.each_ref().map(String::as_str);
        lab.router()
            .run_netvitals(&[&["fleet"], words, &["--from"], &sources].concat())
    };
    wait_until("all are healthy", || {
        fleet(&[]).stdout.contains("4 healthy")
    });
    assert_eq!(fleet(&[]).code(), Some(0));

    let faults = [
        b.firewall("input", format!("{} drop", b.tunnel_packets())),
        lab.drop_in_transit(format!(
            "{} {} {}",
            c.as_source(),
            d.as_destination(),
            c.tunnel_packets()
        )),
    ];
    let _traffic = (a.chatter(&[b]), d.chatter(&[c]));
    probes[1].expect(Cause::LocalFirewall, Subject::Any);
    for (probe, lost) in [(0, b), (2, d), (3, c)] {
        probes[probe].expect(Cause::TunnelBlocked, lost);
    }
    let wanted = [
        format!("local_firewall {}", b.name()),
        format!("tunnel_blocked {} {}", c.name(), d.name()),
    ];
    let now = fleet(&["-ojson"]);
    assert_eq!((now.code(), incidents(&now)), (Some(1), wanted.to_vec()));
    validate("fleet", &now.stdout.replace('\n', "")).unwrap();
    let one_way = format!("packets from {} to {} are lost", c.name(), d.name());
    wait_until("the way is named", || fleet(&[]).stdout.contains(&one_way));
    let of_b = fleet(&[&b.name()]).stdout;
    for part in [
        "1 incident",
        &format!("tunnel_blocked: {}", a.name()),
        "routing failed (local_firewall)",
    ] {
        assert!(of_b.contains(part), "no {part:?} in {of_b}");
    }

    faults.into_iter().for_each(|it| it.repair());
    probes.iter().for_each(|it| it.expect_clear());
    let past = fleet(&["history", "-ojson"]);
    let mut found = incidents(&past);
    found.sort();
    assert_eq!(found, wanted);
    assert!(!past.stdout.contains("\"until\": null"));
    validate("fleet-history", &past.stdout.replace('\n', "")).unwrap();
}

/// Answers each request with what `page` gives for its path, or never.
fn serve(host: &Host, port: u16, page: impl Fn(&str) -> Option<String> + Send + 'static) {
    let listener = host
        .within(|| TcpListener::bind(("127.0.0.1", port)))
        .unwrap();
    thread::spawn(move || {
        let mut waiting = Vec::new();
        for mut client in listener.incoming().map_while(Result::ok) {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            match page(request[0].split(' ').nth(1).unwrap()) {
                Some(body) => drop(write!(
                    client,
                    "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                )),
                None => waiting.push(client),
            }
        }
    });
}

#[test]
fn each_daemon_without_a_report_is_listed_with_its_reason() {
    let (host, folder) = (Host::sandbox(), tempfile::tempdir().unwrap());
    MadeUpFleet::healthy(1).save(folder.path());
    let report = fs::read_to_string(folder.path().join("worker-1.json")).unwrap();
    serve(&host, 7001, move |_| Some(report.clone()));
    serve(&host, 7002, |_| None);
    serve(&host, 7003, |_| Some("<html>".into()));
    serve(&host, 7004, |_| Some(" ".repeat(5 << 20)));

    let urls = Vec::from_iter((7001..=7005).map(|port| format!("--from=127.0.0.1:{port}")));
    let words = ["fleet", "-ojson", "--timeout=5s"]
        .into_iter()
        .chain(urls.iter().map(String::as_str));
    let outcome = host.run_netvitals(&Vec::from_iter(words));
    assert_eq!(outcome.code(), Some(2), "{outcome:#?}");
    let nodes = &outcome.json::<Value>()["nodes"];
    assert_eq!(nodes[0]["name"], "worker-1", "{nodes:#}");
    assert_eq!(nodes[0]["standing"], "healthy", "{nodes:#}");
    for (index, reason) in (1..).zip(["no answer in", "malformed", "limit", "refused"]) {
        assert_eq!(nodes[index]["standing"], "silent");
        assert!(
            nodes[index]["reason"].as_str().unwrap().contains(reason),
            "{nodes:#}"
        );
    }
}
