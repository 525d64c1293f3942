//! Real Prometheus, scraping a lab from its router.

use std::net::{Ipv4Addr, SocketAddr};
use std::{fs, io};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Host, Lab, Process, http, wait_until};

#[must_use = "Prometheus is killed when this is dropped"]
pub struct Prometheus {
    process: Process,
    host: Host,
    _folder: TempDir,
}

impl Prometheus {
    /// Scrapes `port` of every node at each `interval`, such as `1s`. `rules` is a rule file.
    pub fn start(lab: &Lab, port: u16, interval: &str, rules: &str) -> Self {
        let targets: Vec<_> = lab
            .all_nodes()
            .iter()
            .map(|node| SocketAddr::new(node.address(), port))
            .collect();
        let config = json!({
            "global": {"scrape_interval": interval},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{"job_name": "netvitals", "static_configs": [{"targets": targets}]}],
        });
        let folder = tempfile::tempdir().expect("a temporary folder");
        for (name, text) in [("rules.yaml", rules), ("config.yaml", &config.to_string())] {
            fs::write(folder.path().join(name), text).expect("room for a small file");
        }

        let path = folder.path().display();
        let process = lab.router().spawn(&[
            "prometheus",
            &format!("--config.file={path}/config.yaml"),
            &format!("--storage.tsdb.path={path}/data"),
        ]);
        let prometheus = Self {
            process,
            host: lab.router().clone(),
            _folder: folder,
        };
        wait_until("Prometheus is ready", || {
            let process = &prometheus.process;
            assert!(process.is_running(), "{}", process.stderr());
            prometheus
                .get("/-/ready")
                .is_ok_and(|page| page.status == 200)
        });
        prometheus
    }

    /// The series of an instant query, each with its `metric` and `value`.
    #[track_caller]
    pub fn query(&self, query: &str) -> Vec<Value> {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        self.list(&format!("query?query={escaped}"), "result")
    }

    /// The alerts that are pending or firing.
    #[track_caller]
    pub fn alerts(&self) -> Vec<Value> {
        self.list("alerts", "alerts")
    }

    #[track_caller]
    fn list(&self, route: &str, field: &str) -> Vec<Value> {
        let page = self
            .get(&format!("/api/v1/{route}"))
            .expect("Prometheus answers");
        assert_eq!(page.status, 200, "{}", page.body);
        let answer: Value = serde_json::from_str(&page.body).expect("Prometheus answers in JSON");
        answer["data"][field]
            .as_array()
            .cloned()
            .unwrap_or_default()
    }

    fn get(&self, path: &str) -> io::Result<http::Response> {
        http::get(&self.host, (Ipv4Addr::LOCALHOST, 9090).into(), path)
    }
}
