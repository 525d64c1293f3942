//! The inputs of every format of recordings still fit the checks' types.
//!
//! tests/stored/inputs-format-N.jsonl has a line for each shape of input that format N has and no
//! earlier one had. A new kind of input gets a line in the file of the present format.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{etcd, routing, services, setup};
use crate::contract::migration::recording::{FORMAT, upgrade};
use crate::contract::report::Check;

fn upgraded_inputs(check: Check) -> Vec<Value> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored");
    let mut inputs = Vec::new();
    for format in 1..=FORMAT {
        let file = folder.join(format!("inputs-format-{format}.jsonl"));
        for line in fs::read_to_string(file).unwrap().lines() {
            let mut line = line.as_bytes().to_vec();
            upgrade(format, &mut line);
            let line: Value = serde_json::from_slice(&line).unwrap();
            inputs.extend(line.get(check.to_string()).map(|it| it[1].clone()));
        }
    }
    inputs
}

/// An optional field reads the same whether it is null or absent.
fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Array(elements) => elements.iter().map(without_nulls).collect(),
        Value::Object(fields) => (fields.iter())
            .filter(|(_, it)| !it.is_null())
            .map(|(name, it)| (name.clone(), without_nulls(it)))
            .collect(),
        other => other.clone(),
    }
}

fn assert_every_kind_is_read_whole<Input: Serialize + DeserializeOwned>(check: Check) {
    let mut kinds = BTreeSet::new();
    for stored in upgraded_inputs(check) {
        let input = Input::deserialize(&stored).unwrap_or_else(|it| panic!("{it}: {stored}"));
        let written = serde_json::to_value(input).unwrap();
        assert_eq!(without_nulls(&written), without_nulls(&stored));
        let with_data = || stored.as_object()?.keys().next().cloned();
        kinds.extend(with_data().or_else(|| stored.as_str().map(String::from)));
    }
    // serde's error lists the names of all variants, after the unknown one.
    let error = Input::deserialize(Value::from("?"))
        .err()
        .unwrap()
        .to_string();
    let names = error.split('`').skip(3).step_by(2);
    assert_eq!(kinds, names.map(String::from).collect());
}

#[test]
fn every_kind_of_input_of_every_format_is_read_whole() {
    assert_every_kind_is_read_whole::<routing::state::Input>(Check::Routing);
    assert_every_kind_is_read_whole::<setup::state::Input>(Check::Setup);
    assert_every_kind_is_read_whole::<etcd::state::Input>(Check::Etcd);
    assert_every_kind_is_read_whole::<services::state::Input>(Check::Services);
}
