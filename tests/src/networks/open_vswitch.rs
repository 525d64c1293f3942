//! Debian's Open vSwitch on a node, with the kernel's datapath.

use std::env;
use std::path::PathBuf;

use crate::{Node, Process, wait_until};

/// Where the programs of Open vSwitch and OVN look for each other's sockets.
const OVS_FOLDER: &str = "/var/run/openvswitch";
pub(super) const OVN_FOLDER: &str = "/var/run/ovn";

impl Node {
    /// Starts the database and the switch, with the bridge `br-int`, which has no flows.
    pub(super) fn start_open_vswitch(&self) {
        // In a machine's first 10 s, Open vSwitch 3.1 counts no CPU, and so handles no new flow.
        self.sh("until [ $(cut -d. -f1 /proc/uptime) -gt 10 ]; do sleep 1; done");
        self.sh(format!("mkdir -p {OVS_FOLDER} {OVN_FOLDER}"));
        let socket = format!("{OVS_FOLDER}/db.sock");
        self.start_database("openvswitch/vswitch", &socket, &[]);
        self.sh("ovs-vsctl --no-wait init -- set Open_vSwitch . \
                 other_config:n-handler-threads=1 other_config:n-revalidator-threads=1");
        self.keep(self.spawn(&["ovs-vswitchd", "--pidfile"]));
        self.sh("ovs-vsctl add-br br-int -- set-fail-mode br-int secure");
    }

    /// Serves a new database of `schema` on `socket`, and as `flags` say.
    pub(super) fn start_database(&self, schema: &str, socket: &str, flags: &[&str]) {
        let (schema, file) = (find_schema(schema), format!("{socket}.db"));
        self.sh(format!("ovsdb-tool create {file} '{}'", schema.display()));
        let mut server = self.command("ovsdb-server");
        server.arg(format!("--remote=punix:{socket}")).args(flags);
        self.keep(Process::spawn(server.arg(file)));
        // From outside, the link /var/run would lead to this machine's /run.
        let socket = self.path(socket.trim_start_matches("/var"));
        wait_until("the database listens", || socket.exists());
    }
}

/// The schemas lie beside the programs, wherever those were unpacked.
fn find_schema(name: &str) -> PathBuf {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join(format!("../share/{name}.ovsschema")))
        .find(|schema| schema.exists())
        .unwrap_or_else(|| panic!("no schema {name}; run this with `cargo xtask vm`"))
}
