use std::fs;

use proptest::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::checks::setup::state::{AddressRange, PoolConfig};

const LIST: &str = r#"{"cniVersion": "1.0.0", "name": "cbr0", "plugins": [
    {"type": "flannel", "subnetFile": "/run/lease.env", "delegate": {"hairpinMode": true}},
    {"type": "portmap"}]}"#;

fn parsed(name: &str, text: &str) -> Result<Network, String> {
    parse(Path::new(name), text.as_bytes(), |_| Vec::new())
}

fn found(files: &[(&str, &str)], on_invalid: OnInvalid) -> Config {
    let host = TempDir::new().unwrap();
    for (path, text) in files {
        let path = host.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let folders = ["/first", "/second"].map(PathBuf::from);
    let choice = Choice {
        on_invalid,
        network_name: None,
        has_its_plugins: &|_| true,
    };
    find(&HostRoot::open(&host).unwrap(), &folders, &choice)
}

fn chosen(config: Config) -> PathBuf {
    match config {
        Config::Valid(network) => network.file,
        other => panic!("no network in {other:?}"),
    }
}

#[test]
fn flannel_needs_its_default_delegates() {
    let network = parsed("a.conflist", LIST).unwrap();
    assert_eq!(network.plugins, ["flannel", "portmap"]);
    assert_eq!(network.delegates, ["bridge", "host-local"]);
    assert_eq!(network.subnet_file, Some("/run/lease.env".into()));
}

#[test]
fn an_ipam_type_is_a_program_only_for_plugins_known_to_run_it() {
    let delegates = |text| parsed("a.conf", text).unwrap().delegates;
    let ptp = r#"{"Type": "ptp", "ipam": {"type": "dhcp"}}"#;
    let azure = r#"{"type": "azure-vnet", "ipam": {"type": "azure-cns"}}"#;
    assert_eq!(delegates(ptp), ["dhcp"]);
    assert!(delegates(azure).is_empty());
}

#[test]
fn each_rejection_names_its_fault() {
    let nested = "[".repeat(100_000);
    for (name, text, fault) in [
        ("a.conf", " \r\n", "is empty"),
        ("a.conf", LIST, "is not named .conflist"),
        ("a.json", "\u{feff}{}", "byte-order mark"),
        ("a.json", "[]", "is not a JSON object"),
        ("a.json", "{}", "no \"type\""),
        ("a.json", &nested, "EOF while parsing"),
        ("a.conflist", &LIST[..70], "at line 2"),
        ("a.conflist", r#"{"type": "ptp"}"#, "no \"name\""),
        ("a.conflist", r#"{"name": "n"}"#, "no \"plugins\""),
        ("a.conflist", r#"{"cniVersion": 1.0}"#, "not a string"),
        ("a.conflist", r#"{"disableCheck": 1}"#, "disableCheck"),
        ("a.conf", r#"{"type": "/opt/cni/bin/ptp"}"#, "is a path"),
        (
            "a.conf",
            r#"{"type": "ptp", "ipam": "dhcp"}"#,
            "\"ipam\" that is not an object",
        ),
        (
            "a.conf",
            r#"{"type": "ptp", "DNS": {"search": "a"}}"#,
            "dns.search",
        ),
        (
            "a.conf",
            r#"{"type": "ptp", "capabilities": {"portMappings": "true"}}"#,
            "portMappings",
        ),
        (
            "a.conf",
            r#"{"type": "ptp", "capabilities": {"own": 1}}"#,
            "not all true or false",
        ),
    ] {
        let error = parsed(name, text).unwrap_err();
        assert!(error.contains(fault), "{error}, not {fault}");
    }
}

#[test]
fn the_first_file_by_name_wins_whatever_its_ending() {
    let files = [
        ("first/README", ""),
        ("second/00-folder.conf/x", ""),
        ("second/05-old.conflist.bak", ""),
        ("second/10-a.json", r#"{"name": "a", "type": "ptp"}"#),
        ("second/9-b.conflist", LIST),
    ];
    let config = found(&files, OnInvalid::GiveUp);
    assert_eq!(chosen(config), Path::new("/second/10-a.json"));
}

#[test]
fn null_is_accepted_for_any_field() {
    let text = r#"{"type": "ptp", "ipam": null, "capabilities": {"mac": null}, "dns": {"search": [null]}}"#;
    assert_eq!(parsed("a.conf", text).unwrap().plugins, ["ptp"]);
}

#[test]
fn a_bad_name_is_a_fault_that_no_runtime_gets_past() {
    for (name, on_invalid, is_valid) in [
        ("my pods", OnInvalid::GiveUp, false),
        ("my pods", OnInvalid::TryNext, false),
        ("-pods", OnInvalid::GiveUp, false),
        ("", OnInvalid::GiveUp, false),
        ("", OnInvalid::TryNext, true),
        ("k8s_pod-net.1", OnInvalid::GiveUp, true),
    ] {
        let first = LIST.replace("cbr0", name);
        let config = found(
            &[("first/1.conflist", &first), ("first/2.conflist", LIST)],
            on_invalid,
        );
        assert_eq!(config.network().is_some(), is_valid, "{name}");
    }
}

#[test]
fn cri_o_skips_a_network_without_its_plugins_and_obeys_its_default() {
    let host = TempDir::new().unwrap();
    fs::write(
        host.path().join("1.conf"),
        r#"{"name": "old", "type": "gone"}"#,
    )
    .unwrap();
    fs::write(host.path().join("2.conflist"), LIST).unwrap();
    fs::write(
        host.path().join("3.conf"),
        r#"{"name": "own", "type": "ptp"}"#,
    )
    .unwrap();
    let choose = |network_name| {
        let choice = Choice {
            on_invalid: OnInvalid::TryNext,
            network_name,
            has_its_plugins: &|it| it.plugins != ["gone"],
        };
        find(&HostRoot::open(&host).unwrap(), &["/".into()], &choice)
    };
    assert_eq!(chosen(choose(None)), Path::new("/2.conflist"));
    assert_eq!(chosen(choose(Some("own"))), Path::new("/3.conf"));
    assert_eq!(chosen(choose(Some("old"))), Path::new("/1.conf"));
    assert!(
        matches!(choose(Some("typo")), Config::Invalid { fault, .. } if fault.contains("typo"))
    );
}

#[test]
fn only_some_runtimes_get_past_an_invalid_file() {
    let files = [("first/1.conf", "{"), ("first/2.conflist", LIST)];
    let (strict, lenient) = (OnInvalid::GiveUp, OnInvalid::TryNext);
    assert!(matches!(found(&files, strict), Config::Invalid { .. }));
    assert!(chosen(found(&files, lenient)).ends_with("2.conflist"));
}

#[test]
fn a_valid_file_behind_too_many_invalid_ones_is_not_said_to_be_missing() {
    let behind = |invalid: usize| {
        let names: Vec<_> = (0..invalid).map(|n| format!("first/{n}.conf")).collect();
        let mut files: Vec<_> = names.iter().map(|name| (name.as_str(), "{")).collect();
        files.push(("first/z.conflist", LIST));
        found(&files, OnInvalid::TryNext)
    };
    assert!(chosen(behind(MAX_INVALID_FILES)).ends_with("z.conflist"));
    assert!(matches!(
        behind(MAX_INVALID_FILES + 1),
        Config::Unreadable(_)
    ));
}

#[test]
fn what_only_a_plugin_reads_may_be_any_json() {
    let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
    let text = format!(r#"{{"type": "ptp", "a": {deep}, "b": "\ud800"}}"#);
    assert_eq!(parsed("a.conf", &text).unwrap().plugins, ["ptp"]);
}

#[test]
fn plugins_may_be_in_a_folder_beside_the_conflist() {
    let files = [
        ("first/1.conflist", r#"{"name": "pods"}"#),
        ("first/pods/ptp.conf", r#"{"type": "ptp"}"#),
    ];
    assert!(chosen(found(&files, OnInvalid::GiveUp)).ends_with("1.conflist"));
}

#[test]
fn a_missing_config_is_reported_for_the_folder_that_exists() {
    let expected = Config::Absent {
        folder: "/second".into(),
        ignored: vec!["/second/a.conflist.bak".into()],
    };
    let files = [("second/a.conflist.bak", LIST)];
    assert_eq!(found(&files, OnInvalid::GiveUp), expected);
}

proptest! {
    #![proptest_config(crate::base::seeded(512))]

    #[test]
    fn a_damaged_file_has_plugins_or_a_fault_that_quotes_nothing(
        cut in 0..LIST.len(),
        noise in "[\\[\\]{}\":, ]{0,4}SECRET[\\[\\]{}\":, ]{0,4}",
    ) {
        match parsed("a.conflist", &format!("{}{noise}{}", &LIST[..cut], &LIST[cut..])) {
            Ok(network) => prop_assert!(!network.plugins.is_empty()),
            Err(fault) => prop_assert!(!fault.contains("SECRET")),
        }
    }
}

fn pool(ipam: &str) -> PoolConfig {
    let text =
        format!(r#"{{"name": "pods", "type": "ptp", "ipam": {{"type": "host-local", {ipam}}}}}"#);
    parsed("a.conf", &text).unwrap().pool.unwrap()
}

#[test]
fn a_pool_is_read_in_each_of_host_locals_forms() {
    let sizes = |pool: PoolConfig| -> Vec<Vec<u64>> {
        let sets = pool.range_sets.iter();
        sets.map(|set| set.iter().map(AddressRange::size).collect())
            .collect()
    };
    let old = r#""subnet": "10.1.0.0/24", "rangeStart": "10.1.0.10", "RANGEEND": "10.1.0.12""#;
    assert_eq!(sizes(pool(old)), [[3]]);
    let dual = r#""ranges": [[{"subnet": "10.1.0.0/29"}, {"subnet": "10.2.0.0/30"}], [{"subnet": "fd00::/126"}]]"#;
    assert_eq!(sizes(pool(dual)), [vec![5, 1], vec![2]]);
    let in_part = r#""ranges": [[{"subnet": "10.1.0.0/29"}, {"subnet": "?"}], []]"#;
    assert!(pool(in_part).range_sets.is_empty());
    assert_eq!(
        pool(r#""dataDir": "/run/ipam""#).folder,
        Path::new("/run/ipam/pods")
    );
}

#[test]
fn flannel_and_canal_take_the_nodes_range() {
    let flannel = parsed("a.conflist", LIST).unwrap().pool.unwrap();
    assert_eq!(flannel.folder, Path::new("/var/lib/cni/networks/cbr0"));
    assert!(flannel.uses_node_ranges);
    assert!(pool(r#""ranges": [[{"subnet": "usePodCidr"}]]"#).uses_node_ranges);
    assert!(!pool(r#""subnet": "10.1.0.0/24""#).uses_node_ranges);
}
