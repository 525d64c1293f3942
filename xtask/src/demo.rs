//! `cargo xtask demo`: netvitals on a small cluster, while one thing after another breaks.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use netvitals_lab::services::{Backend, ServiceLab};
use netvitals_lab::{
    Cause, Check, Daemon, HOLD, Layout, Node, Overlay, Process, SUBNET_FILE, State, Subject, repeat,
};

use crate::shell::{Run, cargo};
use crate::{root, tools};

/// With flannel's defaults, which the tests avoid.
const FLANNEL: Overlay = Overlay {
    device: "flannel.1",
    vni: 1,
    port: 8472,
    network: 244,
    ..Overlay::FLANNEL
};

#[derive(clap::Args)]
pub struct Options {
    /// Also draw the report of the first fault, as SVG
    #[arg(long, value_name = "FILE")]
    picture: Option<PathBuf>,
}

pub fn run(Options { picture }: Options) -> Result<()> {
    let prepare = || {
        tools::lab()?;
        // The Kubernetes client would double the wait, and plays no part here.
        cargo()
            .args(["build", "--package", "netvitals", "--no-default-features"])
            .run()?;
        Ok(std::env::current_exe()?.with_file_name("netvitals"))
    };
    root::in_lab(prepare, || play(picture.as_deref()))
}

fn play(picture: Option<&Path>) -> Result<()> {
    println!("Making three nodes out of network namespaces, joined by VXLAN.");
    println!("They vanish when the demo ends, also on Ctrl-C.");
    let services = ServiceLab::on(Layout::of(&[FLANNEL]), Backend::IptablesNft);
    let lab = &services.lab;
    let [watched, peer, control_plane] = lab.nodes();
    let _agent = watched.impersonate("flanneld");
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
        services.errands(watched),
        repeat(second, move || pod.cycle()),
        repeat(second, move || client.etcd_answers(endpoint)),
    );
    heading(&format!(
        "netvitals watches {}, with --hold {HOLD:?}",
        watched.name()
    ));
    for check in [Check::Routing, Check::Setup, Check::Etcd, Check::Services] {
        audience.probe.expect_state(check, State::Ok);
    }
    print!("{}", audience.report());

    heading(&format!(
        "A firewall in the network drops tunnel packets to {}",
        peer.name()
    ));
    let firewall = lab.block_tunnel_to(peer);
    audience.sees(Cause::TunnelBlocked);
    if let Some(file) = picture {
        let screen = format!("$ netvitals check\n{}", audience.report_in_colour(true));
        fs::write(file, anstyle_svg::Term::new().render_svg(&screen))
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    audience.sees_recovery("The firewall rule is removed", || firewall.repair());

    heading("flannel's subnet file disappears, and pods stop starting");
    watched.sh(format!("rm {SUBNET_FILE}"));
    audience.sees(Cause::SubnetFileMissing);
    audience.sees_recovery("The file is written again", || watched.write_subnet_file());

    heading(&format!("etcd dies on {}", control_plane.name()));
    drop(etcd);
    audience.sees(Cause::EtcdRefused);
    let _etcd = audience.sees_recovery("etcd is started again", || control_plane.start_etcd(2379));

    heading("A reload of the host's firewall flushes kube-proxy's rules");
    services.backend.flush(watched);
    audience.sees(Cause::ServiceRulesMissing);
    audience.sees_recovery("kube-proxy is restarted", || services.sync(watched));
    println!("\nThat is all. To look at a real node: sudo netvitals check");
    Ok(())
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
        self.report_in_colour(io::stdout().is_terminal())
    }

    fn report_in_colour(&self, colour: bool) -> String {
        let url = format!("http://{}", self.probe.address());
        let mut check = self.node.netvitals(&["check", "--from", &url]);
        if colour {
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
