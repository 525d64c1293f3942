//! One run of `netvitals why` in a daemon's pod.

use anyhow::{Context, Result, anyhow, bail};
use kube::api::AttachedProcess;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, Take};

use crate::base::text::printable;
use crate::cli::fleet::cluster::{ApiServer, DaemonPod};
use crate::cli::stderr;
use crate::cli::why::WATCHING;
use crate::contract::why::Explanation;

/// Of each output. An explanation has about 2 kB.
const MAX_BYTES: u64 = 1 << 20;

type Stream = BufReader<Take<Box<dyn AsyncRead + Unpin>>>;

pub struct Remote {
    node: String,
    process: AttachedProcess,
    stdout: Stream,
    stderr: Stream,
}

impl Remote {
    pub async fn start(
        server: &ApiServer,
        daemon: &DaemonPod,
        arguments: Vec<String>,
    ) -> Result<Self> {
        let command = ["netvitals", "why", "--output=json"].map(String::from);
        let started = server
            .exec(daemon, [command.into(), arguments].concat())
            .await;
        let mut process =
            started.with_context(|| format!("cannot run `why` on {}", daemon.node))?;
        let bounded = |stream: Box<dyn AsyncRead + Unpin>| BufReader::new(stream.take(MAX_BYTES));
        let (stdout, stderr) =
            (process.stdout().zip(process.stderr())).context("it has no output")?;
        Ok(Self {
            node: daemon.node.clone(),
            stdout: bounded(Box::new(stdout)),
            stderr: bounded(Box::new(stderr)),
            process,
        })
    }

    pub async fn until_watching(&mut self) -> Result<()> {
        match next_remark(&mut self.stderr).await {
            Remark::Watching(_) => Ok(()),
            Remark::End(complaint) => Err(self.failure(complaint).await),
        }
    }

    pub async fn call_off(mut self) -> Result<Explanation> {
        // It may have ended already. The stream stays open, since closing it may end the session.
        let mut stdin = self.process.stdin().context("it has no input")?;
        let _ = stdin.write_all(b"\n").await;
        self.finish().await
    }

    pub async fn finish(mut self) -> Result<Explanation> {
        let mut json = Vec::new();
        let remarks = async {
            loop {
                match next_remark(&mut self.stderr).await {
                    Remark::Watching(line) => stderr::remark(format_args!("{}: {line}", self.node)),
                    Remark::End(complaint) => return complaint,
                }
            }
        };
        let (_, complaint) = tokio::join!(self.stdout.read_to_end(&mut json), remarks);
        if json.is_empty() {
            return Err(self.failure(complaint).await);
        }
        match serde_json::from_slice(&json) {
            Ok(explanation) => Ok(explanation),
            Err(error) => bail!(
                "cannot read the answer of {} ({error}); use the same version there and here",
                self.node
            ),
        }
    }

    async fn failure(&mut self, complaint: Option<String>) -> anyhow::Error {
        let why = match (complaint, self.process.take_status()) {
            (None, Some(status)) => status.await.and_then(|it| it.message),
            (complaint, _) => complaint,
        };
        anyhow!(
            "on {}: {}",
            self.node,
            why.as_deref().unwrap_or("`why` ended without an answer")
        )
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.process.abort();
    }
}

enum Remark {
    Watching(String),
    /// With the last line before it.
    End(Option<String>),
}

async fn next_remark(stderr: &mut Stream) -> Remark {
    let mut last = None;
    loop {
        let mut bytes = Vec::new();
        if !matches!(stderr.read_until(b'\n', &mut bytes).await, Ok(1..)) {
            return Remark::End(last);
        }
        let line = printable(bytes.trim_ascii(), 1000);
        if line.starts_with(WATCHING) {
            return Remark::Watching(line);
        }
        last = Some(line.trim_start_matches("netvitals: ").into());
    }
}
