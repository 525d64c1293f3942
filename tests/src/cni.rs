//! The reference CNI plugins, called as a container runtime calls them.

use serde_json::{Value, json};

use crate::{Family, Host, Node, Outcome, Process};

pub const CNI_BIN: &str = "/opt/cni/bin";
pub const CNI_CONFIG: &str = "/etc/cni/net.d/10-lab.conflist";
pub const SUBNET_FILE: &str = "/run/flannel/subnet.env";

/// Debian has no flannel plugin. Like the real one, this needs the subnet file for an ADD only,
/// and leaves the work to `bridge`.
const FLANNEL_PLUGIN: &str = r#"#!/bin/sh
subnet=/run/flannel/subnet.env
if command exec 3<$subnet; then
    sed 's/"type":"flannel"/"type":"bridge"/' | "$CNI_PATH/bridge"
elif [ "$CNI_COMMAND" = ADD ]; then
    echo "{\"code\": 999, \"msg\": \"loadFlannelSubnetEnv failed: open $subnet: no such file or directory\"}"
    exit 1
fi
"#;

/// One call of a plugin. The fields may be changed before it starts.
#[derive(Clone)]
pub struct CniCall {
    pub node: Host,
    pub sandbox: Host,
    /// The plugin's input, whose `type` names the plugin.
    pub network: Value,
    pub namespace: String,
    pub pod: String,
    pub folder: String,
    /// What the plugin inherits from the runtime.
    pub environment: Vec<(String, String)>,
}

impl CniCall {
    /// Starts the plugin with a verb such as `ADD`.
    #[track_caller]
    pub fn start(&self, verb: &str) -> Process {
        let Self {
            node,
            sandbox,
            network,
            namespace,
            pod,
            folder,
            environment,
        } = self;
        let plugin = network["type"]
            .as_str()
            .expect("the network names its plugin");
        let mut command = node.command(format!("{folder}/{plugin}"));
        command
            // cargo sets it, and a plugin would search each of those folders.
            .env_remove("LD_LIBRARY_PATH")
            .envs(environment.iter().cloned())
            .env("CNI_COMMAND", verb)
            .env("CNI_CONTAINERID", format!("{:064}", sandbox.pid()))
            .env("CNI_NETNS", sandbox.netns())
            .env("CNI_IFNAME", "eth0")
            .env("CNI_PATH", folder)
            .env(
                "CNI_ARGS",
                format!("K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={pod};IgnoreUnknown=1"),
            );
        Process::spawn_with_input(&mut command, network.to_string().as_bytes())
    }

    #[track_caller]
    pub fn run(&self, verb: &str) -> Outcome {
        self.start(verb).wait()
    }

    /// One attempt to start the pod and take it down again. Returns whether it started.
    pub fn cycle(&self) -> bool {
        let started = self.run("ADD").succeeded();
        self.run("DEL");
        started
    }
}

impl Node {
    /// Installs the reference plugins, and configures a network of `plugin` that takes its
    /// addresses from `subnet`. Returns the plugin's input.
    pub fn install_cni(&self, plugin: &str, subnet: &str) -> Value {
        let network = json!({
            "cniVersion": "1.0.0",
            "name": "lab",
            "type": plugin,
            "bridge": "cni0",
            "isGateway": true,
            "ipam": {"type": "host-local", "subnet": subnet},
        });
        self.sh(format!(
            "mkdir -p {CNI_BIN}; ln -sf /run/lab/plugins/* {CNI_BIN}"
        ));
        let list = json!({"cniVersion": "1.0.0", "name": "lab", "plugins": [network]});
        self.write(CNI_CONFIG, list.to_string());
        network
    }

    /// Installs a flannel network, whose pods start only once [`Self::write_subnet_file`] has run.
    pub fn install_flannel_cni(&self) -> Value {
        self.write_executable(&format!("{CNI_BIN}/flannel"), FLANNEL_PLUGIN);
        self.install_cni("flannel", "192.168.77.0/24")
    }

    /// Writes what flanneld writes once it holds a lease.
    pub fn write_subnet_file(&self) {
        let overlay = self.overlay();
        let (network, subnet, mtu) = (overlay.pods(), self.vtep().pod_gateway(), overlay.mtu());
        let family = match overlay.family {
            Family::V4 => "",
            Family::V6 => "IPV6_",
        };
        self.write(
            SUBNET_FILE,
            format!(
                "FLANNEL_{family}NETWORK={network}\nFLANNEL_{family}SUBNET={subnet}\n\
                 FLANNEL_MTU={mtu}\nFLANNEL_IPMASQ=false\n"
            ),
        );
    }

    /// Prepares calls for a new pod called `pod`, with a sandbox of its own.
    pub fn cni(&self, network: &Value, pod: &str) -> CniCall {
        CniCall {
            node: Host::clone(self),
            sandbox: Host::sandbox(),
            network: network.clone(),
            namespace: "billing".into(),
            pod: pod.into(),
            folder: CNI_BIN.into(),
            environment: vec![],
        }
    }
}
