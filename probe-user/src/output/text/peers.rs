//! Peers as a table, and the path to one peer as a list of steps.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::io::Write;
use std::net::IpAddr;

use tabwriter::TabWriter;

use super::{BAD, BOLD, DIM, DOUBTFUL, GOOD, paint, seconds, size};
use crate::base::text::{plural, roughly};
use crate::contract::peers::{Entry, Health, PathTest, PeerRow, StepOutcome};
use crate::contract::report::Cause;

const NOTHING: &str = "-";

/// Takes the rows with the worst first.
pub struct PeerTable<'a>(pub &'a [PeerRow]);

pub struct PathText<'a>(pub &'a PathTest);

/// A row's fields in words.
#[derive(Clone, Copy)]
pub struct PeerWords<'a>(pub &'a PeerRow);

impl PeerWords<'_> {
    /// The peer's host address or, if missing entries leave that unknown, its next hop.
    pub fn host(self) -> String {
        match (self.0.host, self.0.gateway) {
            (None, Some(gateway)) => format!("via {gateway}"),
            (host, _) => or_nothing(host),
        }
    }

    /// `w2 (10.0.0.2)`, or the host alone.
    pub fn named_host(self) -> String {
        match &self.0.node {
            Some(name) => format!("{name} ({})", self.host()),
            None => self.host(),
        }
    }

    /// The cause, where one is known.
    pub fn verdict(self) -> &'static str {
        self.0.cause.map_or(self.0.verdict.into(), Into::into)
    }

    pub fn ranges(self) -> String {
        match &self.0.ranges[..] {
            [first, more @ ..] if !more.is_empty() => format!("{first} +{}", more.len()),
            ranges => or_nothing(ranges.first()),
        }
    }

    pub fn rtt(self) -> String {
        or_nothing(self.0.rtt_seconds.map(seconds).map(roughly))
    }

    /// Every field, a line each.
    pub fn in_full(self) -> String {
        let row = self.0;
        let ranges: Vec<_> = row.ranges.iter().map(ToString::to_string).collect();
        let traffic = |packets, bytes| format!("{}, {}", plural(packets, "packet"), size(bytes));
        let fields = [
            ("host", self.named_host()),
            ("verdict", self.verdict().into()),
            ("device", row.device.clone()),
            ("tunnel address", or_nothing(row.gateway)),
            ("MAC", or_nothing(row.mac.as_ref())),
            ("pod ranges", ranges.join(" ")),
            ("route", row.route.to_string()),
            ("neighbor entry", row.neighbor.to_string()),
            ("FDB entry", row.fdb.to_string()),
            ("sent", traffic(row.tx_packets, row.tx_bytes)),
            ("received", traffic(row.rx_packets, row.rx_bytes)),
            ("round trip", self.rtt()),
        ];
        let lines = fields.map(|(name, value)| format!("{name:<15} {value}\n"));
        lines.concat()
    }

    fn painted_verdict(self) -> String {
        let style = match self.0.verdict {
            Health::Lost => BAD,
            Health::Ok => GOOD,
            Health::Unknown | Health::Direct => DIM,
        };
        paint(style, self.verdict())
    }
}

/// `1 lost, 117 ok`, from rows with the worst first.
pub fn peer_totals(rows: &[PeerRow]) -> String {
    let alike = rows.chunk_by(|a, b| a.verdict == b.verdict);
    let totals = alike.map(|rows| format!("{} {}", rows.len(), rows[0].verdict));
    totals.collect::<Vec<_>>().join(", ")
}

