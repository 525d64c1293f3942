//! The published schemas, against the program and against what it really prints.

use std::fs;

use netvitals_lab::{Cause, Lab, Subject};
use rustix::process::Signal;

use super::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/schema");

/// Debian's Python, for a validator that shares nothing with the generator.
const VALIDATE: &str = "
import json, sys, jsonschema
validator = jsonschema.Draft202012Validator(json.loads(sys.argv[1]))
validator.check_schema(validator.schema)
for line in sys.stdin:
    validator.validate(json.loads(line))
";

fn published(document: &str) -> String {
    fs::read_to_string(format!("{FOLDER}/{document}.json")).unwrap()
}

/// Takes one document a line.
pub fn validate(document: &str, lines: &str) -> Result<(), String> {
    assert!(!lines.trim().is_empty(), "no {document} to validate");
    let mut python = std::process::Command::new("/usr/bin/python3");
    python.args(["-c", VALIDATE, &published(document)]);
    let outcome = Process::spawn_with_input(&mut python, lines.as_bytes()).wait();
    outcome.succeeded().then_some(()).ok_or(outcome.stderr)
}

#[test]
fn published_schemas_are_fresh() {
    let host = Host::sandbox();
    for document in [
        "report",
        "event",
        "history",
        "peers",
        "paths",
        "fleet",
        "fleet-history",
        "why",
    ] {
        assert!(
            host.run_netvitals(&["schema", document]).stdout == published(document),
            "run: cargo run -- schema {document} >docs/schema/{document}.json"
        );
    }
}

#[test]
fn real_output_of_a_node_with_three_faults_is_valid() {
    let lab = Lab::flannel(4);
    let [a, b, c, d] = lab.nodes();
    let pod = a.cni(&a.install_flannel_cni(), "api-0");
    a.remove_neighbor(b);
    a.firewall("forward", format!("ip saddr {} drop", d.pod_address()));
    let (probe, trace) = (a.serve(), start_trace(a, &["--output", "json"]));
    let _activity = (
        a.chatter(&[b, c]),
        d.chatter(&[a]),
        keep_being_refused(a, c, 2379),
        repeat(RETRY, move || pod.cycle()),
    );
    let address = c.address().to_string();
    let listings = [("peers", &[][..]), ("paths", &[address.as_str()])].map(|(document, words)| {
        let mut command = a.netvitals(&["peers", "--output", "json"]);
        (document, Process::spawn(command.args(words)))
    });
    for cause in [
        Cause::NeighborMissing,
        Cause::SubnetFileMissing,
        Cause::EtcdRefused,
    ] {
        probe.expect(cause, Subject::Any);
    }
    for kind in ["vxlan", "miss", "drop", "connect", "cni", "syscall"] {
        expect_output(&trace, &format!(r#""kind":"{kind}""#));
    }
    trace.signal(Signal::INT);

    let report = probe.get("/findings").body;
    validate("report", &report).unwrap();
    validate("report", &report.replace("etcd_refused", "gremlins")).unwrap_err();
    validate("history", &probe.get("/history").body).unwrap();
    validate("event", &trace.wait().stdout).unwrap();
    for (document, process) in listings {
        validate(document, &process.wait().stdout.replace('\n', "")).unwrap();
    }
}
