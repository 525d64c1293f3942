//! Lists a collection and then follows its changes, through every failure.
//!
//! The watcher of the `kube` crate reads lines of any length, and does not see `Retry-After`.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http_body_util::BodyExt;
use kube::api::{ListParams, WatchParams};
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use super::api::{Api, Backoff, Refusal};

/// After how many seconds the server is asked to end a watch, which is then renewed.
pub const WATCH_SECONDS: Range<u64> = 1800..3600;
/// How long a watch that has resumed is given to deliver what it missed.
pub const TIME_TO_CATCH_UP: Duration = Duration::from_secs(1);
/// The API server sends a bookmark each minute, so a connection that is silent for longer is dead.
const LONGEST_SILENCE: Duration = Duration::from_secs(150);
const PAGE: u32 = 200;
/// etcd stores no object of over 1.5 MiB.
const MAX_LINE_BYTES: usize = 4 << 20;
/// The status for a version that the server no longer has.
const GONE: u16 = 410;

/// Which objects to follow, and what to keep of each.
pub struct Collection<T> {
    pub path: String,
    pub labels: Option<String>,
    pub name: Option<String>,
    /// With more objects than this, following fails.
    pub limit: usize,
    pub decode: fn(&str) -> Result<T>,
}

/// Each object comes with its name.
#[derive(Debug, PartialEq, Eq)]
pub enum Event<T> {
    /// Replaces all that was known.
    Listed(Vec<(String, T)>),
    Changed(String, T),
    Deleted(String),
    /// Changes are coming in, or would be if there were any.
    Watching,
    /// The watch has ended before its time, and will be resumed after a pause.
    Interrupted,
}

pub struct Watch<'a, T> {
    api: &'a Api,
    collection: Collection<T>,
    /// Over how long the clients of one collection spread their retries.
    pub spread: Duration,
    /// Where a watch resumes. `None` if a list must come first.
    version: Option<String>,
    count: usize,
    stream: Option<Lines>,
    backoff: Backoff,
    pause: Duration,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(default)]
    metadata: Metadata,
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: LineKind,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize, PartialEq, Eq)]
#[serde(rename_all = "UPPERCASE")]
enum LineKind {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

const NOT_THE_API: &str = "the answer is not what an API server sends";

fn metadata(object: &RawValue) -> Result<Metadata> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
    }
    let object: Object = serde_json::from_str(object.get()).context(NOT_THE_API)?;
    Ok(object.metadata)
}

impl<T> Collection<T> {
    fn fields(&self) -> Option<String> {
        (self.name.as_ref()).map(|name| format!("metadata.name={name}"))
    }

    /// Also returns the version of the list.
    pub async fn list(&self, api: &Api) -> Result<(Vec<(String, T)>, String)> {
        let mut parameters = ListParams {
            label_selector: self.labels.clone(),
            field_selector: self.fields(),
            limit: Some(PAGE),
            ..ListParams::default()
        };
        let mut objects = Vec::new();
        loop {
            let request = kube::core::Request::new(&self.path).list(&parameters)?;
            let text = api.ask(request).await?;
            let page: Page<'_> = serde_json::from_slice(&text).context(NOT_THE_API)?;
            for item in page.items {
                objects.push((metadata(item)?.name, (self.decode)(item.get())?));
            }
            ensure!(objects.len() <= self.limit, "there are over {}", self.limit);
            if page.metadata.r#continue.is_empty() {
                return Ok((objects, page.metadata.resource_version));
            }
            parameters.continue_token = Some(page.metadata.r#continue);
        }
    }

    async fn watch(&self, api: &Api, version: &str) -> Result<Lines> {
        let parameters = WatchParams {
            label_selector: self.labels.clone(),
            field_selector: self.fields(),
            ..WatchParams::default()
        };
        let request = kube::core::Request::new(&self.path).watch(&parameters, version)?;
        // The crate allows under 5 minutes, and 5,000 clients would then renew 17 times a second.
        let seconds = fastrand::u64(WATCH_SECONDS);
        let path = request.uri().to_string();
        let kept = path
            .split('&')
            .filter(|it| !it.starts_with("timeoutSeconds="));
        let path = format!(
            "{}&timeoutSeconds={seconds}",
            Vec::from_iter(kept).join("&")
        );
        Ok(Lines {
            ends: Instant::now() + Duration::from_secs(seconds),
            body: api.open(&path).await?,
            unread: Vec::new(),
        })
    }
}

