//! What the roster adds to `peers`: a node's name for its address, and the nodes that no table holds.

use std::net::IpAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::GIVE_AN_ADDRESS;
use crate::base::text::some_of;
use crate::cli::monitor::Monitor;
use crate::cli::stderr;
use crate::contract::report::{Cause, Finding};
use crate::engine::settings::Settings;
use crate::output::text::FindingText;
use crate::roster::live::look_up;

/// The time allowed, on top of the hold, for reading the roster.
const ROSTER_TIMEOUT: Duration = Duration::from_secs(6);

pub fn addresses_of(name: &str, settings: &Settings) -> Result<Vec<IpAddr>> {
    ensure!(
        settings.roster,
        "a node's name, such as {name}, needs --roster (in the chart, roster.enabled); or {GIVE_AN_ADDRESS}"
    );
    ensure!(
        name != settings.node_name,
        "{name} leads to no peer; it is this node"
    );
    let node = look_up(
        settings.kubeconfig.as_deref(),
        settings.roster_from.as_ref(),
        name,
    );
    let node = node.with_context(|| format!("give the address of {name} instead"))?;
    let node = node.with_context(|| format!("no Node is named {name}; see `kubectl get nodes`"))?;
    Ok(node.addresses)
}

/// The first of a node's addresses that is a peer's host.
pub fn host_among(monitor: &Monitor, addresses: &[IpAddr]) -> Option<IpAddr> {
    let rows = monitor.routing.lock().peers();
    let is_a_host = |address: &IpAddr| rows.iter().any(|row| row.host == Some(*address));
    addresses.iter().copied().find(is_a_host)
}

/// For a node that is in no kernel table, waits for the rules to say whether that is a fault.
pub fn explain_absence(
    monitor: &Monitor,
    name: &str,
    addresses: &[IpAddr],
    hold: Duration,
) -> Result<ExitCode> {
    let is_about_it = |it: &Finding| it.facts.address.is_some_and(|it| addresses.contains(&it));
    let finding = || unrouted_nodes(monitor).into_iter().find(is_about_it);
    stderr::wait(hold + ROSTER_TIMEOUT, || {
        (finding().is_none()).then(|| format!("no table holds {name}; asking whether one should"))
    });
    let Some(finding) = finding() else {
        bail!(
            "no table here holds {name} [{}]; that is right for a node that is new, not Ready or outside the pod network",
            some_of(addresses)
        );
    };
    print_finding(&finding);
    Ok(ExitCode::from(1))
}

/// The findings about nodes that have no row in the table of peers.
pub fn unrouted_nodes(monitor: &Monitor) -> Vec<Finding> {
    let rows = monitor.routing.lock().peers();
    let has_no_row = |host| !(rows.iter()).any(|it| [it.host, it.gateway].contains(&Some(host)));
    let mut findings = monitor.board.report().findings;
    findings
        .retain(|it| it.cause == Cause::RouteMissing && it.facts.address.is_some_and(has_no_row));
    findings
}

pub fn print_finding(finding: &Finding) {
    let Finding { cause, subject, .. } = finding;
    stderr::print(format!("{cause}  {subject}\n{}", FindingText(finding)));
}
