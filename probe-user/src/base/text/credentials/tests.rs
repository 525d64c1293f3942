use proptest::prelude::*;
use serde_json::json;

use crate::base::text::printable;

fn shown(text: &str) -> String {
    printable(text, 2000)
}

/// The credential stands between `«` and `»`.
#[test]
fn only_the_credential_is_hidden() {
    for marked in [
        r#"parse "https://«ops:hunter2»@ipam.invalid:80a/lease": invalid port ":80a" after host"#,
        r#"parse "https://«ops:hun/ter2»@ipam.invalid/lease": invalid port "«:hun»" after host"#,
        r#"parse "http://«ops:my pass»@proxy:3128": net/url: invalid userinfo"#,
        r#"{"url":"https:\/\/«ops:p@ss#1»@ipam\/v1"}"#,
        "redis://«:hunter2»@10.0.0.9:6379 and https://«ghp_a1b2»@git.invalid/a",
        "cannot reach https://«ops:hunt»",
        "HTTPS_PROXY=«ops:hunter2»@proxy:3128 is refused",
        "dial «root:hunter2»@tcp(db:3306)/ipam",
        "Get \"https://blob.invalid/a?sv=2021&sig=«a%2Bb»&se=1\": i/o timeout",
        "https://s3.invalid/a?X-Amz-Credential=«AKIA%2F1»&X-Amz-Signature=«0af3»&X-Amz-Expires=9",
        r"https://a.invalid/?v=1\u0026sig=«abc»\u0026se=1",
        "header map[Authorization:«[Bearer» «abcdef»] refused",
        "Authorization: Basic «b3BzOmh1bnRlcjI=» was refused",
        "sent Bearer «sha256~x-Y_z», got 401",
        "jwt «eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJhIn0.c2ln-_» has expired",
        "env ETCD_PASSWORD=«a&b,c» AWS_SECRET_ACCESS_KEY=«x/y+z» DB_PASS=«1» HOME=/root",
        "ran [agent --token «abc» --api-key=«def» --verbose]",
        r#"["agent","--password","«a b»","--token","«c»"]"#,
        r#"bad config {"name":"n","k8s_auth_token": "«a\"b»","mtu":1450}"#,
        r#"bad config "{\"password\":\"«a b\\\"c»\",\"mtu\":1450}""#,
        r#"cut {"clientSecret":"«abc»"#,
        "{Username:ops Password:«hunter2» Port:443}",
        "user: ops password: «swordfish» token: «abcdef.0123456789abcdef» port: 1",
        "client-key-data: «LS0tLS1CRUdJTiBSU0E=» is bad",
        "key -----BEGIN EC PRIVATE KEY-----«\nMHcCAQ\nEEIB\n»-----END EC PRIVATE KEY----- is bad",
        "key -----BEGIN PRIVATE KEY-----« MHcCAQ EE»",
    ] {
        let pieces = marked.split(['«', '»']).enumerate();
        let hide = |(at, piece)| if at % 2 == 1 { "***" } else { piece };
        let expected = String::from_iter(pieces.map(hide));
        assert_eq!(shown(&marked.replace(['«', '»'], "")), expected);
        assert_eq!(shown(&expected), expected);
    }
}

#[test]
fn ordinary_messages_stay_as_they_are() {
    for message in [
        "open /var/run/secrets/kubernetes.io/serviceaccount/token: no such file or directory",
        "failed syscall: open /etc/cni/net.d/token: ENOENT",
        "error getting ClusterInformation: connection is unauthorized: Unauthorized",
        "cannot get a token: Unauthorized",
        "failed to refresh token: x509: certificate has expired",
        "failed to fetch token: 401 Unauthorized; failed to read secret: i/o timeout",
        "invalid bearer token, service account token has expired",
        "basic authentication is off; basic connectivity fails",
        r#"Get "https://[10.96.0.1]:443/api/v1/namespaces/a/secrets/b?timeout=1m0s": EOF"#,
        r#"Post "http://127.0.0.1:6784/ip/5e": dial tcp 127.0.0.1:6784: connection refused"#,
        r#"Get "http://agent:9099/ready": refused for ops@example.org"#,
        "https://10.0.0.1:2379,https://10.0.0.2:2379 and https://a:2379,https://b:2379",
        "dial unix:///var/run/cilium/cilium.sock: connect: no such file or directory",
        "pull https://registry.invalid/pause@sha256:0a1b or pause:3.9@sha256:0a1b",
        r#"User "system:serviceaccount:auth:default" cannot get secret "tls""#,
        "dial tcp auth:443: lookup vault-token:8200 failed",
        "failed to rename veth1@if5; automountServiceAccountToken=false; key=app",
        "flag --token-file /etc/token is unknown; bypass=1 design=2",
        "terminated by signal: killed; pass --taint",
    ] {
        assert_eq!(shown(message), message);
    }
}

/// Starts and ends with letters that no other text here has.
fn secret(middle: &str) -> BoxedStrategy<String> {
    let pattern = format!("QZ7{middle}{{3,24}}7ZQ");
    proptest::string::string_regex(&pattern).unwrap().boxed()
}

fn text_with_a_credential() -> impl Strategy<Value = String> {
    let name = || "(db_|x-|)(password|token|secret|api_key)|PASSWORD|accessToken";
    let plain = || secret("[a-zA-Z0-9._~+/-]");
    prop_oneof![
        secret("[!-~]").prop_map(|it| format!("https://ops:{it}@ipam.invalid/v1")),
        secret("[a-z ]").prop_map(|it| format!("\"http://ops:{it}@10.0.0.9:3128\"")),
        (name(), plain()).prop_map(|(name, it)| format!("https://a.invalid/?a=1&{name}={it}&b=2")),
        (name(), secret("[!-~]")).prop_map(|(name, it)| format!("{name}={it}")),
        (name(), secret("[!-~]")).prop_map(|(name, it)| format!("--{name} {it}")),
        (name(), secret("[ -~]")).prop_map(|(name, it)| json!({name: it}).to_string()),
        (name(), plain()).prop_map(|(name, it)| format!("{name}: {it}")),
        plain().prop_map(|it| format!("Authorization: Bearer {it}")),
        secret("[a-zA-Z0-9_-]").prop_map(|it| format!("eyJhbGciOiJSUzI1NiJ9.{it}.{it}")),
        secret("[a-zA-Z0-9+/\n]").prop_map(|it| {
            format!("-----BEGIN PRIVATE KEY-----\n{it}\n-----END PRIVATE KEY-----")
        }),
    ]
}

proptest! {
    #![proptest_config(crate::base::seeded(512))]

    #[test]
    fn no_part_of_a_credential_is_shown_however_it_is_escaped_or_cut(
        credential in text_with_a_credential(),
        is_escaped: bool,
        limit in 1..200usize,
    ) {
        let text = format!("cannot use {credential} for this pod");
        let text = if is_escaped { json!(text).to_string() } else { text };
        for shown in [shown(&text), printable(&text, limit)] {
            prop_assert!(!shown.contains("QZ") && !shown.contains("ZQ"), "{shown}");
        }
        prop_assert!(shown(&text).contains("cannot use") && shown(&text).contains("for this pod"));
    }

    #[test]
    fn any_mix_of_their_marks_is_read_without_a_panic(
        text in r#"(://|[:@="'\\/ &?é…]|token|password|Bearer |eyJ|--|-----BEGIN PRIVATE KEY-----|a|1){0,24}"#,
    ) {
        prop_assert!(shown(&text).len() <= 3 * text.len());
    }
}
