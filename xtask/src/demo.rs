//! `cargo xtask demo`: netvitals on a small cluster, while one thing after another breaks.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::Result;
use netvitals_lab::{
    Cause, Check, Daemon, HOLD, Lab, Node, Process, SUBNET_FILE, State, Subject, repeat,
};

use crate::shell::{Run, cargo};
use crate::{root, tools};

pub fn run() -> Result<()> {
    let prepare = || {
        tools::lab()?;
        // The Kubernetes client would double the wait, and plays no part here.
        cargo()
            .args(["build", "--package", "netvitals", "--no-default-features"])
            .run()?;
        Ok(std::env::current_exe()?.with_file_name("netvitals"))
    };
    root::in_lab(prepare, || {
        play();
        Ok(())
    })
}

fn play() {
    println!("Making three nodes out of network namespaces, joined by VXLAN.");
    println!("They vanish when the demo ends, also on Ctrl-C.");
    let lab = Lab::flannel(3);
    let [watched, peer, control_plane] = lab.nodes();
    watched.write_subnet_file();
    let pod = watched.cni(&watched.install_flannel_cni(), "checkout-5d9c7");
    let etcd = control_plane.start_etcd(2379);
    let (client, endpoint) = (watched.clone(), etcd.endpoint);

    let audience = Audience {
        probe: watched.serve(),
        node: watched,
    };
    let second = Duration::from_secs(1);
    let _workload = (
        watched.chatter(&[peer, control_plane]),
        repeat(second, move || pod.cycle()),
        repeat(second, move || client.etcd_answers(endpoint)),
    );
    heading(&format!(
        "netvitals watches {}, with --hold {HOLD:?}",
        watched.name()
    ));
    for check in [Check::Routing, Check::Setup, Check::Etcd] {
        audience.probe.expect_state(check, State::Ok);
    }
    print!("{}", audience.report());

    heading(&format!(
        "A firewall in the network drops tunnel packets to {}",
        peer.name()
    ));
    let firewall = lab.block_tunnel_to(peer);
    audience.sees(Cause::TunnelBlocked);
    audience.sees_recovery("The firewall rule is removed", || firewall.repair());

    heading("flannel's subnet file disappears, and pods stop starting");
    watched.sh(format!("rm {SUBNET_FILE}"));
    audience.sees(Cause::SubnetFileMissing);
    audience.sees_recovery("The file is written again", || watched.write_subnet_file());

    heading(&format!("etcd dies on {}", control_plane.name()));
    drop(etcd);
    audience.sees(Cause::EtcdRefused);
    let _etcd = audience.sees_recovery("etcd is started again", || control_plane.start_etcd(2379));
    println!("\nThat is all. To look at a real node: sudo netvitals check");
}

/// Prints what an operator on the node would see.
struct Audience<'a> {
    node: &'a Node,
    probe: Daemon,
}

impl Audience<'_> {
    fn sees(&self, cause: Cause) {
        let started = Instant::now();
        self.probe.expect(cause, Subject::Any);
        print!("{}\n\n{}", later(started), self.report());
    }

    fn sees_recovery<T>(&self, what: &str, repair: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let repaired = repair();
        self.probe.expect_clear();
        let (later, report) = (later(started), self.report());
        let summary = report.lines().next().unwrap_or_default();
        println!("\n-- {what} --\n\n{later}\n\n{summary}");
        repaired
    }

    fn report(&self) -> String {
        let url = format!("http://{}", self.probe.address());
        let mut check = self.node.netvitals(&["check", "--from", &url]);
        if io::stdout().is_terminal() {
            check.env("CLICOLOR_FORCE", "1");
        }
        Process::spawn(&mut check).wait().stdout
    }
}

fn later(started: Instant) -> String {
    format!("{:.1} s later:", started.elapsed().as_secs_f64())
}

fn heading(text: &str) {
    println!("\n== {text} ==\n");
}
