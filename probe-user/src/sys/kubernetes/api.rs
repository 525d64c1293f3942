//! Requests with a bound on their time and size, and the pause after one that failed.

use std::cell::Cell;
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::Request;
use hyper::header::{CONTENT_TYPE, DATE, RETRY_AFTER};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use kube::client::Body;
use serde::Deserialize;
use serde_json::Value;

use super::client::{TIMEOUT, Ways};

/// A page of Nodes takes some 4 MiB.
const MAX_ANSWER_BYTES: usize = 32 << 20;
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub struct Api {
    ways: Ways,
    /// The API server's time in its latest answer, and when that came.
    clock: Cell<(Timestamp, Instant)>,
}

/// A `Status` that tells of a failure.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Refusal {
    pub code: u16,
    message: String,
    details: RefusalDetails,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RefusalDetails {
    retry_after_seconds: u64,
}

impl fmt::Display for Refusal {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.message.as_str() {
            "" => write!(text, "the API server answered with status {}", self.code),
            message => text.write_str(message),
        }
    }
}

impl std::error::Error for Refusal {}

impl Api {
    pub fn new(ways: Ways) -> Self {
        let clock = Cell::new((Timestamp::now(), Instant::now()));
        Self { ways, clock }
    }

    /// The time on the API server's clock, since this machine's clock may be wrong.
    pub fn time(&self) -> Timestamp {
        let (time, at) = self.clock.get();
        time.saturating_add(at.elapsed()).unwrap_or(time)
    }

    pub async fn get(&self, path: &str) -> Result<Bytes> {
        read(self.open(path).await?).await
    }

    pub async fn ask(&self, request: Request<Vec<u8>>) -> Result<Bytes> {
        read(self.send(request).await?).await
    }

    /// For an answer that is read as it comes.
    pub async fn open(&self, path: &str) -> Result<Body> {
        self.send(Request::get(path).body(Vec::new())?).await
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<Bytes> {
        let request = Request::patch(path).header(CONTENT_TYPE, "application/merge-patch+json");
        self.ask(request.body(patch.to_string().into())?).await
    }

    async fn send(&self, request: Request<Vec<u8>>) -> Result<Body> {
        let way = self.ways.current();
        let answer = in_time(async { Ok(way.client.send(request.map(Into::into)).await?) }).await;
        if answer.is_err() {
            self.ways.avoid(&way).await;
        }
        let (head, body) = answer?.into_parts();
        let header = |name| head.headers.get(name)?.to_str().ok();
        if let Some(time) = header(DATE).and_then(parse_date) {
            self.clock.set((time, Instant::now()));
        }
        if head.status.is_success() {
            return Ok(body);
        }
        // A request that is throttled gets plain text, not a `Status`.
        let text = read(body).await.unwrap_or_default();
        let mut refusal: Refusal = serde_json::from_slice(&text).unwrap_or_default();
        refusal.code = head.status.as_u16();
        if let Some(seconds) = header(RETRY_AFTER).and_then(|it| seconds_until(it, self.time())) {
            refusal.details.retry_after_seconds = seconds;
        }
        Err(refusal.into())
    }
}

fn parse_date(text: &str) -> Option<Timestamp> {
    DateTimeParser::new().parse_timestamp(text).ok()
}

/// `Retry-After` holds seconds, or from a proxy perhaps a date.
fn seconds_until(retry_after: &str, now: Timestamp) -> Option<u64> {
    let until_date = || u64::try_from(parse_date(retry_after)?.as_second() - now.as_second()).ok();
    retry_after.parse().ok().or_else(until_date)
}

async fn read(body: Body) -> Result<Bytes> {
    let whole = Limited::new(body, MAX_ANSWER_BYTES).collect();
    in_time(async { Ok(whole.await.map_err(anyhow::Error::from_boxed)?.to_bytes()) }).await
}

async fn in_time<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
    match tokio::time::timeout(TIMEOUT, step).await {
        Ok(outcome) => outcome.map_err(|error| anyhow!("{}", error.root_cause())),
        Err(_) => Err(anyhow!(
            "the API server did not answer in {} s",
            TIMEOUT.as_secs()
        )),
    }
}

/// How long the server has asked to be left alone, with the answer that led to `error`.
pub fn retry_after(error: &anyhow::Error) -> Duration {
    let refusal = error.downcast_ref::<Refusal>();
    let seconds = refusal.map_or(0, |it| it.details.retry_after_seconds);
    Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER)
}

/// Pauses that double with each failure in a row.
#[derive(Default)]
pub struct Backoff(Duration);

impl Backoff {
    /// Never less than the server asked for. Clients that fail together return over `spread`.
    pub fn after(&mut self, error: Option<&anyhow::Error>, spread: Duration) -> Duration {
        self.0 = (2 * self.0).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
        let asked = error.map_or(Duration::ZERO, retry_after);
        self.0.max(asked) + self.0.max(spread).mul_f64(fastrand::f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2025-03-01T12:00:00Z".parse().unwrap();
        assert_eq!(seconds_until("7", now), Some(7));
        let date = "Sat, 01 Mar 2025 12:01:00 GMT";
        assert_eq!(seconds_until(date, now), Some(60));
        assert_eq!(seconds_until("soon", now), None);
    }
}
