//! Just enough HTTP to ask a server on a lab host for a page.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::{Host, PATIENCE};

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: String,
    pub body: String,
}

/// Asks `server` for `path`, from the host `client`.
pub fn get(client: &Host, server: SocketAddr, path: &str) -> io::Result<Response> {
    // HTTP/1.0 has neither chunks nor keep-alive, so the body is all that follows the headers.
    exchange(
        client,
        server,
        format!("GET {path} HTTP/1.0\r\nHost: {server}\r\n\r\n").as_bytes(),
    )
}

/// Sends `request` as it is, and reads until the server closes the connection.
pub fn exchange(client: &Host, server: SocketAddr, request: &[u8]) -> io::Result<Response> {
    let mut stream = client.within(|| TcpStream::connect_timeout(&server, PATIENCE))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(request)?;
    let mut text = String::new();
    stream.read_to_string(&mut text)?;
    parse(&text).ok_or_else(|| io::Error::other(format!("not an HTTP response: {text:?}")))
}

fn parse(text: &str) -> Option<Response> {
    let (headers, body) = text.split_once("\r\n\r\n")?;
    let status = headers.split(' ').nth(1)?.parse().ok()?;
    Some(Response {
        status,
        headers: headers.into(),
        body: body.into(),
    })
}
