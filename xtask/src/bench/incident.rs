//! The incident that the project began from: new nodes are `Ready`, but 40% have no subnet file.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use netvitals_lab::{Lab, Node, Prometheus, eventually, repeat, wait_until};

use super::daemon::{self, PORT};
use super::{Options, table};

const SCRAPE_INTERVAL: &str = "5s";
/// A kubelet tries a failed sandbox again about this often.
const RETRY: Duration = Duration::from_secs(10);
const TIME_LIMIT: Duration = Duration::from_secs(180);
/// Long enough for a false finding to open and be scraped.
const AFTERMATH: Duration = Duration::from_secs(20);

pub fn run(options: &Options) -> Result<()> {
    let lab = Lab::flannel(options.nodes);
    let mut nodes: Vec<_> = lab.all_nodes().iter().collect();
    fastrand::Rng::with_seed(1).shuffle(&mut nodes);
    let (broken, healthy) = nodes.split_at(nodes.len() * 2 / 5);
    healthy.iter().for_each(|node| node.write_subnet_file());
    let pod_on = |node: &&Node| node.cni(&node.install_flannel_cni(), "web-0");
    let [stuck, starting] = [broken, healthy].map(|nodes| Vec::from_iter(nodes.iter().map(pod_on)));

    let probes: Vec<_> = nodes.iter().map(|node| daemon::start(node, &[])).collect();
    let prometheus = Prometheus::start(&lab, PORT, SCRAPE_INTERVAL, "groups: []");
    wait_until("every node is scraped", || {
        prometheus.query("up == 1").len() == nodes.len()
    });
    let instances = |query: &str| -> BTreeSet<String> {
        let series = prometheus.query(query);
        series
            .iter()
            .filter_map(|series| Some(series["metric"]["instance"].as_str()?.into()))
            .collect()
    };
    let flagged = || instances(r#"netvitals_finding{cause="subnet_file_missing"}"#);
    let expected: BTreeSet<_> = broken
        .iter()
        .map(|node| format!("{}:{PORT}", node.address()))
        .collect();

    let started = Instant::now();
    let _kubelets = repeat(RETRY, move || {
        stuck.iter().filter(|pod| pod.cycle()).count()
    });
    let pods_started = starting
        .iter()
        .filter(|pod| pod.run("ADD").succeeded())
        .count();
    let complete = eventually(TIME_LIMIT, || flagged().is_superset(&expected));
    let elapsed = started.elapsed();
    std::thread::sleep(AFTERMATH);

    let flagged = flagged();
    let others = instances(r#"max_over_time(netvitals_finding{cause!="subnet_file_missing"}[1h])"#);
    let resident: u64 = probes
        .iter()
        .map(|probe| probe.process().resident_kib())
        .sum();
    let about = format!(
        "{} nodes on this one machine, each with a daemon on default flags. Prometheus scrapes them every {SCRAPE_INTERVAL}.",
        nodes.len()
    );
    table::begin("The founding incident", &about, &["", "Result"]);
    for (name, value) in [
        ("Nodes without a subnet file", expected.len().to_string()),
        (
            "Of those, flagged as `subnet_file_missing`",
            flagged.intersection(&expected).count().to_string(),
        ),
        (
            "Other nodes, on which a pod started",
            pods_started.to_string(),
        ),
        (
            "Of those, flagged",
            flagged.difference(&expected).count().to_string(),
        ),
        (
            "Nodes that ever had another finding",
            others.len().to_string(),
        ),
        (
            "From the first ADD until Prometheus has them all",
            table::time(elapsed.as_secs_f64()),
        ),
        (
            "Series in Prometheus",
            prometheus.query(r#"count({job="netvitals"})"#)[0]["value"][1]
                .as_str()
                .unwrap_or("?")
                .into(),
        ),
        (
            "Resident memory of a daemon, on average",
            table::mebibytes(resident / probes.len() as u64),
        ),
    ] {
        table::row([name, &value]);
    }
    ensure!(
        complete && flagged == expected && others.is_empty(),
        "the wrong nodes were flagged"
    );
    Ok(())
}
