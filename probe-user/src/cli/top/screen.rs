//! Draws `top`. Only the rows that fit are formatted, however many peers there are.

use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, TableState};
use strum::VariantArray;

use super::view::{Cursor, Details, Pane, Snapshot, View, activity};
use crate::base::text::roughly;
use crate::contract::peers::Health;
use crate::contract::report::{Check, Report, State};
use crate::output::text::{PeerWords, ReportText, between, peer_totals, size, state_word};

/// At 80x24, this leaves six rows for peers when the other two panes are full.
const MAX_SIDE_ROWS: usize = 4;

pub fn draw(frame: &mut Frame, view: &mut View, has_colour: bool) {
    let [head, body, foot] = Layout::vertical([Length(4), Fill(1), Length(1)]).areas(frame.area());
    frame.render_widget(checks(&view.snapshot.report), head);
    let keys = if let Some(details) = &mut view.details {
        draw_details(frame, body, details);
        "Up/Down scroll   Enter back"
    } else {
        draw_panes(frame, body, view);
        "Up/Down choose   Enter details   Tab next pane   q quit"
    };
    frame.render_widget(Line::from(keys).dim(), foot);
    if !has_colour {
        for cell in &mut frame.buffer_mut().content {
            cell.set_fg(Color::Reset);
        }
    }
}

fn checks(report: &Report) -> Paragraph<'_> {
    let checks = Check::VARIANTS;
    let headline = ReportText { report, checks }.headline();
    let mut lines = vec![Line::from(format!("{}: {headline}", report.node)).bold()];
    for (check, detail) in report.details.iter() {
        let state = report.checks[check];
        let style = match state {
            State::Ok => Style::new().green(),
            State::Degraded => Style::new().yellow().bold(),
            State::Failed => Style::new().red().bold(),
            State::Unknown => Style::new().dim(),
        };
        lines.push(Line::from(vec![
            format!("{check:<9}").into(),
            Span::styled(format!("{:<10}", state_word(state)), style),
            detail.blind.first().unwrap_or(&detail.summary).into(),
        ]));
    }
    Paragraph::new(lines)
}

fn draw_details(frame: &mut Frame, area: Rect, details: &mut Details) {
    let block = Block::new().borders(Borders::TOP);
    let wrap = |line| {
        let options = textwrap::Options::new(area.width.max(8).into());
        textwrap::wrap(line, options.subsequent_indent("    "))
    };
    let lines: Vec<_> = details.text.lines().flat_map(wrap).collect();
    let hidden = lines.len().saturating_sub(block.inner(area).height.into());
    details.scroll = details.scroll.min(hidden);
    let shown: Vec<_> = lines
        .into_iter()
        .skip(details.scroll)
        .map(Line::from)
        .collect();
    frame.render_widget(Paragraph::new(shown).block(block), area);
}

fn draw_panes(frame: &mut Frame, area: Rect, view: &mut View) {
    let side = |pane| Length(1 + view.rows(pane).min(MAX_SIDE_ROWS) as u16);
    let heights = [side(Pane::Findings), Fill(1), side(Pane::Calls)];
    let areas: [Rect; 3] = Layout::vertical(heights).areas(area);
    for (pane, area) in Pane::ALL.into_iter().zip(areas) {
        let (rows, has_focus) = (view.rows(pane), pane == view.focus());
        let titles = if pane == Pane::Peers { 2 } else { 1 };
        let cursor = &mut view.cursors[pane as usize];
        let visible = scroll_to_cursor(cursor, rows, area.height.saturating_sub(titles).into());
        let snapshot = &view.snapshot;
        let (title, table) = match pane {
            Pane::Findings => ("Findings".into(), findings(&snapshot.report, visible)),
            Pane::Peers if rows == 0 => ("Peers".into(), Table::default()),
            Pane::Peers => (
                format!("Peers: {}", peer_totals(&snapshot.peers)),
                peers(snapshot, visible),
            ),
            Pane::Calls => ("Running CNI calls".into(), calls(snapshot, visible)),
        };
        let block = Block::new().borders(Borders::TOP);
        let block = match rows {
            0 => block.title(format!("{title}: none ")),
            _ => block
                .title(format!("{title} ").bold())
                .title(Line::from(format!(" {} of {rows}", cursor.chosen + 1)).right_aligned()),
        };
        let chosen = has_focus.then(|| cursor.chosen - cursor.top);
        frame.render_stateful_widget(
            table
                .block(block)
                .row_highlight_style(Style::new().reversed()),
            area,
            &mut TableState::new().with_selected(chosen),
        );
    }
}

/// Scrolls just enough to keep the selected row visible, and returns the visible rows.
fn scroll_to_cursor(cursor: &mut Cursor, rows: usize, room: usize) -> Range<usize> {
    let lowest = (cursor.chosen + 1).saturating_sub(room);
    let top = cursor.top.max(lowest).min(rows.saturating_sub(room));
    cursor.top = top.min(cursor.chosen);
    cursor.top..rows.min(cursor.top + room)
}

fn findings(report: &Report, visible: Range<usize>) -> Table<'static> {
    let rows = report.findings[visible].iter().map(|finding| {
        let age = roughly(between(finding.since, report.time));
        let cells = [finding.cause.to_string(), age, finding.summary.clone()];
        (cells, Style::new())
    });
    table(None, rows)
}

fn peers(snapshot: &Snapshot, visible: Range<usize>) -> Table<'static> {
    let rows = snapshot.peers[visible].iter().map(|row| {
        let words = PeerWords(row);
        let cells = [
            row.node.clone().unwrap_or_else(|| words.host()),
            words.verdict().into(),
            words.rtt(),
            size(row.tx_bytes),
            size(row.rx_bytes),
            words.ranges(),
        ];
        let style = match row.verdict {
            Health::Lost => Style::new().red().bold(),
            Health::Ok => Style::new(),
            Health::Unknown | Health::Direct => Style::new().dim(),
        };
        (cells, style)
    });
    table(
        Some(["HOST", "VERDICT", "RTT", "SENT", "RECEIVED", "PODS"]),
        rows,
    )
}

fn calls(snapshot: &Snapshot, visible: Range<usize>) -> Table<'static> {
    let rows = snapshot.calls[visible].iter().map(|call| {
        let (command, age) = (call.command.to_string(), roughly(call.age));
        (
            [age, command, call.pod.clone(), activity(call)],
            Style::new(),
        )
    });
    table(None, rows)
}

/// Each column is as wide as its text, and the last takes what is left.
fn table<const COLUMNS: usize>(
    header: Option<[&'static str; COLUMNS]>,
    rows: impl Iterator<Item = ([String; COLUMNS], Style)>,
) -> Table<'static> {
    const WIDEST: usize = 39;
    let rows: Vec<_> = rows.collect();
    let width = |column: usize| -> Constraint {
        let texts = rows.iter().map(|(cells, _)| cells[column].as_str());
        let texts = texts.chain(header.map(|header| header[column]));
        let widest = texts.map(|text| text.chars().count()).max().unwrap_or(0);
        Length(widest.min(WIDEST) as u16)
    };
    let widths: Vec<_> = (0..COLUMNS - 1).map(width).chain([Fill(1)]).collect();
    let rows = rows
        .into_iter()
        .map(|(cells, style)| Row::new(cells).style(style));
    let table = Table::new(rows, widths).column_spacing(2);
    match header {
        Some(header) => table.header(Row::new(header).dim()),
        None => table,
    }
}
