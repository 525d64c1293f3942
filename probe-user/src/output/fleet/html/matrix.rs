//! Who reaches whom.

use maud::{Markup, html};

use super::incident::badge;
use crate::fleet::{Cell, Reach};

pub fn matrix(Reach { groups, cells }: &Reach) -> Markup {
    // There are never more groups than letters.
    let letters = || ('A'..='Z').zip(groups);
    html! {
        table.reach style={ "--columns: " (groups.len()) } {
            tr {
                th.corner { "from ↓  to →" }
                @for (letter, group) in letters() { th scope="col" title=(group.name) { (letter) } }
            }
            @for ((letter, from), row) in letters().zip(cells) {
                tr {
                    th scope="row" title=(from.examples) {
                        b { (letter) } " " (from.name)
                        @if let Some(index) = from.incident {
                            " " (badge(index))
                        }
                    }
                    @for (it, to) in row.iter().zip(groups) {
                        @let (class, text) = cell(*it, from.size);
                        td class=(class) title={ (from.name) " to " (to.name) } { (text) }
                    }
                }
            }
        }
        p.legend {
            span.lost { "✕" } " lost " span.impaired { "~" } " some packets lost "
            span.fine { "·" } " no finding " span.unknown { "?" } " not known"
            br;
            "A number counts the row's nodes that have lost a node of the column."
        }
    }
}

fn cell(cell: Cell, nodes: usize) -> (&'static str, String) {
    match (cell, nodes) {
        (Cell::Same, _) => ("same", String::new()),
        (Cell::NoFinding, _) => ("fine", "·".into()),
        (Cell::Unknown, _) => ("unknown", "?".into()),
        (Cell::Impaired(_), 1) => ("impaired", "~".into()),
        (Cell::Impaired(count), _) => ("impaired", format!("~{count}")),
        (Cell::Lost(_), 1) => ("lost", "✕".into()),
        (Cell::Lost(count), _) if count * 2 < nodes => ("lost few", count.to_string()),
        (Cell::Lost(count), _) => ("lost", count.to_string()),
    }
}
