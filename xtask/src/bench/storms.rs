//! Storms of the events that netvitals watches, while a real fault is open.
//!
//! Each takes one whole core, while the tunnel to one peer is blocked.

use std::time::Duration;

use anyhow::Result;
use netvitals_lab::{Cause, Lab};

use super::daemon::{self, Exporter};
use super::workload::Workload;
use super::{Options, table};

const LOST: &str = "netvitals_events_lost_total";

pub fn run(options: &Options) -> Result<()> {
    let lab = Lab::flannel(3);
    let [node, sender, cut_off] = lab.nodes();
    let _traffic = (node.chatter(&[sender, cut_off]), sender.chatter(&[node]));
    let storms = [
        Workload::policy_drop(sender, node),
        Workload::connect(node),
        Workload::pod_connect(node, sender),
        Workload::exec(node),
    ];
    lab.block_tunnel_to(cut_off);
    let probe = daemon::start(node, &[]);
    probe.expect(Cause::TunnelBlocked, cut_off);

    table::begin(
        "Storms",
        &format!(
            "Each takes one whole core for {} s, while the tunnel to one peer is blocked.",
            options.seconds
        ),
        &[
            "Storm",
            "Each second",
            "Daemon's share of a core",
            "Its wake-ups each second",
            "Events lost",
            "Findings",
        ],
    );
    for storm in storms {
        let lost = probe.metric(LOST);
        let watch = || daemon::usage([Exporter::netvitals(node, &probe)], options.seconds);
        let ([usage], rate) = storm.during(Duration::from_secs(options.seconds.into()), watch);
        let causes: Vec<_> = probe
            .report()
            .causes()
            .iter()
            .map(|cause| format!("`{cause}`"))
            .collect();
        table::row([
            storm.name.into(),
            format!("{rate:.0}"),
            table::percent(usage.core_share),
            format!("{:.0}", usage.wakeups_per_second),
            format!("{}", probe.metric(LOST) - lost),
            if causes.is_empty() {
                "none".into()
            } else {
                causes.join(", ")
            },
        ]);
    }
    Ok(())
}