impl<'a, T> Watch<'a, T> {
    pub fn new(api: &'a Api, collection: Collection<T>) -> Self {
        Self {
            api,
            collection,
            spread: Duration::ZERO,
            version: None,
            count: 0,
            stream: None,
            backoff: Backoff::default(),
            pause: Duration::ZERO,
        }
    }

    /// Makes the next event a list.
    pub fn start_over(&mut self) {
        (self.version, self.stream) = (None, None);
    }

    /// After an error, the next call waits before it tries again.
    pub async fn next(&mut self) -> Result<Event<T>> {
        loop {
            if !self.pause.is_zero() {
                sleep(std::mem::take(&mut self.pause)).await;
            }
            let error = match self.step().await {
                Ok(Some(event)) => return Ok(event),
                Ok(None) => continue,
                Err(error) => error,
            };
            self.stream = None;
            self.pause = self.backoff.after(Some(&error), self.spread);
            let is_gone = (error.downcast_ref::<Refusal>()).is_some_and(|it| it.code == GONE);
            return match is_gone && self.version.take().is_some() {
                true => Ok(Event::Interrupted),
                false => Err(error),
            };
        }
    }

    async fn step(&mut self) -> Result<Option<Event<T>>> {
        let Some(version) = &self.version else {
            let (objects, version) = self.collection.list(self.api).await?;
            (self.version, self.count) = (Some(version), objects.len());
            return Ok(Some(Event::Listed(objects)));
        };
        let Some(stream) = &mut self.stream else {
            self.stream = Some(self.collection.watch(self.api, version).await?);
            return Ok(Some(Event::Watching));
        };
        let Ok(line) = timeout(LONGEST_SILENCE, stream.next()).await else {
            // After etcd is restored, a watch from a version that lies ahead is silent too.
            self.start_over();
            bail!("the API server has gone silent");
        };
        let Some(line) = line? else {
            // A server that shuts down ends all of its watches at once.
            let is_early = Instant::now() < stream.ends;
            if is_early {
                self.pause = self.backoff.after(None, self.spread);
            }
            self.stream = None;
            return Ok(is_early.then_some(Event::Interrupted));
        };
        let event = self.event(&line);
        match &event {
            Ok(_) => self.backoff = Backoff::default(),
            // The same line would come again.
            Err(error) if !error.is::<Refusal>() => self.start_over(),
            Err(_) => {}
        }
        event.map(Some)
    }

    fn event(&mut self, line: &[u8]) -> Result<Event<T>> {
        let Line { r#type, object } = serde_json::from_slice(line).context(NOT_THE_API)?;
        if r#type == LineKind::Error {
            let refusal: Refusal = serde_json::from_str(object.get()).context(NOT_THE_API)?;
            return Err(refusal.into());
        }
        let metadata = metadata(object)?;
        self.version = Some(metadata.resource_version);
        Ok(match r#type {
            LineKind::Added | LineKind::Modified => {
                let limit = self.collection.limit;
                self.count += usize::from(r#type == LineKind::Added);
                ensure!(self.count <= limit, "there are over {limit}");
                Event::Changed(metadata.name, (self.collection.decode)(object.get())?)
            }
            LineKind::Deleted => {
                self.count = self.count.saturating_sub(1);
                Event::Deleted(metadata.name)
            }
            LineKind::Bookmark | LineKind::Error => Event::Watching,
        })
    }
}

/// The answer to a watch, which has one event on each line.
struct Lines {
    body: Body,
    unread: Vec<u8>,
    /// When the server is due to end it.
    ends: Instant,
}

impl Lines {
    async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.unread[searched..].iter().position(|&it| it == b'\n') {
                let rest = self.unread.split_off(searched + end + 1);
                return Ok(Some(std::mem::replace(&mut self.unread, rest)));
            }
            searched = self.unread.len();
            ensure!(searched <= MAX_LINE_BYTES, NOT_THE_API);
            let Some(frame) = self.body.frame().await else {
                return Ok(None);
            };
            let frame = frame.map_err(|error| anyhow!("{}", anyhow!(error).root_cause()))?;
            self.unread.extend(frame.data_ref().into_iter().flatten());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use hyper::{Request, Response};
    use parking_lot::Mutex;
    use serde_json::{Value, json};

