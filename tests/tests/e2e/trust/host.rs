//! Host files and process names that no sane host would have.

use std::net::SocketAddr;
use std::time::Duration;

use netvitals_lab::{CNI_CONFIG, Cause, Lab, SUBNET_FILE, Subject, repeat};

const MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";

#[test]
fn no_file_blocks_a_check_or_takes_its_memory() {
    let lab = Lab::flannel(1);
    let node = lab.node(1);
    node.install_flannel_cni();
    node.sh(r#"mkdir -p /run/flannel /etc/kubernetes/manifests
        { printf '{"name":"a","type":"a","a":'; head -c 60000 /dev/zero | tr '\0' '['; } >/run/nested"#);
    let _agents = ["kubelet", "flanneld"].map(|name| node.impersonate(name));
    let memory = node.serve().process().peak_resident_kib();

    for make in [
        "mkfifo $file",
        "truncate -s 64G $file",
        "ln -s /dev/zero $file",
        "ln -s $file $file",
        "cp /run/nested $file",
    ] {
        node.sh(format!(
            "for file in {CNI_CONFIG} {SUBNET_FILE} {MANIFEST}; do rm -f $file; {make}; done"
        ));
        let probe = node.serve_with(&["--hold", "1s"]);
        probe.expect(Cause::SubnetFileMissing, Subject::Any);
        assert_eq!(probe.get("/healthz").status, 200, "{make}");
        let growth = probe.process().peak_resident_kib().saturating_sub(memory);
        assert!(growth < 8 * 1024, "{make}: the peak grew by {growth} KiB");
    }
}

#[test]
fn files_within_their_limits_take_neither_the_stack_nor_the_memory() {
    let lab = Lab::flannel(1);
    let node = lab.node(1);
    node.install_flannel_cni();
    let _agents = ["kubelet", "containerd"].map(|name| node.impersonate(name));
    let memory = node.serve().process().peak_resident_kib();

    let ballast = r#"{"":0},"#.repeat(140_000);
    node.write(
        CNI_CONFIG,
        format!(r#"{{"name": "a", "plugins": [{{"type": "flannel", "a": [{ballast}0]}}]}}"#),
    );
    let dotted = "a.".repeat(50);
    for settings in [
        format!(
            "a={}1{}",
            format!("{{{dotted}a=").repeat(50),
            "}".repeat(50)
        ),
        (0..2000)
            .map(|key| format!("{key}.{}a=1\n", &dotted[..60]))
            .collect(),
    ] {
        node.write("/etc/containerd/config.toml", settings);
        let probe = node.serve_with(&["--hold", "1s"]);
        probe.expect(Cause::SubnetFileMissing, Subject::Any);
        let growth = probe.process().peak_resident_kib().saturating_sub(memory);
        assert!(growth < 8 * 1024, "the peak grew by {growth} KiB");
    }
}

#[test]
fn process_name_stays_text_in_every_output() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let probe = a.serve();
    let (client, endpoint) = (a.clone(), SocketAddr::new(b.address(), 2379));
    let script = format!(
        r#"printf '"\\\377\033[2J\n' >/proc/$$/comm; : </dev/tcp/{}/2379"#,
        b.address()
    );
    let _dials = repeat(Duration::from_millis(300), move || {
        client.run(&["bash", "-c", &script])
    });
    let finding = probe.expect(Cause::EtcdRefused, endpoint);
    finding.expect_mention(r"\u{1b}[2J\n");

    let url = format!("http://{}", probe.address());
    for output in [
        finding.text(),
        probe.metrics().0,
        probe.log(),
        a.run_netvitals(&["check", "--from", &url]).stdout,
        a.run_netvitals(&["history", "--from", &url]).stdout,
        a.run_netvitals(&["trace", "--duration", "2s"]).stdout,
    ] {
        assert!(
            !output.is_empty() && !output.contains('\x1b') && !output.contains("[2J\n"),
            "{output:?}"
        );
    }
}