impl Display for PeerTable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.0;
        let Some(first) = rows.first() else {
            return writeln!(f, "no overlay peers in the kernel's tables");
        };
        let has_one_device = rows.iter().all(|row| row.device == first.device);
        let (on, last_column) = if has_one_device {
            (format!(" on {}", first.device), "")
        } else {
            (String::new(), "\tDEVICE")
        };
        // A node may be reached through several devices, and through its witness.
        let hosts = BTreeSet::from_iter(rows.iter().filter_map(|row| row.host));
        let peers = hosts.len() + rows.iter().filter(|row| row.host.is_none()).count();
        let counted = match has_one_device || peers == rows.len() {
            true => plural(rows.len(), "peer"),
            false => format!("{} ways to {}", rows.len(), plural(peers, "peer")),
        };
        let headline = format!("{counted}{on}: {}", peer_totals(rows));
        writeln!(f, "{}\n", paint(BOLD, headline))?;

        let has_names = rows.iter().any(|row| row.node.is_some());
        let first_column = if has_names { "NODE\t" } else { "" };
        let mut table = format!(
            "{first_column}HOST\tVERDICT\tROUTE\tNEIGH\tFDB\tRTT\tSENT\tRECEIVED\tPODS\tMAC{last_column}\n"
        );
        for row in rows {
            let words = PeerWords(row);
            let cells = [
                or_nothing(row.node.as_ref()),
                words.host(),
                words.painted_verdict(),
                entry(row.route),
                entry(row.neighbor),
                entry(row.fdb),
                words.rtt(),
                size(row.tx_bytes),
                size(row.rx_bytes),
                words.ranges(),
                or_nothing(row.mac.as_ref()),
                row.device.clone(),
            ];
            table += &cells[usize::from(!has_names)..cells.len() - usize::from(has_one_device)]
                .join("\t");
            table.push('\n');
        }
        f.write_str(&aligned(&table)?)?;

        let hint = match first.verdict {
            Health::Lost => "to test one step by step",
            Health::Unknown => "unknown means not yet probed; to test one now",
            Health::Ok | Health::Direct => return Ok(()),
        };
        let address = first.host.or(first.gateway);
        let address = address.map_or_else(|| "ADDRESS".into(), |address| address.to_string());
        let hint = format!("{hint}: netvitals peers {address}");
        writeln!(f, "\n{}", paint(DIM, hint))
    }
}

impl Display for PathText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PathTest {
            peer,
            steps,
            mtu,
            pod,
            ..
        } = self.0;
        let words = PeerWords(peer);
        let (host, device) = (words.named_host(), &peer.device);
        let title = match pod {
            Some(pod) if pod.is_local => format!("pod {} on this node:", pod.address),
            Some(pod) => format!("pod {} behind peer {host} on {device}:", pod.address),
            None => format!("peer {host} on {device}:"),
        };
        let verdict = match pod
            .filter(|it| !it.answers && peer.verdict == Health::Ok && peer.cause.is_none())
        {
            Some(pod) if pod.is_local => {
                paint(DOUBTFUL, "not proven; its link and routes are in order")
            }
            Some(_) => paint(DOUBTFUL, "not proven; only its host is reached"),
            None => words.painted_verdict(),
        };
        writeln!(f, "{} {verdict}\n", paint(BOLD, title))?;
        let mut table = String::new();
        for step in steps {
            let outcome = match step.outcome {
                StepOutcome::Passed => paint(GOOD, "ok"),
                StepOutcome::Failed => paint(BAD, "FAILED"),
                StepOutcome::Unanswered | StepOutcome::Pending => paint(DOUBTFUL, "no answer"),
                StepOutcome::Skipped => paint(DIM, "skipped"),
            };
            table += &format!("  {outcome}\t{}\t{}\n", step.name, step.detail);
        }
        f.write_str(&aligned(&table)?)?;
        if let Some(mtu) = mtu {
            let is_limit = peer.cause == Some(Cause::MtuBlackhole);
            let bound = if is_limit { "" } else { "at least " };
            writeln!(f, "\npath MTU between the hosts: {bound}{mtu} bytes")?;
        }
        if let Some(cause) = peer.cause {
            writeln!(f, "\n{DIM}more: netvitals explain {cause}{DIM:#}")?;
        } else if let Some(pod) = pod {
            let proof = match pod.answers {
                true => {
                    "this proves that the host reaches that pod, and not that a pod may use its ports"
                }
                false => "a policy may drop ping and still admit a pod's connections",
            };
            let address = match pod.address {
                IpAddr::V4(address) => address.to_string(),
                IpAddr::V6(address) => format!("[{address}]"),
            };
            let hint =
                format!("{proof}\nto follow one: netvitals why NAMESPACE/POD {address}:PORT");
            writeln!(f, "\n{}", paint(DIM, hint))?;
        }
        Ok(())
    }
}

fn entry(entry: Entry) -> String {
    match entry {
        Entry::Ok => "ok".into(),
        Entry::Missing => paint(BAD, "MISSING"),
        Entry::None => NOTHING.into(),
    }
}

fn or_nothing(value: Option<impl Display>) -> String {
    value.map_or_else(|| NOTHING.into(), |value| value.to_string())
}

/// Turns cells with tabs between them into columns.
fn aligned(table: &str) -> Result<String, fmt::Error> {
    let mut columns = TabWriter::new(Vec::new()).ansi(true);
    columns.write_all(table.as_bytes()).or(Err(fmt::Error))?;
    String::from_utf8(columns.into_inner().or(Err(fmt::Error))?).or(Err(fmt::Error))
}
