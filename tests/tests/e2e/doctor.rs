//! `netvitals doctor` names each thing that is missing, with its remedy.

use netvitals_lab::{Host, Lab, Outcome, binary};
use serde_json::Value;

const DOCTOR: [&str; 3] = ["doctor", "--output", "json"];

/// The names of the items that are problems. Each has a remedy, and the exit status agrees.
#[track_caller]
fn problems(outcome: &Outcome) -> Vec<String> {
    let examination: Value = outcome.json();
    let items = examination["items"].as_array().unwrap().iter();
    let names: Vec<_> = items
        .filter(|item| item["status"] == "problem")
        .inspect(|item| assert!(item["remedy"].is_string(), "{item}"))
        .map(|item| item["name"].as_str().unwrap().to_owned())
        .collect();
    assert_eq!(
        outcome.code(),
        Some((!names.is_empty()).into()),
        "{outcome:#?}"
    );
    names
}

#[test]
fn root_on_a_node_has_no_problem() {
    let lab = Lab::flannel(2);
    let outcome = lab.node(1).run_netvitals(&["doctor"]);
    assert_eq!(outcome.code(), Some(0), "{outcome:#?}");
    for words in [
        "BTF",
        "CAP_BPF",
        "kfree_skb",
        "sched_process_exec",
        "of PID 1",
    ] {
        assert!(
            outcome.stdout.contains(words),
            "no {words:?} in {}",
            outcome.stdout
        );
    }
}

#[test]
fn missing_btf_and_an_empty_host_root_are_both_listed() {
    let host = Host::with_private_files();
    host.sh("mount -t tmpfs empty /sys/kernel/btf");
    let outcome = host.run_netvitals(&[&DOCTOR[..], &["--host-root", "/opt"]].concat());
    assert_eq!(problems(&outcome), ["BTF", "files", "all"]);
}

#[test]
fn missing_right_is_named() {
    let (host, binary) = (Host::with_private_files(), binary());
    let without = [
        "setpriv",
        "--bounding-set=-net_raw",
        binary.to_str().unwrap(),
    ];
    let problems = problems(&host.run(&[&without[..], &DOCTOR].concat()));
    assert_eq!(problems[0], "CAP_NET_RAW");
}

#[test]
fn hook_that_does_not_attach_is_named() {
    let flags = ["--disable-hooks", "tcp_destroy_sock"];
    let outcome = Host::with_private_files().run_netvitals(&[&DOCTOR[..], &flags].concat());
    assert_eq!(problems(&outcome), ["tcp_destroy_sock"]);
}

/// As Ubuntu's kernel for the Raspberry Pi, whose other modules are a package of their own.
#[test]
fn kernel_without_a_vxlan_module_is_a_warning() {
    let host = Host::with_private_files();
    let folder = format!("/opt/lib/modules/{}", host.sh("uname -r").trim());
    host.sh("mount -t tmpfs empty /sys/module");
    host.write(&format!("{folder}/modules.builtin"), "");
    for (module, is_missed) in [("veth", true), ("vxlan/vxlan", false)] {
        let list = format!("kernel/drivers/net/{module}.ko.zst:\n");
        host.write(&format!("{folder}/modules.dep"), list);
        let text = host.run_netvitals(&["doctor", "--host-root=/opt"]).stdout;
        assert_eq!(text.contains("no vxlan module"), is_missed, "{text}");
    }
}
