//! Puts the bearer token on each request.
//!
//! The `kube` crate panics on a token that ends with a line break, as a file or a YAML block does.

use std::fs::File;
use std::io::{self, Read};

use anyhow::{Context, Result, anyhow};
use hyper::Request;
use hyper::header::{AUTHORIZATION, HeaderValue};
use kube::client::{Body, ClientBuilder};
use kube::config::AuthInfo;
use kube::{Client, Config};
use secrecy::ExposeSecret;
use tower::util::MapRequestLayer;

/// An API server refuses a header that is longer than this.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Where an `auth-provider` keeps a token that the client sends as it is.
const PROVIDER_KEYS: [&str; 2] = ["id-token", "access-token"];

/// Sends no request yet.
pub fn client(mut config: Config) -> Result<Client> {
    let mut token = Token::take(&mut config.auth_info)?;
    let authorize = MapRequestLayer::new(move |mut request: Request<Body>| {
        if let Some(token) = &mut token {
            request.headers_mut().insert(AUTHORIZATION, token.current());
        }
        request
    });
    let builder = ClientBuilder::try_from(config).map_err(|error| anyhow!("{error}"))?;
    Ok(builder.with_layer(&authorize).build())
}

#[derive(Clone)]
struct Token {
    file: Option<String>,
    latest: HeaderValue,
}

impl Token {
    /// Removes the token from `user`. As in kubectl, a readable `tokenFile` wins over `token`.
    fn take(user: &mut AuthInfo) -> Result<Option<Self>> {
        let provided = user.auth_provider.iter_mut().flat_map(|it| &mut it.config);
        for (_, token) in provided.filter(|(key, _)| PROVIDER_KEYS.contains(&key.as_str())) {
            header(token)?;
            *token = token.trim().into();
        }
        let (file, given) = (user.token_file.take(), user.token.take());
        let latest = match (file.as_deref().map(read), given) {
            (Some(Ok(latest)), _) => latest,
            (_, Some(given)) => header(given.expose_secret())?,
            (Some(Err(error)), None) => return Err(error),
            (None, None) => return Ok(None),
        };
        Ok(Some(Self { file, latest }))
    }

    /// Reads the file again, because a kubelet replaces a pod's token before it expires.
    fn current(&mut self) -> HeaderValue {
        if let Some(Ok(latest)) = self.file.as_deref().map(read) {
            self.latest = latest;
        }
        self.latest.clone()
    }
}

fn read(path: &str) -> Result<HeaderValue> {
    let text = File::open(path).and_then(|file| io::read_to_string(file.take(MAX_FILE_BYTES)));
    (text.map_err(Into::into).and_then(|text| header(&text)))
        .map_err(|error| anyhow!("cannot read its token from {path}: {error}"))
}

fn header(token: &str) -> Result<HeaderValue> {
    let token = Some(token.trim()).filter(|it| !it.is_empty());
    let mut header =
        HeaderValue::try_from(format!("Bearer {}", token.context("the token is empty")?))
            .map_err(|_| anyhow!("the token has a line break or a control character inside it"))?;
    header.set_sensitive(true);
    Ok(header)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::{Value, json};

    use super::*;

    fn config(user: Value) -> Config {
        let mut config = Config::new("http://192.0.2.1".parse().unwrap());
        config.auth_info = serde_json::from_value(user).unwrap();
        config
    }

    fn token(user: Value) -> Token {
        Token::take(&mut config(user).auth_info).unwrap().unwrap()
    }

    #[test]
    fn space_around_a_token_is_not_sent() {
        for text in ["secret", "secret\n", " secret\r\n"] {
            assert_eq!(token(json!({"token": text})).current(), "Bearer secret");
        }
    }

    #[test]
    fn a_file_is_followed_and_its_last_token_outlasts_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "first\n").unwrap();
        let mut token = token(json!({"token": "given", "tokenFile": file.path()}));
        assert_eq!(token.current(), "Bearer first");
        fs::write(&file, "second\n").unwrap();
        assert_eq!(token.current(), "Bearer second");
        drop(file);
        assert_eq!(token.current(), "Bearer second");
    }

    #[tokio::test]
    async fn no_token_panics_the_client_or_is_quoted() {
        let places: [fn(&str) -> Value; 2] = [
            |it| json!({"token": it}),
            |it| json!({"auth-provider": {"name": "oidc", "config": {"id-token": it}}}),
        ];
        for user in places {
            assert!(client(config(user("secret\n"))).is_ok());
            for text in ["secret\nsecret", "secret\0"] {
                let error = client(config(user(text))).err().unwrap().to_string();
                assert!(
                    error.contains("inside") && !error.contains("secret"),
                    "{error}"
                );
            }
        }
    }
}
