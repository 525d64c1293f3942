//! The list of Nodes as the API server prints it. Compressed, it is a hundredth of the size of the
//! objects.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::base::text::printable;
use crate::checks::routing::topology::roster::{ListedNode, MAX_NODES};

const LONGEST_NAME: usize = 253;
/// The columns that are read, with their positions. Rows are decoded before the header is checked.
const COLUMNS: [(usize, &str); 5] = [
    (0, "Name"),
    (1, "Status"),
    (5, "Internal-IP"),
    (6, "External-IP"),
    (7, "OS-Image"),
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Table {
    column_definitions: Vec<Column>,
    rows: Option<Vec<Row>>,
}

#[derive(Deserialize)]
struct Column {
    name: String,
}

#[derive(Deserialize)]
#[serde(try_from = "Cells")]
struct Row(ListedNode);

#[derive(Deserialize)]
struct Cells {
    cells: Vec<Cell>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Cell {
    Text(String),
    Other(IgnoredAny),
}

impl TryFrom<Cells> for Row {
    type Error = &'static str;

    fn try_from(Cells { cells }: Cells) -> Result<Self, Self::Error> {
        let [name, status, internal, external, system] =
            COLUMNS.map(|(at, _)| match cells.get(at) {
                Some(Cell::Text(text)) => Ok(text.as_str()),
                _ => Err("a row lacks a column"),
            });
        let addresses = [internal?, external?].into_iter();
        Ok(Self(ListedNode {
            name: printable(name?, LONGEST_NAME).into(),
            addresses: addresses.filter_map(|it| it.parse().ok()).collect(),
            is_ready: status?.split(',').next() == Some("Ready"),
            is_windows: system?.starts_with("Windows"),
        }))
    }
}

impl Table {
    pub fn nodes(self) -> Result<Vec<ListedNode>> {
        for (at, name) in COLUMNS {
            let column = self.column_definitions.get(at);
            let is_in_place = column.is_some_and(|it| it.name == name);
            ensure!(is_in_place, "the table's column {} is not {name}", at + 1);
        }
        let rows = self.rows.unwrap_or_default();
        ensure!(rows.len() <= MAX_NODES, "there are over {MAX_NODES}");
        Ok(rows.into_iter().map(|Row(node)| node).collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const HEADER: &str = "Name Status Roles Age Version Internal-IP External-IP OS-Image Later";

    fn nodes(header: &str, rows: &[Value]) -> Result<Vec<ListedNode>> {
        let columns = Vec::from_iter(header.split(' ').map(|name| json!({"name": name})));
        let rows = Vec::from_iter(rows.iter().map(|cells| json!({"cells": cells})));
        serde_json::from_value::<Table>(json!({"columnDefinitions": columns, "rows": rows}))?
            .nodes()
    }

    fn row(name: &str, status: &str) -> Value {
        let system = "Windows Server 2022 Datacenter";
        json!([name, status, "", "", "", "fd00::7", "<none>", system, 7])
    }

    #[test]
    fn a_cordoned_node_is_ready_and_a_name_stays_text() {
        let rows = [
            row("w\x1b[2J", "Ready,SchedulingDisabled"),
            row("w2", "NotReady"),
        ];
        let nodes = nodes(HEADER, &rows).unwrap();
        let first = ListedNode {
            name: "w\\u{1b}[2J".into(),
            addresses: ["fd00::7".parse().unwrap()].into(),
            is_ready: true,
            is_windows: true,
        };
        assert_eq!((&nodes[0], nodes[1].is_ready), (&first, false));
    }

    #[test]
    fn another_table_is_refused() {
        let error = |header: &str, rows: &[Value]| nodes(header, rows).unwrap_err().to_string();
        let moved = HEADER.replace("Roles ", "");
        assert!(error(&moved, &[]).contains("is not Internal-IP"));
        assert!(error(HEADER, &[json!(["w1"])]).contains("lacks a column"));
        assert!(error(HEADER, &vec![row("w", "Ready"); MAX_NODES + 1]).contains("over 20000"));
    }
}
