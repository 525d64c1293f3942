//! The metrics that describe verdicts and the probe itself. Each watch registers its own counters.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeGaugeValue, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use strum::VariantArray;

use crate::contract::report::{Report, State};
use crate::engine::board::Board;
use crate::engine::losses::Losses;
use crate::sys::bpf::{self as kernel, Hooks};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
const SUBJECTS_PER_CAUSE: usize = 20;

pub fn register(registry: &mut Registry, board: &Arc<Board>, hooks: &Hooks, losses: &Losses) {
    let help = "Records that did not fit in a map, queue or table";
    registry.register("netvitals_events_lost", help, losses.by_source.clone());
    registry.register_collector(Box::new(Verdicts {
        board: Arc::clone(board),
        hooks: hooks.clone(),
        kernel: kernel::release(),
    }));
    registry.register_collector(Box::new(OwnCost));
}

/// The classic text format, which every scraper and `promtool check metrics` read.
///
/// The library writes OpenMetrics, which differs in one way that matters here: it declares a
/// counter without the `_total` of its samples.
pub fn render(registry: &Registry) -> Result<String, fmt::Error> {
    let mut open_metrics = String::new();
    text::encode_registry(&mut open_metrics, registry)?;
    let mut classic = String::with_capacity(open_metrics.len() + 256);
    let mut lines = open_metrics.lines().peekable();
    while let Some(line) = lines.next() {
        let counter = lines
            .peek()
            .and_then(|next| next.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
        if let Some(name) = counter {
            writeln!(
                classic,
                "{}",
                line.replacen(name, &format!("{name}_total"), 1)
            )?;
            writeln!(classic, "# TYPE {name}_total counter")?;
            lines.next();
        } else {
            writeln!(classic, "{line}")?;
        }
    }
    Ok(classic)
}

/// Writes one gauge with a sample for each set of labels.
fn gauge<'a, const N: usize, V: EncodeGaugeValue>(
    encoder: &mut DescriptorEncoder<'_>,
    (name, help): (&str, &str),
    samples: impl IntoIterator<Item = ([(&'a str, &'a str); N], V)>,
) -> fmt::Result {
    let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    samples.into_iter().try_for_each(|(labels, value)| match N {
        0 => metric.encode_gauge(&value),
        _ => metric.encode_family(&labels)?.encode_gauge(&value),
    })
}

#[derive(Debug)]
struct Verdicts {
    board: Arc<Board>,
    hooks: Hooks,
    kernel: String,
}

impl Collector for Verdicts {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (encoder, report) = (&mut encoder, self.board.report());
        let states = report.checks.iter().flat_map(|(check, current)| {
            let sample = move |state: &State| {
                (
                    [("check", check.into()), ("state", state.into())],
                    i64::from(state == current),
                )
            };
            State::VARIANTS.iter().map(sample)
        });
        gauge(
            encoder,
            ("netvitals_status", "1 for the current state of each check."),
            states,
        )?;
        let starting = (report.details.iter())
            .map(|(check, detail)| ([("check", check.into())], i64::from(detail.is_starting)));
        let about = (
            "netvitals_check_starting",
            "1 until a check has had time to find a fault that began before it did.",
        );
        gauge(encoder, about, starting)?;
        encode_findings(encoder, &report)?;
        let stopped = (report.details.iter()).filter_map(|(_, it)| it.stopped_agent.as_deref());
        let about = (
            "netvitals_agent_stopped",
            "1 while the network plugin's agent is not running.",
        );
        gauge(encoder, about, stopped.map(|it| ([("agent", it)], 1i64)))?;

        let evaluated = self
            .board
            .last_evaluation()
            .map_or(0, |moment| moment.wall_time().as_millisecond());
        let about = (
            "netvitals_last_evaluation_timestamp_seconds",
            "When the stalest check last gave a verdict.",
        );
        gauge(encoder, about, [([], evaluated as f64 / 1e3)])?;

        let hooks = self
            .hooks
            .all()
            .into_iter()
            .map(|(hook, failure)| ([("hook", hook)], i64::from(failure.is_none())));
        gauge(
            encoder,
            (
                "netvitals_hook_attached",
                "0 where a signal is lost; the log says why.",
            ),
            hooks,
        )?;

        let build = [
            ("version", env!("CARGO_PKG_VERSION")),
            ("kernel", &self.kernel),
        ];
        gauge(
            encoder,
            (
                "netvitals_build_info",
                "The versions of netvitals and the kernel.",
            ),
            [(build, 1i64)],
        )?;
        gauge(
            encoder,
            ("netvitals_node_info", "The name of this node."),
            [([("node", report.node.as_str())], 1i64)],
        )
    }
}

fn encode_findings(encoder: &mut DescriptorEncoder<'_>, report: &Report) -> fmt::Result {
    let mut shown = Vec::new();
    let (mut omitted, mut starts) = (BTreeMap::new(), BTreeMap::new());
    for alike in report.findings.chunk_by(|a, b| a.cause == b.cause) {
        let cause = alike[0].cause;
        let start = alike.iter().map(|it| it.since.as_second()).min();
        starts.extend(start.map(|it| ([("cause", cause.into())], it)));
        let past_the_cap = alike.len().saturating_sub(SUBJECTS_PER_CAUSE)
            + report.omitted.get(&cause).unwrap_or(&0);
        omitted.insert(
            [("cause", cause.into())],
            i64::try_from(past_the_cap).unwrap_or(i64::MAX),
        );
        shown.extend(alike.iter().take(SUBJECTS_PER_CAUSE).map(|finding| {
            [
                ("check", finding.check.into()),
                ("cause", cause.into()),
                ("subject", finding.subject.as_str()),
                ("locus", finding.locus.into()),
            ]
        }));
    }
    let about = (
        "netvitals_finding_start_timestamp_seconds",
        "When the oldest open finding of each cause began.",
    );
    gauge(encoder, about, starts)?;
    // Subjects that were cut to length may be equal, and a repeated series fails the scrape.
    shown.sort_unstable();
    shown.dedup();
    let findings = shown.into_iter().map(|labels| (labels, 1i64));
    gauge(
        encoder,
        ("netvitals_finding", "1 while a finding is open."),
        findings,
    )?;
    gauge(
        encoder,
        (
            "netvitals_findings_omitted",
            "Open findings past the cap on subjects.",
        ),
        omitted,
    )
}

#[derive(Debug)]
struct OwnCost;

impl Collector for OwnCost {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let cpu = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
        let seconds = std::time::Duration::try_from(cpu)
            .unwrap_or_default()
            .as_secs_f64();
        encoder
            .encode_descriptor(
                "process_cpu_seconds",
                "CPU time used.",
                None,
                MetricType::Counter,
            )?
            .encode_counter::<prometheus_client::encoding::NoLabelSet, _, f64>(&seconds, None)?;
        let memory = procfs::process::Process::myself().and_then(|process| process.statm());
        let resident = memory.map(|memory| ([], (memory.resident * procfs::page_size()) as f64));
        gauge(
            &mut encoder,
            ("process_resident_memory_bytes", "Resident memory."),
            resident,
        )
    }
}
