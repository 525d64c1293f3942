//! `netvitals fleet`: merging thousands of saved reports, and asking real daemons.
//!
//! The merge is timed in turns with `jq empty`, which only parses the same files. Asking the daemons
//! is timed in turns with curl, which fetches the same pages, as many at once.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use netvitals_lab::{Host, Lab, MadeUpFleet, binary, wait_until};
use serde_json::{Value, json};

use super::daemon::{self, PORT};
use super::table::{self, Spread};
use super::{Options, api_server};

const REPORTS: usize = 5000;
const MAX_ROUNDS: u16 = 7;

/// What one program took, over several runs.
#[derive(Default)]
struct Runs {
    seconds: Vec<f64>,
    peak_kib: u64,
}

impl Runs {
    /// Runs `command`, which must be GNU time's, and returns what it printed.
    fn add(&mut self, mut command: Command, program: &[&str]) -> Result<Vec<u8>> {
        command
            .args(["--quiet", "--format=%M"])
            .args(program)
            .stdin(Stdio::null());
        let started = Instant::now();
        let output = command.output()?;
        self.seconds.push(started.elapsed().as_secs_f64());
        let remarks = String::from_utf8_lossy(&output.stderr);
        let peak = remarks
            .trim()
            .parse()
            .with_context(|| remarks.to_string())?;
        self.peak_kib = self.peak_kib.max(peak);
        Ok(output.stdout)
    }

    fn time(&self) -> String {
        Spread::from_iter(self.seconds.iter().copied()).show(table::time)
    }

    fn ratio_to(&self, other: &Self) -> String {
        let ratios = self
            .seconds
            .iter()
            .zip(&other.seconds)
            .map(|(ours, theirs)| ours / theirs);
        Spread::from_iter(ratios).show(|it| format!("{it:.2}"))
    }
}

fn incidents(json: &[u8]) -> Result<usize> {
    let overview: Value = serde_json::from_slice(json)?;
    Ok(overview["incidents"]
        .as_array()
        .context("no incidents")?
        .len())
}

pub fn merge(options: &Options) -> Result<()> {
    let about = format!(
        "{REPORTS} made-up reports and their Nodes, in files. `jq empty` only parses the same files, in turn with it."
    );
    let columns = [
        "Fleet",
        "Input",
        "Incidents",
        "Time",
        "Times `jq empty`",
        "Peak memory",
    ];
    table::begin("Merging a fleet", &about, &columns);
    let mut halved = MadeUpFleet::healthy(REPORTS);
    halved.split(REPORTS / 2);
    for (name, fleet, wanted) in [
        ("Healthy", MadeUpFleet::healthy(REPORTS), 0),
        ("Split in half, so that every report is full", halved, 1),
        (
            "A split and three other faults",
            MadeUpFleet::with_four_faults(REPORTS),
            4,
        ),
    ] {
        let folder = tempfile::tempdir()?;
        fleet.save(folder.path());
        let (binary, path) = (
            binary().display().to_string(),
            folder.path().display().to_string(),
        );
        let (mut ours, mut jq) = (Runs::default(), Runs::default());
        for _ in 0..options.rounds.min(MAX_ROUNDS) {
            let output = ours.add(
                Command::new("time"),
                &[&binary, "fleet", "--output=json", "--from", &path],
            )?;
            ensure!(incidents(&output)? == wanted, "{name}: the wrong incidents");
            jq.add(
                Command::new("time"),
                &["sh", "-c", "jq empty \"$0\"/*", &path],
            )?;
        }
        let input = table::mebibytes(size_of(folder.path())? / 1024);
        table::row([
            name.into(),
            input,
            wanted.to_string(),
            ours.time(),
            ours.ratio_to(&jq),
            table::mebibytes(ours.peak_kib),
        ]);
    }
    Ok(())
}

pub fn through_the_api_server() -> Result<()> {
    let about = format!("{REPORTS} made-up nodes, behind a stand-in for the API server.");
    let columns = ["Fleet", "Time", "Peak memory"];
    table::begin("A fleet through the API server", &about, &columns);
    for (name, fleet, wanted) in [
        ("Healthy", MadeUpFleet::healthy(REPORTS), 0),
        (
            "A split and three other faults",
            MadeUpFleet::with_four_faults(REPORTS),
            4,
        ),
    ] {
        let (host, folder) = (Host::sandbox(), tempfile::tempdir()?);
        fleet.save(folder.path());
        let listener = host.within(|| TcpListener::bind("127.0.0.1:0"))?;
        let kubeconfig = json!({
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
        });
        let path = folder.path().join("kubeconfig");
        fs::write(&path, kubeconfig.to_string())?;
        api_server::serve(listener, folder.path())?;
        let (binary, mut runs) = (binary().display().to_string(), Runs::default());
        for _ in 0..3 {
            let mut timed = host.command("time");
            timed.env("KUBECONFIG", &path).env("NO_PROXY", "*");
            let output = runs.add(timed, &[&binary, "fleet", "--output=json"])?;
            let overview: Value = serde_json::from_slice(&output)?;
            let rows = overview["nodes"].as_array().context("no nodes")?;
            let silent = rows.iter().filter(|it| it["checks"] == json!({})).count();
            ensure!(
                incidents(&output)? == wanted && silent <= 1,
                "{name}: the wrong result"
            );
        }
        table::row([name.into(), runs.time(), table::mebibytes(runs.peak_kib)]);
    }
    Ok(())
}

fn size_of(folder: &Path) -> Result<u64> {
    fs::read_dir(folder)?
        .map(|entry| Ok(entry?.metadata()?.len()))
        .sum()
}

pub fn collect(options: &Options) -> Result<()> {
    let lab = Lab::flannel(options.nodes);
    let nodes = lab.all_nodes();
    let _probes = Vec::from_iter(
        nodes
            .iter()
            .map(|it| daemon::start(it, &["--expose-findings"])),
    );
    let urls = Vec::from_iter(
        nodes
            .iter()
            .map(|it| format!("http://{}:{PORT}/findings", it.address())),
    );
    let urls = Vec::from_iter(urls.iter().map(String::as_str));
    let binary = binary().display().to_string();
    let fleet = [&[&binary, "fleet", "--output=json", "--from"], &urls[..]].concat();
    let curl = [
        &[
            "curl",
            "--no-progress-meter",
            "--noproxy",
            "*",
            "--parallel",
            "--parallel-immediate",
            "--parallel-max",
            "128",
        ],
        &urls[..],
    ]
    .concat();
    let timed = || lab.router().command("time");
    wait_until("every daemon has a verdict", || {
        lab.router().run(&fleet).succeeded()
    });

    let (mut ours, mut theirs) = (Runs::default(), Runs::default());
    for _ in 0..options.rounds {
        let overview: Value = serde_json::from_slice(&ours.add(timed(), &fleet)?)?;
        let rows = overview["nodes"].as_array().context("no nodes")?;
        ensure!(
            rows.iter().filter(|it| it["reason"].is_null()).count() == nodes.len(),
            "some daemon did not answer"
        );
        theirs.add(timed(), &curl)?;
    }
    let about = "Real daemons on this one machine, asked by URL. curl only fetches the same pages, as many at once, in turn with it.";
    table::begin(
        "Asking a fleet",
        about,
        &["Daemons", "Time", "Times curl", "Peak memory"],
    );
    table::row([
        nodes.len().to_string(),
        ours.time(),
        ours.ratio_to(&theirs),
        table::mebibytes(ours.peak_kib),
    ]);
    Ok(())
}
