//! `netvitals top`: checks, findings, peers and running CNI calls, live. It only shows the checks'
//! results, and judges nothing.

mod screen;
mod view;

use std::io::{IsTerminal, stdout};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};

use self::view::{Snapshot, View};
use super::exec_session::{ExecSession, LONGEST_SESSION};
use super::flags::DiagnosisFlags;
use super::interrupt::Interrupt;
use super::monitor::Monitor;
use crate::engine::settings::Purpose;

/// A short hold, as for `check`, because a person is waiting.
const HOLD: Duration = Duration::from_secs(5);
const REFRESH: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    diagnosis: DiagnosisFlags,
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    ensure!(
        stdout().is_terminal(),
        "top needs a terminal (with kubectl exec, add -it); for a pipe, use netvitals check or peers"
    );
    let interrupt = Interrupt::catch()?;
    if let Some(session) = ExecSession::find() {
        session.end_with_client(Some(LONGEST_SESSION))?;
    }
    let monitor = Monitor::start(flags.diagnosis.settings(Purpose::Check, Some(HOLD))?, None)?;
    monitor.wait_until_ready()?;

    let terminal = ratatui::try_init().context("cannot set up the terminal");
    let outcome = terminal.and_then(|terminal| show(terminal, &monitor, &interrupt));
    let restored = ratatui::try_restore().context("cannot restore the terminal");
    outcome.and(restored).map(|()| ExitCode::SUCCESS)
}

fn show(mut terminal: DefaultTerminal, monitor: &Monitor, interrupt: &Interrupt) -> Result<()> {
    let has_colour = anstream::AutoStream::choice(&stdout()) != anstream::ColorChoice::Never;
    let mut view = View::new(snapshot(monitor));
    let mut refreshed = Instant::now();
    while !(view.wants_to_quit || interrupt.has_come() || super::stdout::reader_has_left()) {
        terminal.draw(|frame| screen::draw(frame, &mut view, has_colour))?;
        if event::poll(REFRESH.saturating_sub(refreshed.elapsed()))?
            && let Event::Key(key) = event::read()?
        {
            view.press(key);
        }
        if refreshed.elapsed() >= REFRESH {
            view.refresh(snapshot(monitor));
            refreshed = Instant::now();
        }
    }
    Ok(())
}

fn snapshot(monitor: &Monitor) -> Snapshot {
    Snapshot {
        report: monitor.board.report(),
        peers: monitor.routing.lock().peers(),
        calls: monitor.board.running_calls(),
    }
}

#[cfg(test)]
mod tests;
