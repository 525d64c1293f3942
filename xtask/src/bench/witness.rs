//! An idle cluster with a witness and a daemon on each node. The figures are those of one node.
//!
//! The witness runs the daemon's binary, so the two share the pages of that file. "Own memory" is
//! the rest, which is what a second pod adds to a node.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use netvitals_lab::{Lab, Node};

use super::{Options, table};

const NODES: u16 = 20;

pub fn run(options: &Options) -> Result<()> {
    let lab = Lab::flannel(NODES);
    let witnesses = lab.start_witnesses();
    let daemons = Vec::from_iter(lab.all_nodes().iter().map(Node::serve_with_witnesses));
    let peers = f64::from(NODES - 1);
    daemons[0].expect_metric(r#"netvitals_witnesses{state="ok"}"#, peers..);

    let processes = [&witnesses[0], daemons[0].process()];
    let before = processes.map(|it| it.cpu_seconds());
    thread::sleep(Duration::from_secs(options.seconds.into()));

    let about = format!("One of {NODES} idle nodes, for {} s.", options.seconds);
    let columns = ["", "Share of a core", "Resident memory", "Own memory"];
    table::begin("The witness", &about, &columns);
    for ((name, process), before) in ["Witness", "Daemon"].into_iter().zip(processes).zip(before) {
        table::row([
            name,
            &table::percent((process.cpu_seconds() - before) / f64::from(options.seconds)),
            &table::mebibytes(process.resident_kib()),
            &table::mebibytes(process.anonymous_kib()),
        ]);
    }
    Ok(())
}
