//! What shows only in a real terminal, which here is tmux at 80x24.

use netvitals_lab::{Lab, binary};

use super::*;

/// A tmux server of its own, with one shell.
struct Terminal {
    host: Host,
    _server: Process,
}

impl Terminal {
    fn open(node: &Node) -> Self {
        let mut tmux = node.command("tmux");
        tmux.args(["-S", "/run/tmux", "-f", "/dev/null", "-D"])
            .env("LC_ALL", "C.UTF-8")
            .env("NETVITALS", binary())
            .env("NETVITALS_BOOT_GRACE", "0s")
            .env_remove("NO_COLOR");
        let terminal = Self {
            _server: Process::spawn(&mut tmux),
            host: Host::clone(node),
        };
        netvitals_lab::wait_until("tmux listens", || node.path("/run/tmux").exists());
        terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", "sh"]);
        terminal
    }

    #[track_caller]
    fn tmux(&self, words: &[&str]) -> String {
        let outcome = self
            .host
            .run(&[&["tmux", "-u", "-S", "/run/tmux"], words].concat());
        assert!(outcome.succeeded(), "{outcome:#?}");
        outcome.stdout
    }

    fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    fn run(&self, command: &str) {
        self.press(&[
            &format!(r#"printf '\033c'; {command}; echo status $?"#),
            "Enter",
        ]);
    }

    /// Waits for a screen that holds all of `words`.
    #[track_caller]
    fn expect(&self, words: &[&str]) -> String {
        let mut screen = String::new();
        let is_shown = eventually(PATIENCE, || {
            screen = self.tmux(&["capture-pane", "-p"]);
            words.iter().all(|word| screen.contains(word))
        });
        assert!(is_shown, "no {words:?} in:\n{screen}");
        screen
    }

    fn is_styled(&self) -> bool {
        self.tmux(&["capture-pane", "-p", "-e"]).contains('\x1b')
    }
}

#[test]
fn check_shows_its_progress_then_erases_it_and_honours_no_color() {
    let lab = Lab::flannel(1);
    let terminal = Terminal::open(lab.node(1));
    terminal.run("$NETVITALS check --duration 5s");
    terminal.expect(&["s left"]);
    let screen = terminal.expect(&["no fault found", "status 0"]);
    assert!(
        !screen.contains("s left") && terminal.is_styled(),
        "{screen}"
    );

    terminal.run("NO_COLOR=1 $NETVITALS check --duration 1s --node-name plain");
    terminal.expect(&["plain: no fault found", "status 0"]);
    assert!(!terminal.is_styled());
}

#[test]
fn top_shows_a_lost_peer_among_5000_and_a_hung_call_and_restores_the_terminal() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    let _crowd = lab.crowd(a, 5000);
    a.remove_neighbor(b);
    let network = a.install_cni("bridge", "192.168.77.0/24");
    let lock = "/var/lib/cni/networks/lab/lock";
    a.write(lock, "");
    let holder = a.spawn(&["flock", lock, "sh", "-c", "echo held; sleep 600"]);
    expect_output(&holder, "held");
    let pod = a.cni(&network, "api-0");
    let _call = pod.start("ADD");

    let terminal = Terminal::open(a);
    terminal.run("$NETVITALS top --hold 2s");
    let lost = format!("via {}", b.vtep().address);
    terminal.expect(&[
        "neighbor_missing",
        "cni_stalled",
        "of 5002",
        "billing/api-0",
        &lost,
    ]);
    terminal.press(&["Enter"]);
    terminal.expect(&["next:"]);
    terminal.press(&["Enter", "Tab", "End"]);
    terminal.expect(&["5002 of 5002"]);
    terminal.tmux(&["resize-window", "-x", "12", "-y", "3"]);
    terminal.tmux(&["resize-window", "-x", "80", "-y", "24"]);
    terminal.expect(&["5002 of 5002"]);
    terminal.press(&["q"]);
    let screen = terminal.expect(&["status 0"]);
    assert!(!screen.contains("of 5002"), "{screen}");
}

#[test]
fn top_without_a_terminal_names_the_commands_for_a_pipe() {
    let outcome = Host::sandbox().run_netvitals(&["top"]);
    assert_eq!(outcome.code(), Some(2));
    assert!(outcome.stderr.contains("netvitals check"), "{outcome:#?}");
}
