//! `netvitals doctor`: whether netvitals can see everything here, and what to do if not. It
//! examines our own view of the host, not the network's health, and sends no probes.

mod host;
mod kernel;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::flags::{Format, NodeFlags};
use super::monitor::Monitor;
use super::stdout;
use crate::base::text::{plural, printable};
use crate::contract::report::State;
use crate::engine::settings::Purpose;
use crate::output::text::style_of;

#[derive(Args)]
pub struct Flags {
    /// The form of the list; json adds what was read from the kernel's BTF
    #[arg(long, short, env = "NETVITALS_OUTPUT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    node: NodeFlags,
}

#[derive(Serialize)]
pub struct Examination {
    items: Vec<Item>,
    /// The field offsets that were read from the kernel's BTF.
    offsets: BTreeMap<&'static str, u32>,
}

#[derive(Serialize)]
struct Item {
    area: &'static str,
    name: &'static str,
    status: Status,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    /// Works, but perhaps not as intended.
    Warning,
    /// Some or all of the observations are missing.
    Problem,
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    let settings = flags.node.settings(Purpose::Check)?;
    let host_root = settings.host_root.clone();
    // The only sure test of a hook is to attach it, as the daemon would. Nothing is sent.
    let started = Monitor::start(settings, None)
        .and_then(|monitor| monitor.wait_until_ready().map(|()| monitor));
    let examination = examine(&host_root, started.as_ref())?;
    match flags.output {
        Format::Text => stdout::print(&examination)?,
        Format::Json => stdout::print_json(&examination)?,
    }
    Ok(u8::from(examination.count(Status::Problem) > 0).into())
}

pub fn examine(host_root: &Path, started: Result<&Monitor, &anyhow::Error>) -> Result<Examination> {
    let mut items = vec![kernel::version(), kernel::types()];
    items.extend(kernel::missing_vxlan(host_root));
    items.extend(kernel::rights()?);
    items.extend(host::view(host_root));
    items.extend(kernel::hooks(started.map(|monitor| &monitor.hooks)));
    let offsets = started.map(|it| it.offsets.clone()).unwrap_or_default();
    Ok(Examination { items, offsets })
}

impl Item {
    fn ok(area: &'static str, name: &'static str, detail: impl Display) -> Self {
        Self {
            area,
            name,
            status: Status::Ok,
            detail: printable(detail.to_string(), 500),
            remedy: None,
        }
    }

    fn warning(self, remedy: &'static str) -> Self {
        Self {
            status: Status::Warning,
            remedy: Some(remedy),
            ..self
        }
    }

    fn problem(self, remedy: &'static str) -> Self {
        Self {
            status: Status::Problem,
            remedy: Some(remedy),
            ..self
        }
    }
}

impl Examination {
    fn count(&self, status: Status) -> usize {
        self.items
            .iter()
            .filter(|item| item.status == status)
            .count()
    }
}

impl Display for Examination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match [Status::Problem, Status::Warning].map(|status| self.count(status)) {
            [0, 0] => writeln!(f, "netvitals can see everything here"),
            [0, warnings] => writeln!(
                f,
                "netvitals can run here, with {}",
                plural(warnings, "warning")
            ),
            [problems, _] => writeln!(
                f,
                "netvitals cannot see everything here: {}",
                plural(problems, "problem")
            ),
        }?;
        for area in self.items.chunk_by(|a, b| a.area == b.area) {
            writeln!(f, "\n{}", area[0].area)?;
            for item in area {
                let (word, style) = match item.status {
                    Status::Ok => ("ok", style_of(State::Ok)),
                    Status::Warning => ("warning", style_of(State::Degraded)),
                    Status::Problem => ("PROBLEM", style_of(State::Failed)),
                };
                writeln!(
                    f,
                    "  {style}{word:<8}{style:#} {:<20} {}",
                    item.name, item.detail
                )?;
                if let Some(remedy) = item.remedy {
                    writeln!(f, "{:11}next: {remedy}", "")?;
                }
            }
        }
        Ok(())
    }
}
