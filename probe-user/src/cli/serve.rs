//! `netvitals serve`: the daemon.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use clap::builder::BoolishValueParser;
use socket2::{Domain, Socket, Type};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::info;

use super::flags::DiagnosisFlags;
use super::kubernetes::KubernetesFlags;
use super::record::RecordFlag;
use crate::engine::settings::Purpose;
use crate::output::history_file::HistoryFile;
use crate::output::http::Server;
use crate::sys::memory;

pub const DEFAULT_LISTEN: &str = ":19480";
/// How long the exit waits for each file that is being written.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Flags {
    /// Where to serve: ADDRESS:PORT, or :PORT for all addresses
    #[arg(long, env = "NETVITALS_LISTEN", value_name = "ADDRESS", value_parser = listen_address, default_value = DEFAULT_LISTEN)]
    listen: SocketAddr,

    /// Let other hosts read /findings and /history, which hold pod names and error texts
    #[arg(long, env = "NETVITALS_EXPOSE_FINDINGS", value_parser = BoolishValueParser::new())]
    expose_findings: bool,

    /// Keep the history in this folder, in at most 10 MiB, so that it outlasts a restart
    #[arg(long, env = "NETVITALS_STATE_DIR", value_name = "FOLDER")]
    state_dir: Option<PathBuf>,

    #[command(flatten)]
    record: RecordFlag,

    #[command(flatten)]
    diagnosis: DiagnosisFlags,

    #[command(flatten)]
    kubernetes: KubernetesFlags,
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    let settings = flags.diagnosis.settings(Purpose::Serve, None)?;
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            let (mut terminate, mut interrupt) = (
                signal(SignalKind::terminate())?,
                signal(SignalKind::interrupt())?,
            );
            tokio::spawn(ignore_hangups(signal(SignalKind::hangup())?));
            tokio::spawn(release_memory_periodically());
            let listener = listen(flags.listen).map_err(|error| {
                anyhow!(
                    "cannot listen on {}: {error}; choose another address with --listen",
                    flags.listen
                )
            })?;
            let kubernetes = flags.kubernetes.output(&settings).await?;
            let (monitor, recording) = flags.record.start_monitor(settings)?;
            let kubernetes = kubernetes(monitor.board.clone());
            info!(
                "netvitals {} serves on {}",
                env!("CARGO_PKG_VERSION"),
                listener.local_addr()?
            );

            let keep_history = |folder| HistoryFile::start(folder, monitor.board.clone());
            let history = flags.state_dir.map(keep_history).transpose()?;

            let server = Server {
                board: monitor.board,
                registry: monitor.registry,
                expose_findings: flags.expose_findings,
            };
            tokio::select! {
                never = server.run(listener.try_into()?) => match never {},
                never = kubernetes => match never {},
                _ = terminate.recv() => info!("stopping on SIGTERM"),
                _ = interrupt.recv() => info!("stopping on SIGINT"),
            }
            if let Some(history) = history {
                history.finish(WRITE_TIMEOUT);
            }
            if let Some(recording) = recording {
                recording.finish(None, drop, WRITE_TIMEOUT);
            }
            Ok(ExitCode::SUCCESS)
        })
}

/// Releases the memory that startup, a burst or a rare request has left resident.
async fn release_memory_periodically() {
    let mut pause = Duration::from_secs(3);
    loop {
        tokio::time::sleep(pause).await;
        memory::release_freed();
        memory::release_code();
        pause = (2 * pause).min(Duration::from_secs(60));
    }
}

/// Log rotation and service managers send SIGHUP to have a daemon read its settings again.
async fn ignore_hangups(mut hangups: Signal) {
    while hangups.recv().await.is_some() {
        info!("ignoring SIGHUP: settings are read only at the start; SIGTERM stops the daemon");
    }
}

pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let on_all = |port| SocketAddr::new(Ipv6Addr::UNSPECIFIED.into(), port);
    let port_alone = text.strip_prefix(':').unwrap_or(text).parse().map(on_all);
    let address = port_alone.or_else(|_| text.replacen("localhost:", "127.0.0.1:", 1).parse());
    address.map_err(|_| "write it as 127.0.0.1:19480, [::1]:19480 or :19480".into())
}

/// `[::]` stands for both families, and for IPv4 alone on a kernel without IPv6.
fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let both_families = address.ip() == Ipv6Addr::UNSPECIFIED;
    let socket = match Socket::new(
        Domain::for_address(address),
        Type::STREAM.nonblocking(),
        None,
    ) {
        Err(error) if both_families && error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {
            return listen((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        socket => socket?,
    };
    if both_families {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    Ok(socket.into())
}
