//! What `top` shows, and how keys move through it.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::base::text::roughly;
use crate::contract::peers::PeerRow;
use crate::contract::report::Report;
use crate::engine::board::RunningCall;
use crate::output::text::{FindingText, PeerWords, RunbookEntry};

const PAGE: isize = 10;

pub struct Snapshot {
    pub report: Report,
    pub peers: Vec<PeerRow>,
    pub calls: Vec<RunningCall>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pane {
    Findings,
    Peers,
    Calls,
}

/// The selected row of a pane, and the first visible row.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub chosen: usize,
    pub top: usize,
}

/// The full text of one row. It is not refreshed, so that it can be read and copied.
pub struct Details {
    pub text: String,
    pub scroll: usize,
}

pub struct View {
    pub snapshot: Snapshot,
    pub cursors: [Cursor; 3],
    pub details: Option<Details>,
    pub wants_to_quit: bool,
    wanted: Pane,
}

impl Pane {
    pub const ALL: [Self; 3] = [Self::Findings, Self::Peers, Self::Calls];

    /// The pane that comes `steps` panes later, wrapping around.
    fn after(self, steps: usize) -> Self {
        Self::ALL[(self as usize + steps) % Self::ALL.len()]
    }
}

impl View {
    pub fn new(snapshot: Snapshot) -> Self {
        Self {
            snapshot,
            cursors: Default::default(),
            details: None,
            wants_to_quit: false,
            wanted: Pane::Findings,
        }
    }

    pub fn refresh(&mut self, snapshot: Snapshot) {
        self.snapshot = snapshot;
        for pane in Pane::ALL {
            self.move_cursor(pane, 0);
        }
    }

    pub fn rows(&self, pane: Pane) -> usize {
        match pane {
            Pane::Findings => self.snapshot.report.findings.len(),
            Pane::Peers => self.snapshot.peers.len(),
            Pane::Calls => self.snapshot.calls.len(),
        }
    }

    /// The pane that receives the keys. Empty panes are skipped.
    pub fn focus(&self) -> Pane {
        let mut panes = (0..Pane::ALL.len()).map(|steps| self.wanted.after(steps));
        let filled = panes.find(|&pane| self.rows(pane) > 0);
        filled.unwrap_or(self.wanted)
    }

    pub fn press(&mut self, key: KeyEvent) {
        let is_control = key.modifiers.contains(KeyModifiers::CONTROL);
        match key.code {
            KeyCode::Char('c') if is_control => self.wants_to_quit = true,
            KeyCode::Enter | KeyCode::Esc | KeyCode::Char('q') if self.details.is_some() => {
                self.details = None;
            }
            KeyCode::Esc | KeyCode::Char('q') => self.wants_to_quit = true,
            KeyCode::Enter => {
                self.details = self.describe().map(|text| Details { text, scroll: 0 })
            }
            KeyCode::Tab => self.wanted = self.focus().after(1),
            KeyCode::Up | KeyCode::Char('k') => self.scroll(-1),
            KeyCode::Down | KeyCode::Char('j') => self.scroll(1),
            KeyCode::PageUp => self.scroll(-PAGE),
            KeyCode::PageDown | KeyCode::Char(' ') => self.scroll(PAGE),
            KeyCode::Home | KeyCode::Char('g') => self.scroll(isize::MIN),
            KeyCode::End | KeyCode::Char('G') => self.scroll(isize::MAX),
            _ => {}
        }
    }

    fn scroll(&mut self, rows: isize) {
        match &mut self.details {
            Some(details) => details.scroll = details.scroll.saturating_add_signed(rows),
            None => {
                self.wanted = self.focus();
                self.move_cursor(self.wanted, rows);
            }
        }
    }

    fn move_cursor(&mut self, pane: Pane, rows: isize) {
        let last = self.rows(pane).saturating_sub(1);
        let chosen = &mut self.cursors[pane as usize].chosen;
        *chosen = chosen.saturating_add_signed(rows).min(last);
    }

    fn describe(&self) -> Option<String> {
        let (pane, snapshot) = (self.focus(), &self.snapshot);
        let index = self.cursors[pane as usize].chosen;
        Some(match pane {
            Pane::Findings => {
                let finding = snapshot.report.findings.get(index)?;
                let (cause, subject) = (finding.cause, &finding.subject);
                let (found, entry) = (FindingText(finding), RunbookEntry(cause));
                let text = format!("{cause}  {subject}\n{found}\nRunbook: {entry}");
                anstream::adapter::strip_str(&text).to_string()
            }
            Pane::Peers => PeerWords(snapshot.peers.get(index)?).in_full(),
            Pane::Calls => {
                let call = snapshot.calls.get(index)?;
                let (command, pod, age) = (call.command, &call.pod, roughly(call.age));
                format!(
                    "{command} for {pod}, running for {age}\n  {}",
                    activity(call)
                )
            }
        })
    }
}

/// `bridge > host-local (pid 7) waits for the lock …`.
pub fn activity(call: &RunningCall) -> String {
    let orphan = if call.is_orphaned { "orphaned: " } else { "" };
    let (chain, waiting) = (call.chain.join(" > "), call.waiting.as_deref());
    format!(
        "{orphan}{chain} (pid {}) {}",
        call.pid,
        waiting.unwrap_or_default()
    )
}
