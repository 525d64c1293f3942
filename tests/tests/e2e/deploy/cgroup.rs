//! A control group for runc and systemd, which insist on one.

use netvitals_lab::{Host, PATIENCE, Process, eventually};

/// Killed and removed, with all that is in it, when this is dropped.
pub struct Cgroup {
    host: Host,
    pub folder: String,
}

impl Cgroup {
    pub fn new(host: &Host) -> Self {
        let folder = format!("/run/cgroup/netvitals-lab-{}", host.pid());
        host.sh(format!(
            "mkdir /run/cgroup; mount -t cgroup2 cgroup2 /run/cgroup; mkdir {folder}"
        ));
        Self {
            host: host.clone(),
            folder,
        }
    }

    /// Starts a shell command that takes this group for the root, and so leaves the machine's own
    /// groups alone. From then on the host's /sys/fs/cgroup is this group.
    pub fn spawn(&self, command: &str) -> Process {
        let enter = format!(
            r#"echo $$ >{}/cgroup.procs; exec unshare --cgroup sh -ec "$0""#,
            self.folder
        );
        let run = format!("mount -t cgroup2 cgroup2 /sys/fs/cgroup; exec {command}");
        self.host.spawn(&["sh", "-ec", &enter, &run])
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let folder = &self.folder;
        let script = format!("echo 1 >{folder}/cgroup.kill; find {folder} -depth -type d -delete");
        eventually(PATIENCE, || {
            self.host.run(&["sh", "-c", &script]);
            !self.host.path(folder).exists()
        });
    }
}
