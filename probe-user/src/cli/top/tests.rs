use std::time::Duration;

use insta::assert_snapshot;
use proptest::prelude::*;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;
use ratatui::style::Color;

use super::screen;
use super::view::{Snapshot, View};
use crate::contract::event::Verb;
use crate::contract::report::samples;
use crate::engine::board::RunningCall;

const KEYS: [KeyCode; 7] = [
    KeyCode::Up,
    KeyCode::Down,
    KeyCode::PageDown,
    KeyCode::Home,
    KeyCode::End,
    KeyCode::Tab,
    KeyCode::Enter,
];

fn troubled(peers: u16) -> Snapshot {
    let call = RunningCall {
        pod: "shop/web-0".into(),
        command: Verb::Add,
        chain: vec!["bridge".into(), "host-local".into()],
        pid: 902,
        age: Duration::from_secs(3),
        waiting: Some("waits for a lock".into()),
        is_orphaned: false,
    };
    Snapshot {
        report: samples::degraded(),
        peers: samples::peers(peers),
        calls: vec![call],
    }
}

fn drawn(view: &mut View, (width, height): (u16, u16), has_colour: bool) -> TestBackend {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    let draw = |frame: &mut ratatui::Frame| screen::draw(frame, view, has_colour);
    terminal.draw(draw).unwrap();
    terminal.backend().clone()
}

#[test]
fn five_thousand_peers_at_80_by_24() {
    assert_snapshot!(drawn(&mut View::new(troubled(5000)), (80, 24), true));
}

#[test]
fn details_of_a_peer() {
    let mut view = View::new(troubled(3));
    view.press(KeyCode::Tab.into());
    view.press(KeyCode::Enter.into());
    assert_snapshot!(drawn(&mut view, (50, 18), true));
}

#[test]
fn without_colour_no_cell_has_any() {
    let mut view = View::new(troubled(3));
    for has_colour in [true, false] {
        let screen = drawn(&mut view, (80, 24), has_colour);
        let mut cells = screen.buffer().content.iter();
        assert_eq!(cells.any(|cell| cell.fg != Color::Reset), has_colour);
    }
}

proptest! {
    #![proptest_config(crate::base::seeded(32))]

    #[test]
    fn the_last_peer_can_be_reached_after_any_keys_sizes_and_changes(
        steps in prop::collection::vec((0..KEYS.len(), 0..90u16, 0..30u16, 0..40u16), 0..12),
    ) {
        let mut view = View::new(troubled(40));
        for (key, width, height, peers) in steps {
            view.press(KEYS[key].into());
            view.refresh(troubled(peers));
            drawn(&mut view, (width, height), true);
        }
        view.details = None;
        view.refresh(Snapshot { report: samples::healthy(), calls: vec![], ..troubled(40) });
        view.press(KeyCode::End.into());
        let screen = drawn(&mut view, (80, 24), true).to_string();
        prop_assert!(screen.contains("40 of 40") && screen.contains("10.0.0.41 "), "{screen}");
    }
}
