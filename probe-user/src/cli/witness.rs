//! `netvitals witness`.

use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::low_level::pipe;
use tracing::info;

use crate::sys::{memory, witnesses};
use crate::witness::server::Server;

pub fn run() -> Result<ExitCode> {
    // A container's first process is spared every signal that it does not handle.
    let (stop, signals) = UnixStream::pair()?;
    pipe::register(SIGINT, signals.try_clone()?)?;
    pipe::register(SIGTERM, signals)?;
    let server = Server::open()?;
    witnesses::take_name()?;
    info!("netvitals {} is a witness", env!("CARGO_PKG_VERSION"));
    memory::release_freed();
    memory::release_code();
    server.run(stop)?;
    Ok(ExitCode::SUCCESS)
}
