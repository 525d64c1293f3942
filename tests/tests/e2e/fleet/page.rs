//! `--output html`, as Chromium lays it out.

use std::path::Path;
use std::{env, fs};

use netvitals_lab::{Host, MadeUpFleet, Process};

use super::saved::fleet;
use super::*;

const HOSTILE: &str = "</p><img src=x onerror=alert(1)><script>document.title='run'</script>&amp;";

/// The page allows no script, so one in a page around it does the measuring.
const FRAME: &str = r#"<pre></pre><iframe src="page.html" width="1280" height="900"></iframe><script>
onload = () => {
  const page = frames[0].document, table = page.querySelector('.reach').getBoundingClientRect();
  document.querySelector('pre').textContent = JSON.stringify({
    text: page.body.textContent,
    active: page.querySelectorAll('script, img, link, iframe, [onerror], [src]').length,
    incidents: page.querySelectorAll('.incident').length,
    rows: [...page.querySelectorAll('.reach tr')].map(row => row.innerText.split(/\s+/).join(' ').trim()),
    fits: page.documentElement.scrollWidth <= 1280 && table.right <= 1280 && table.bottom <= 900,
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
    let [page, frame] = ["page.html", "frame.html"].map(|name| folder.path().join(name));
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
    fs::write(&frame, FRAME).unwrap();

    let dom = chromium(&frame, &["--dump-dom"]);
    let json = dom
        .split_once("<pre>")
        .unwrap()
        .1
        .split_once("</pre>")
        .unwrap()
        .0;
    let json = json
        .replace("&lt;", "<")
        .replace("&gt;", ">")
        .replace("&amp;", "&");
    let seen: Value = serde_json::from_str(&json).unwrap();
    assert!(seen["text"].as_str().unwrap().contains(HOSTILE));
    assert_eq!(
        (&seen["active"], &seen["incidents"], &seen["fits"]),
        (&0.into(), &5.into(), &true.into())
    );
    let rows = seen["rows"].as_array().unwrap();
    assert_eq!(
        rows[1], "A 100 nodes in eu-west-1c 1 ? 100 100 100 ?",
        "{rows:#?}"
    );
}
