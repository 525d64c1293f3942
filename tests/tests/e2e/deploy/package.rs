//! The Debian package, installed on a node and run by real systemd.

use netvitals_lab::{HOLD, Lab, Node, wait_until};
use serde_json::Value;

use super::cgroup::Cgroup;
use super::faults::{HungPlugin, expect_all_found};
use super::{adopt, artifact, expect_commands_work, items, string};

const UNIT: &str = "/usr/lib/systemd/system/netvitals.service";
const ENABLED: &str = "/etc/systemd/system/multi-user.target.wants/netvitals.service";

/// Installs into a copy of /usr that only `node` sees.
fn install(node: &Node) {
    node.write("/opt/netvitals.deb", artifact("netvitals.deb"));
    node.sh("mkdir -p /opt/usr /opt/work /var/lib/dpkg
        mount -t overlay -o lowerdir=/usr,upperdir=/opt/usr,workdir=/opt/work lab /usr
        rm -rf /etc/dpkg/dpkg.cfg /etc/dpkg/dpkg.cfg.d
        dpkg --install /opt/netvitals.deb");
}

#[test]
fn brings_its_manual_and_completions_and_leaves_nothing_behind() {
    let lab = Lab::flannel(1);
    let node = lab.node(1);
    install(node);
    node.sh(format!("test -L {ENABLED}"));
    assert_eq!(node.sh(format!("systemd-analyze verify {UNIT} 2>&1")), "");
    assert!(
        node.sh("MANWIDTH=200 man netvitals-serve")
            .contains("NETVITALS_HOLD")
    );
    assert!(node.sh("kubectl-netvitals --help").contains("--context"));
    let completions = node.sh("bash -c '. /usr/share/bash-completion/completions/netvitals
        COMP_WORDS=(netvitals ser) COMP_CWORD=1; _netvitals netvitals ser netvitals; echo $COMPREPLY'");
    assert_eq!(completions, "serve\n");

    node.sh(format!("dpkg --purge netvitals; test ! -L {ENABLED}"));
    assert_eq!(
        node.sh("find /opt/usr /etc/default -name '*netvitals*'"),
        ""
    );
}

#[test]
fn its_commands_follow_a_connection_and_name_a_fault() {
    let lab = Lab::flannel(3);
    install(lab.node(1));
    expect_commands_work(&lab, "/usr/bin/netvitals");
}

#[test]
fn the_hardened_unit_names_faults_and_feeds_node_problem_detector() {
    let lab = Lab::flannel(3);
    let node = lab.node(1);
    install(node);
    // A user's manager, run by root, sandboxes a unit as PID 1 does, but leaves it in the host's
    // PID namespace. It is shown no other unit, and there is no journal.
    node.sh(format!(
        "echo NETVITALS_BOOT_GRACE=0s >>/etc/default/netvitals
        echo NETVITALS_HOLD={HOLD:?} >>/etc/default/netvitals
        mkdir -p /run/systemd/system /run/manager /run/units/netvitals.service.d
        printf '[Service]\\nStandardError=append:/proc/self/fd/2\\n' >/run/units/netvitals.service.d/log.conf
        cp {UNIT} /run/units; printf '[Unit]\\nDescription=stand-in\\n' >/run/units/basic.target"
    ));
    let hung = HungPlugin::start(&lab);
    let cgroup = Cgroup::new(node);
    let systemd = cgroup.spawn(
        "env -i XDG_RUNTIME_DIR=/run HOME=/run/manager SYSTEMD_UNIT_PATH=/run/units \
        SYSTEMD_GENERATOR_PATH=/run/none /lib/systemd/systemd --user --log-target=null --unit=netvitals.service",
    );
    let probe = adopt(systemd, node);
    let status = node.sh(format!(
        "cat /proc/$(find {} -path '*/netvitals.service/cgroup.procs' -exec cat {{}} +)/status",
        cgroup.folder
    ));
    assert!(
        status.contains("Seccomp:\t2") && status.contains("NoNewPrivs:\t1"),
        "{status}"
    );
    expect_all_found(&lab, &probe, hung);

    wait_until("only pod setup is reported as failed", || {
        detector_statuses(node) == [0, 1, 0]
    });
}

/// Runs each rule as node-problem-detector would, and returns the exit statuses.
fn detector_statuses(node: &Node) -> Vec<i32> {
    let config = node.sh("cat /usr/share/netvitals/node-problem-detector.json");
    let config: Value = serde_json::from_str(&config).unwrap();
    let limit = config["pluginConfig"]["max_output_length"]
        .as_u64()
        .unwrap() as usize;
    let run = |rule: &Value| {
        let words = [&rule["path"]].into_iter().chain(items(&rule["args"]));
        let outcome = node.run(&Vec::from_iter(words.map(string)));
        let summary = outcome.stdout.lines().next().unwrap_or_default();
        assert!((1..=limit).contains(&summary.len()), "{outcome:#?}");
        outcome.code().unwrap()
    };
    items(&config["rules"]).map(run).collect()
}
