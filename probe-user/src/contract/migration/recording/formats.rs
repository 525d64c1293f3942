//! How each format of recordings differs from the one before. A released format's list never changes.

use serde_json::{Value, json};

use super::{Change, Edit};

/// The edits that lead to format 2, then to format 3, and so on. Each list is applied in its order,
/// so it renames what is inside a thing before it renames the thing.
pub(super) const FORMATS: [&[Edit]; 5] = [
    TO_FORMAT_2,
    TO_FORMAT_3,
    TO_FORMAT_4,
    TO_FORMAT_5,
    TO_FORMAT_6,
];

/// Format 1 let a field be absent if it was newer than its input.
const TO_FORMAT_2: &[Edit] = &[
    add("routing/change|snapshot_entry/route/route", "protocol", "0"),
    add("routing/change|snapshot_entry/route_gone", "protocol", "0"),
    add("routing/answered|lost/1", "flow", "0"),
    add(
        "routing/sysctls/1",
        "ignores_arp_for_other_devices",
        "false",
    ),
    add("routing/flannel", "masquerades", "false"),
    add(
        "setup/survey/files|kubelets_files/config/valid",
        "name",
        r#""""#,
    ),
    add("setup/survey/leases", "bridge_addresses", "[]"),
    remove("setup/survey", "proxies"),
    add("etcd/sockets/sockets", "backlogs", "{}"),
    add("etcd/sockets/sockets", "callers", "[]"),
    add("etcd/sockets/sockets/connections/*", "bytes_sent", "0"),
    add("etcd/sockets/sockets/connections/*", "bytes_received", "0"),
    add("etcd/manifests/*", "absent_addresses", "[]"),
    add("etcd/manifests/*", "missing_files", "[]"),
    add("etcd/manifests/*", "membership", NO_MEMBERSHIP),
];

const TO_FORMAT_3: &[Edit] = &[
    rename("routing", "sampling", "capturing"),
    rename("routing", "sampling_pods", "capturing_pods"),
    add("routing/nat", "marks_every_source", "false"),
    rename("setup/process/action", "stray", "orphaned_delegate"),
    rename("etcd/activity", "happening", "event"),
    rename("etcd/sockets/sockets", "callers", "inbound_peers"),
];

const TO_FORMAT_4: &[Edit] = &[
    convert("routing/traffic/2", syns_to_outcome),
    convert("routing/skimming/1", |it| *it = (*it == false).into()),
    rename("routing", "skimming", "capturing"),
];

/// It only adds the lines of `services`.
const TO_FORMAT_5: &[Edit] = &[];

const TO_FORMAT_6: &[Edit] = &[add("etcd/activity", "bytes_received", "0")];

/// A second with SYNs and no SYN-ACK is one of unanswered connects.
fn syns_to_outcome(activity: &mut Value) {
    let connects = match (
        activity["syn_acks"].as_bool(),
        activity["syns_sent"].as_u64(),
    ) {
        (Some(true), _) => json!(["connected", 1]),
        (_, Some(syns @ 1..)) => json!(["unanswered", syns]),
        _ => Value::Null,
    };
    *activity = json!({
        "is_heard": activity["heard"],
        "connects": connects,
        "has_acks": activity["acks"],
        "has_adverts": activity["adverts"],
        "has_resets": activity["resets"],
    });
}

const NO_MEMBERSHIP: &str = r#"{"members": [], "advertised": [], "absent_addresses": [], "listening": [], "joins_a_cluster": false}"#;

const fn add(path: &'static str, field: &'static str, json: &'static str) -> Edit {
    let change = Change::Add(field, json);
    Edit { path, change }
}

const fn convert(path: &'static str, convert: fn(&mut Value)) -> Edit {
    let change = Change::Convert(convert);
    Edit { path, change }
}

const fn remove(path: &'static str, field: &'static str) -> Edit {
    let change = Change::Remove(field);
    Edit { path, change }
}

const fn rename(path: &'static str, old: &'static str, new: &'static str) -> Edit {
    let change = Change::Rename(old, new);
    Edit { path, change }
}
