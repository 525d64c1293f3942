//! A real kube-apiserver on the lab's router, with no controllers and no kubelets.

use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Command;

use netvitals_lab::{Host, Lab, Node, PATIENCE, Process, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::deploy::{in_repository, items, stdout, string};

const ADMIN_TOKEN: &str = "lab-admin";
const PORT: u16 = 6443;

pub struct ApiServer {
    pub process: Process,
    _etcd: Process,
    host: Host,
    address: IpAddr,
    folder: TempDir,
}

impl ApiServer {
    pub fn start(lab: &Lab) -> Self {
        let (host, address) = (lab.router().clone(), lab.node(1).gateway());
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().display();
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
            "users": [{"name": "admin", "user": {"token": ADMIN_TOKEN}}],
            "clusters": [{"name": "lab", "cluster": {
                "server": format!("https://{address}:{PORT}"),
                "certificate-authority": "apiserver.crt",
            }}],
        });
        fs::write(folder.path().join("kubeconfig"), config.to_string()).unwrap();
        host.sh(format!(
            "cd '{path}'
            openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
            echo {ADMIN_TOKEN},admin,admin,system:masters >tokens.csv"
        ));

        let etcd = host.spawn(&["etcd", &format!("--data-dir={path}/etcd")]);
        let process = Process::spawn(host.command("kube-apiserver").args([
            "--etcd-servers=http://127.0.0.1:2379",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--service-account-issuer=https://kubernetes.default.svc",
            &format!("--advertise-address={address}"),
            &format!("--cert-dir={path}"),
            &format!("--token-auth-file={path}/tokens.csv"),
            &format!("--service-account-key-file={path}/accounts.key"),
            &format!("--service-account-signing-key-file={path}/accounts.key"),
        ]));
        let server = Self {
            process,
            _etcd: etcd,
            host,
            address,
            folder,
        };
        // Starting takes it many seconds of CPU, which the other tests want too.
        let ready = eventually(4 * PATIENCE, || {
            assert!(server.process.is_running(), "{}", server.process.stderr());
            Process::spawn(&mut server.curl(ADMIN_TOKEN, "/readyz"))
                .wait()
                .stdout
                == "ok"
        });
        assert!(ready, "{}", server.process.stderr());
        // The controller manager's job.
        server.kubectl(&[
            "--namespace=kube-system",
            "create",
            "serviceaccount",
            "default",
        ]);
        server
    }

    fn client(&self, program: &str) -> Command {
        let mut command = self.host.command(program);
        command
            .env("HOME", self.folder.path())
            .env("KUBECONFIG", self.kubeconfig())
            .env("NO_PROXY", "*");
        command
    }

    fn curl(&self, token: &str, path: &str) -> Command {
        let mut command = self.client("curl");
        command
            .args(["--silent", "--show-error", "--http1.1", "--noproxy", "*"])
            .args(["--oauth2-bearer", token, "--cacert"])
            .arg(self.folder.path().join("apiserver.crt"))
            .arg(format!("https://{}:{PORT}{path}", self.address));
        command
    }

    /// Makes each request as the administrator, all with one curl. Each is a path and lines of curl's
    /// configuration.
    pub fn send_all(
        &self,
        requests: impl Iterator<Item = (String, String)>,
        flags: &[&str],
    ) -> Process {
        let (folder, address) = (self.folder.path().display(), self.address);
        let request = |(path, options)| {
            format!(
                "url https://{address}:{PORT}{path}\ncacert {folder}/apiserver.crt\n\
                 oauth2-bearer {ADMIN_TOKEN}\nnoproxy *\nfail\noutput /dev/null\n\
                 write-out \"%{{size_download}}\\n\"\n{options}\n"
            )
        };
        let file = tempfile::NamedTempFile::new_in(&self.folder).unwrap();
        let (_, file) = file.keep().unwrap();
        fs::write(&file, Vec::from_iter(requests.map(request)).join("next\n")).unwrap();
        let quiet = ["--no-progress-meter", "--fail-early", "--config"];
        Process::spawn(self.client("curl").args(flags).args(quiet).arg(file))
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        stdout(self.client("kubectl").args(arguments))
    }

    /// Creates objects, which must draw no warning and have no unknown field.
    #[track_caller]
    pub fn create(&self, manifest: impl ToString, flags: &[&str]) {
        let arguments = [
            &["create", "--validate=strict", "--warnings-as-errors", "-f-"],
            flags,
        ]
        .concat();
        let outcome = Process::spawn_with_input(
            self.client("kubectl").args(arguments),
            manifest.to_string().as_bytes(),
        )
        .wait();
        assert!(outcome.succeeded(), "{}", outcome.stderr);
    }

    /// Sends a request as the holder of `token`. A `body` is a strategic merge patch.
    #[track_caller]
    pub fn request(&self, token: &str, method: &str, path: &str, body: &Value) -> Value {
        let answer = stdout(
            self.curl(token, path)
                .args(["--request", method])
                .arg("-HContent-Type: application/strategic-merge-patch+json")
                .args((!body.is_null()).then(|| format!("-d{body}"))),
        );
        serde_json::from_str(&answer).expect("JSON")
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.request(ADMIN_TOKEN, "GET", path, &Value::Null)
    }

    #[track_caller]
    pub fn install_chart(&self, settings: &str) {
        stdout(
            self.client("helm")
                .args([
                    "upgrade",
                    "--install",
                    "netvitals",
                    "--namespace=kube-system",
                ])
                .args(["--set", settings])
                .arg(in_repository("deploy/chart")),
        );
    }

    /// Does what the DaemonSet's controller and the kubelet would: makes a pod of the chart's on
    /// `node`, and mounts its credentials there. Returns the pod's token.
    pub fn schedule_probe(&self, node: &Node) -> String {
        let set = self.get("/apis/apps/v1/namespaces/kube-system/daemonsets/netvitals");
        let (name, mut spec) = (node.name(), set["spec"]["template"]["spec"].clone());
        let account = string(&spec["serviceAccountName"]).to_owned();
        spec["nodeName"] = json!(name);
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
        self.create(pod, &["--namespace=kube-system"]);
        let token = self.kubectl(&[
            "--namespace=kube-system",
            "create",
            "token",
            &account,
            "--bound-object-kind=Pod",
            &format!("--bound-object-name={name}"),
        ]);

        let mount = "/run/secrets/kubernetes.io/serviceaccount";
        let certificate = fs::read(self.folder.path().join("apiserver.crt")).unwrap();
        node.write(&format!("{mount}/ca.crt"), certificate);
        node.write(&format!("{mount}/namespace"), "kube-system");
        node.write(&format!("{mount}/token"), token.trim());
        token.trim().into()
    }

    /// Runs the chart's watcher beside the API server, with its own account and arguments.
    pub fn start_watcher(&self) -> Process {
        let path = "/apis/apps/v1/namespaces/kube-system/deployments/netvitals-roster";
        let pod = &self.get(path)["spec"]["template"]["spec"];
        let account = string(&pod["serviceAccountName"]);
        let token = self.kubectl(&["--namespace=kube-system", "create", "token", account]);
        let admins = fs::read_to_string(self.kubeconfig()).unwrap();
        let file = self.folder.path().join("watcher.kubeconfig");
        fs::write(&file, admins.replace(ADMIN_TOKEN, token.trim())).unwrap();
        let arguments = Vec::from_iter(items(&pod["containers"][0]["args"]).map(string));
        Process::spawn(
            self.host
                .netvitals(&arguments)
                .arg("--kubeconfig")
                .arg(file),
        )
    }

    /// The administrator's.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    /// What the kubelet puts in each pod's environment.
    pub fn environment(&self) -> [(&'static str, String); 2] {
        [
            ("KUBERNETES_SERVICE_HOST", self.address.to_string()),
            ("KUBERNETES_SERVICE_PORT", PORT.to_string()),
        ]
    }
}
