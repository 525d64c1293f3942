//! `kubectl netvitals`, through the real API server and kubelets. These run while a test of
//! `routing` has a fault in place.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::{env, thread};

use netvitals_lab::kube::{Cluster, KubeNode};
use netvitals_lab::{Cause, Host, Outcome, Process, binary};
use serde_json::{Value, json};

use crate::probe::items;

const FOLDER: &str = "/run/laptop";
const PROXY: &str = "127.0.0.1:3128";

/// The one incident of `services` has this cause, and no node is at fault.
pub fn expect_shared(cluster: &Cluster, cause: Cause) {
    let mut command = cluster.router().netvitals(&["fleet", "-ojson"]);
    command
        .env("KUBECONFIG", "/run/cluster/kubeconfig")
        .env("NO_PROXY", "*");
    let overview: Value = Process::spawn(&mut command).wait().json();
    let of_services = items(&overview["incidents"]).filter(|it| it["check"] == "services");
    let found = Vec::from_iter(of_services.map(|it| json!([it["cause"], it["kind"]])));
    assert_eq!(
        found,
        [json!([cause.to_string(), "shared"])],
        "{overview:#}"
    );
}

pub fn expect_blame(cluster: &Cluster, blocked: &KubeNode, witness: &KubeNode) {
    let laptop = cluster.router();
    laptop.sh(format!(
        "mkdir -p {FOLDER}; ln -sf {} {FOLDER}/kubectl-netvitals",
        binary().display()
    ));
    let expect = |outcome: Outcome| {
        assert_eq!(outcome.code(), Some(1), "{outcome:#?}");
        let overview: Value = outcome.json();
        let of_routing =
            Vec::from_iter(items(&overview["incidents"]).filter(|it| it["check"] == "routing"));
        let [incident] = of_routing[..] else {
            panic!("{overview:#}")
        };
        assert_eq!(
            (&incident["cause"], &incident["nodes"]),
            (&json!("tunnel_blocked"), &json!([blocked.name()]))
        );
        assert!(
            items(&incident["seen_by"]).any(|it| it == witness.name()),
            "{incident:#}"
        );
        overview
    };
    let path = format!("{FOLDER}:{}", env::var("PATH").unwrap());
    let mut plugin = cluster.client("kubectl");
    let overview =
        expect(Process::spawn(plugin.args(["netvitals", "-ojson"]).env("PATH", path)).wait());
    assert_eq!(items(&overview["nodes"]).count(), 3);

    let tunnels = start_proxy(laptop);
    write_kubeconfig(cluster);
    let as_on_call = |words: &[&str]| {
        let mut command = laptop.netvitals(&["fleet", "--context=on-call", "-ojson"]);
        let files = format!("{FOLDER}/absent:{FOLDER}/kubeconfig");
        // The kubeconfig's own proxy is used whatever the environment says.
        Process::spawn(
            command
                .args(words)
                .env("KUBECONFIG", files)
                .env("NO_PROXY", "*"),
        )
        .wait()
    };
    let refused = as_on_call(&[]);
    assert!(
        refused.code() == Some(2) && refused.stdout.contains("pods/portforward"),
        "{refused:#?}"
    );
    assert_eq!(laptop.sh(format!("cat {FOLDER}/logins")), "once\n");

    grant(cluster, "pods/portforward", "get,create");
    blocked.wait_until("the right is in force", || {
        as_on_call(&[]).code() == Some(1)
    });
    expect(as_on_call(&[]));
    assert!(as_on_call(&["history"]).stdout.contains("tunnel_blocked"));
    assert!(tunnels.try_iter().count() >= 3);
}

fn grant(cluster: &Cluster, resource: &str, verbs: &str) {
    let name = format!("on-call-{}", resource.replace('/', "-"));
    for words in [
        format!("role {name} --resource={resource} --verb={verbs}"),
        format!("rolebinding {name} --role={name} --serviceaccount=default:on-call"),
    ] {
        cluster.kubectl(&Vec::from_iter(
            ["create", "--namespace=kube-system"]
                .into_iter()
                .chain(words.split(' ')),
        ));
    }
}

/// For a user who may only list the pods of one namespace, and logs in with a credential plugin.
fn write_kubeconfig(cluster: &Cluster) {
    cluster.kubectl(&["create", "serviceaccount", "on-call"]);
    grant(cluster, "pods", "list");
    let token = cluster.kubectl(&["create", "token", "on-call"]);
    let version = "client.authentication.k8s.io/v1";
    let credential =
        json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token.trim()}});
    let script = format!("#!/bin/sh\necho \"$WORD\" >>{FOLDER}/logins\necho '{credential}'\n");
    cluster
        .router()
        .write_executable(&format!("{FOLDER}/login"), script);

    let mut config: Value =
        serde_json::from_str(&cluster.kubectl(&["config", "view", "--raw", "-ojson"])).unwrap();
    config["clusters"][0]["cluster"]["proxy-url"] = format!("http://{PROXY}").into();
    let plugin = json!({
        "apiVersion": version, "command": "./login", "interactiveMode": "Never",
        "env": [{"name": "WORD", "value": "once"}],
    });
    config["users"] = json!([{"name": "me", "user": {"exec": plugin}}]);
    config["contexts"] = json!([{"name": "on-call", "context": {"cluster": config["clusters"][0]["name"], "user": "me"}}]);
    cluster
        .router()
        .write(&format!("{FOLDER}/kubeconfig"), config.to_string());
}

/// An HTTP proxy on `host`, which tells of each tunnel that it makes.
fn start_proxy(host: &Host) -> mpsc::Receiver<()> {
    let (listener, host) = (
        host.within(|| TcpListener::bind(PROXY)).unwrap(),
        host.clone(),
    );
    let (tell, tunnels) = mpsc::channel();
    let relay = |mut from: TcpStream, mut to: TcpStream| {
        thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write)));
    };
    thread::spawn(move || {
        for mut client in listener.incoming().map_while(Result::ok) {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let server = host
                .within(|| TcpStream::connect(request[0].split(' ').nth(1).unwrap()))
                .unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            relay(client.try_clone().unwrap(), server.try_clone().unwrap());
            relay(server, client);
            tell.send(()).unwrap();
        }
    });
    tunnels
}
