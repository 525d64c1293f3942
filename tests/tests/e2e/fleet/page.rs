//! `--output html`, as Chromium lays it out.

use std::path::Path;
use std::{env, fs};

use netvitals_lab::{Host, MadeUpFleet, Process};
use serde_json::json;

use super::browser::Browser;
use super::saved::fleet;
use super::*;

const HOSTILE: &str = "</p><img src=x onerror=alert(1)><script>document.title='run'</script>&amp;";

/// The page allows no script, so one in a page around it does the measuring.
const FRAME: &str = r#"<pre></pre><iframe src="page.html#incident-LINKED" width="WIDTH" height="900"></iframe><script>
onload = () => {
  const page = frames[0].document, table = page.querySelector('.reach').getBoundingClientRect();
  const all = selector => [...page.querySelectorAll(selector)];
  const words = element => element.innerText.split(/\s+/).join(' ').trim();
  const isBroken = cell => {
    const range = page.createRange();
    range.selectNodeContents(cell);
    return range.getClientRects().length > 1;
  };
  document.querySelector('pre').textContent = JSON.stringify({
    text: page.body.textContent,
    active: all('script, img, link, iframe, [onerror], [src]').length,
    incidents: all('.incident').length,
    rows: all('.reach tr').map(words),
    nodes: all('.nodes tbody tr').slice(0, 3).map(words),
    width: Math.max(page.documentElement.scrollWidth, table.right),
    bottom: table.bottom + frames[0].scrollY,
    broken: all('.reach td, .nodes tbody th').filter(isBroken).length,
    dead_links: all('a').filter(it => !page.getElementById(it.hash.slice(1))).length,
    is_target_shown: page.querySelector(':target').checkVisibility(),
  });
}</script>"#;

fn chromium(page: &Path, flags: &[&str]) -> String {
    let profile = tempfile::tempdir().unwrap();
    let mut command = Host::sandbox().command("chromium-headless-shell");
    // The lab runs as root, and Chromium's sandbox does not.
    command.args([
        "--no-sandbox",
        "--disable-gpu",
        "--allow-file-access-from-files",
    ]);
    command.arg(format!("--user-data-dir={}", profile.path().display()));
    Process::spawn(command.args(flags).arg(page)).output()
}

fn save_page(made_up: &MadeUpFleet, path: &Path) {
    let reports = tempfile::tempdir().unwrap();
    made_up.save(reports.path());
    fs::write(path, fleet(reports.path(), &["--output=html"]).stdout).unwrap();
}

/// With `NETVITALS_PICTURE` set to a file, this also draws the README's picture there.
#[test]
fn five_hundred_nodes_fit_one_screen_and_text_from_hosts_stays_text() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    let mut made_up = MadeUpFleet::with_four_faults(500);
    if let Ok(picture) = env::var("NETVITALS_PICTURE") {
        save_page(&made_up, &page);
        chromium(
            &page,
            &[
                "--window-size=1280,800",
                "--hide-scrollbars",
                &format!("--screenshot={picture}"),
            ],
        );
    }
    made_up.fail(
        3..=3,
        ["etcd", "<b>cause", HOSTILE],
        [HOSTILE, &"w".repeat(900), HOSTILE],
    );
    save_page(&made_up, &page);
    let seen = measure(&page, 1280, 1);
    assert!(seen["text"].as_str().unwrap().contains(HOSTILE));
    assert_eq!(
        (&seen["active"], &seen["incidents"]),
        (&0.into(), &5.into())
    );
    let size = |name: &str| seen[name].as_f64().unwrap();
    assert!(
        size("width") <= 1280.0 && size("bottom") <= 900.0,
        "{seen:#}"
    );
    let rows = seen["rows"].as_array().unwrap();
    assert_eq!(
        rows[1], "A 100 nodes in eu-west-1c 1 ? 100 100 100 ?",
        "{rows:#?}"
    );
}

fn with_seven_incidents(page: &Path) {
    let mut made_up = MadeUpFleet::with_four_faults(500);
    for (node, cause) in [
        (3, "etcd_refused"),
        (4, "etcd_closing"),
        (5, "etcd_not_started"),
    ] {
        let summary = format!("the words of {cause}");
        made_up.fail(
            node..=node,
            ["etcd", cause, "etcd"],
            [&summary, "seen", "mend it"],
        );
    }
    save_page(&made_up, page);
}

#[test]
fn on_a_phone_nothing_is_cut_and_a_link_unfolds_its_incident() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    with_seven_incidents(&page);
    let mut seen = measure(&page, 390, 7);
    assert!(seen["text"].take().as_str().unwrap().contains("Confirm."));
    assert!(seen["width"].as_f64().unwrap() <= 390.0, "{seen:#}");
    assert_eq!(
        [
            &seen["broken"],
            &seen["dead_links"],
            &seen["is_target_shown"]
        ],
        [&0.into(), &0.into(), &Value::from(true)],
        "{seen:#}"
    );
    let first = seen["nodes"][0].as_str().unwrap();
    assert!(
        first.contains("at fault") && first.contains("eu-west-1"),
        "{first}"
    );
}

#[test]
fn the_keyboard_alone_unfolds_everything_in_the_dark() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    with_seven_incidents(&page);
    let mut browser = Browser::open(&page);
    let dark = json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]});
    browser.call("Emulation.setEmulatedMedia", dark);
    let [text, ground] = ["color", "backgroundColor"].map(|it| {
        let green = format!("+getComputedStyle(document.body).{it}.split(',')[1]");
        browser.value(&green).as_u64().unwrap()
    });
    assert!(ground < 64 && text > 192, "{text} on {ground}");

    const FOLDED: &str = "document.querySelectorAll('details:not([open])').length";
    assert_ne!(browser.value(FOLDED), 0);
    while browser.value(FOLDED) != 0 {
        browser.press('\t');
        let [tag, outline] = [
            "document.activeElement.tagName",
            "getComputedStyle(document.activeElement).outlineStyle",
        ]
        .map(|it| browser.value(it));
        assert!(
            tag != "BODY" && outline != "none",
            "the focus is lost on {tag}"
        );
        if browser.value("document.activeElement.matches('details:not([open]) > summary')") == true
        {
            browser.press('\r');
        }
    }
}

#[test]
fn a_print_has_the_folded_parts() {
    let folder = tempfile::tempdir().unwrap();
    let [page, print] = ["page.html", "page.pdf"].map(|name| folder.path().join(name));
    with_seven_incidents(&page);
    let sheets = || {
        chromium(&page, &[&format!("--print-to-pdf={}", print.display())]);
        let pdf = fs::read(&print).unwrap();
        String::from_utf8_lossy(&pdf)
            .matches("/Type /Page\n")
            .count()
    };
    let folded = sheets();
    let html = fs::read_to_string(&page).unwrap();
    fs::write(&page, html.replace("<details", "<details open")).unwrap();
    assert!(folded > 1);
    assert_eq!(folded, sheets());
}

/// The page in a window of that width, after following the link to an incident.
fn measure(page: &Path, width: u16, incident: u8) -> Value {
    let frame = page.with_file_name("frame.html");
    let html = FRAME.replace("WIDTH", &width.to_string());
    fs::write(&frame, html.replace("LINKED", &incident.to_string())).unwrap();
    let dom = chromium(&frame, &["--dump-dom", "--hide-scrollbars"]);
    let (_, rest) = dom.split_once("<pre>").unwrap();
    let (json, _) = rest.split_once("</pre>").unwrap();
    let json = json
        .replace("&lt;", "<")
        .replace("&gt;", ">")
        .replace("&amp;", "&");
    serde_json::from_str(&json).unwrap()
}
