//! Each command and each HTTP route on the node of `rest`, from its start to its end.

use std::time::Instant;

use anyhow::{Result, ensure};
use netvitals_lab::{Lab, Process, http};

use super::daemon::{PORT, local};
use super::rest::{QuietCluster, WITH_WITNESSES};
use super::table::{self, Spread};

const ROUNDS: usize = 3;
const ROUTES: [&str; 5] = ["/metrics", "/findings", "/history", "/healthz", "/readyz"];

fn row(name: &str, mut call: impl FnMut() -> Result<()>) -> Result<()> {
    let time = |_| {
        let began = Instant::now();
        call().map(|()| began.elapsed().as_secs_f64())
    };
    let times: Spread = (0..ROUNDS).map(time).collect::<Result<_>>()?;
    table::row([name, &times.show(table::time)]);
    Ok(())
}

pub fn run() -> Result<()> {
    table::begin(
        "Commands and routes",
        "On one of 10 healthy nodes.",
        &["Call", "Time"],
    );
    let command = |node: &netvitals_lab::Node, name: &str, words: &[&str]| {
        row(name, || {
            let outcome = Process::spawn(&mut node.netvitals(words)).wait();
            ensure!(outcome.succeeded(), "{outcome:#?}");
            Ok(())
        })
    };
    command(
        Lab::flannel(10).node(1),
        "`check`, with no daemon or kubelet",
        &["check"],
    )?;

    let cluster = QuietCluster::start();
    let node = cluster.services.client();
    let (name, peer) = (
        format!("--node-name={}", node.name()),
        cluster.services.lab.node(1).address().to_string(),
    );
    for (name, words) in [
        ("`check`", &["check", WITH_WITNESSES, &name][..]),
        ("`check --from`", &["check", "--from=localhost"]),
        ("`peers`", &["peers", WITH_WITNESSES, &name]),
        ("`peers ADDRESS`", &["peers", &peer, WITH_WITNESSES, &name]),
        ("`history`", &["history"]),
        ("`doctor`", &["doctor"]),
        ("`explain`", &["explain", "tunnel_blocked"]),
    ] {
        command(node, name, words)?;
    }
    for route in ROUTES {
        row(route, || {
            let page = http::get(node, local(PORT), route)?;
            ensure!(page.status == 200, "{route} gave {}", page.status);
            Ok(())
        })?;
    }
    Ok(())
}