    use super::*;

    /// A server in memory that gives these answers in turn, and the queries that it got.
    fn server(answers: Vec<Response<String>>) -> (Api, Arc<Mutex<Vec<String>>>) {
        let (mut answers, queries) = (answers.into_iter(), Arc::<Mutex<Vec<_>>>::default());
        let log = queries.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            log.lock().push(request.uri().query().unwrap().to_owned());
            let answer = answers
                .next()
                .unwrap()
                .map(|it| Body::from(it.into_bytes()));
            std::future::ready(Ok::<_, std::io::Error>(answer))
        });
        (
            Api::new(kube::Client::new(service, "default").into()),
            queries,
        )
    }

    fn watch(api: &Api) -> Watch<'_, ()> {
        let collection = Collection {
            path: "/things".into(),
            labels: None,
            name: None,
            limit: 2,
            decode: |_| Ok(()),
        };
        Watch::new(api, collection)
    }

    fn object(name: &str, version: &str) -> Value {
        json!({"metadata": {"name": name, "resourceVersion": version}})
    }

    fn page(name: &str, next: &str) -> Response<String> {
        let metadata = json!({"resourceVersion": "5", "continue": next});
        Response::new(json!({"metadata": metadata, "items": [object(name, "1")]}).to_string())
    }

    fn lines(events: &[(&str, Value)]) -> Response<String> {
        let line = |(kind, it): &(_, _)| format!("{}\n", json!({"type": kind, "object": it}));
        Response::new(events.iter().map(line).collect())
    }

    #[tokio::test]
    async fn it_pages_resumes_where_it_was_and_lists_again_when_that_is_gone() {
        let (api, queries) = server(vec![
            page("a", "more"),
            page("b", ""),
            lines(&[("DELETED", object("a", "6")), ("ADDED", object("c", "7"))]),
            lines(&[("ERROR", json!({"code": 410}))]),
            page("d", ""),
        ]);
        let mut watch = watch(&api);
        for wanted in [
            Event::Listed(vec![("a".into(), ()), ("b".into(), ())]),
            Event::Watching,
            Event::Deleted("a".into()),
            Event::Changed("c".into(), ()),
            Event::Interrupted,
            Event::Watching,
            Event::Interrupted,
            Event::Listed(vec![("d".into(), ())]),
        ] {
            watch.pause = Duration::ZERO;
            assert_eq!(watch.next().await.unwrap(), wanted);
        }
        let queries = queries.lock();
        let words = [
            "limit=",
            "continue=more",
            "Version=5",
            "Version=7",
            "limit=",
        ];
        let has_words = queries
            .iter()
            .zip(words)
            .all(|(it, word)| it.contains(word));
        assert!(has_words, "{queries:#?}");
        assert_eq!(queries[2].matches("timeoutSeconds").count(), 1);
    }

    #[tokio::test]
    async fn it_waits_as_long_as_the_server_asks() {
        let throttled = Response::builder().status(429).header("Retry-After", "3");
        let throttled = throttled.body("Too many requests".into()).unwrap();
        let status = json!({"code": 429, "details": {"retryAfterSeconds": 70}});
        let refused = lines(&[("ERROR", status)]);
        let (api, _) = server(vec![throttled, page("a", ""), refused]);
        let mut watch = watch(&api);
        watch.next().await.unwrap_err();
        let refused_at = Instant::now();
        watch.next().await.unwrap();
        assert!(refused_at.elapsed() >= Duration::from_secs(3));
        while watch.next().await.is_ok() {}
        assert!((70..73).contains(&watch.pause.as_secs()));
    }

    #[tokio::test]
    async fn endless_lines_and_too_many_objects_are_refused() {
        let added = ["b", "c"].map(|it| ("ADDED", object(it, "6")));
        for (answer, words) in [
            (Response::new("x".repeat(MAX_LINE_BYTES + 1)), NOT_THE_API),
            (lines(&added), "there are over 2"),
        ] {
            let (api, _) = server(vec![page("a", ""), answer]);
            let mut watch = watch(&api);
            let error = loop {
                if let Err(error) = watch.next().await {
                    break error;
                }
            };
            assert_eq!(error.to_string(), words);
        }
    }
}
