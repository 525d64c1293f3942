//! The table of who reaches whom.

use super::*;

fn cell(found: &Overview, from: &str, to: &str) -> Cell {
    let place = |name| {
        (found.reach.groups.iter())
            .position(|it| it.name == name)
            .unwrap()
    };
    found.reach.cells[place(from)][place(to)]
}

#[test]
fn a_one_way_loss_is_shown_one_way() {
    let of_a_pair = Scene::of(4)
        .apart(1..=1, 2..=2, "tunnel_blocked")
        .hears(1..=1);
    let of_a_node = || {
        Scene::of(4)
            .loses_all(1..=1, "tunnel_blocked")
            .loses(2..=4, 1..=1, "tunnel_blocked")
    };
    for (scene, from, to) in [
        (of_a_pair, "n1", "n2"),
        (of_a_node().hears(1..=1), "n1", "n2"),
        (of_a_node().hears(2..=4), "n2", "n1"),
    ] {
        let found = scene.overview();
        assert_eq!(
            (cell(&found, from, to), cell(&found, to, from)),
            (Cell::Lost(1), Cell::NoFinding)
        );
    }
}

#[test]
fn nodes_without_a_verdict_do_not_hide_among_healthy_ones() {
    let blind = |report: &mut Value| report["details"]["routing"]["blind"] = json!(["no hook"]);
    let found = Scene::of(40).edit(1..=10, blind).overview();
    let (blind, others) = ("10 nodes without a verdict", "30 other nodes");
    assert_eq!(
        (cell(&found, blind, others), cell(&found, others, others)),
        (Cell::Unknown, Cell::NoFinding)
    );
}

#[test]
fn the_view_of_one_node_numbers_only_its_own_incidents() {
    let scene = Scene::of(6)
        .dead(1..=1)
        .apart(4..=4, 5..=5, "tunnel_blocked");
    let scene = scene.edit(4..=4, |report| {
        drop(report["findings"].as_array_mut().unwrap().remove(0))
    });
    let found = Fleet::new(scene.gathered(), at(0))
        .overview(Some("n4"))
        .unwrap();
    assert_eq!(brief(&found.incidents), ["Path tunnel_blocked n4 n5"]);
    let numbered = found
        .reach
        .groups
        .iter()
        .filter_map(|it| Some((&*it.name, it.incident?)));
    assert_eq!(Vec::from_iter(numbered), [("n4", 0), ("n5", 0)]);
}
