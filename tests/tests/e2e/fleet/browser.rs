//! Chromium with one page open, driven through its DevTools protocol.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use netvitals_lab::{Host, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    _host: Host,
    _profile: TempDir,
}

impl Browser {
    pub fn open(page: &Path) -> Self {
        let (host, profile) = (Host::sandbox(), tempfile::tempdir().unwrap());
        let script = "exec chromium-headless-shell --no-sandbox --disable-gpu --user-data-dir=\"$0\" \
            --remote-debugging-pipe 3<&0 4>&1 >/dev/null 2>&1";
        let mut command = host.command("sh");
        command.args(["-c", script]).arg(profile.path());
        let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()).unwrap();
        let mut this = Self {
            replies: BufReader::new(child.stdout.take().unwrap()),
            child,
            session: None,
            _host: host,
            _profile: profile,
        };
        let url = format!("file://{}", page.display());
        let target = this.call("Target.createTarget", json!({"url": url}));
        let attach = json!({"targetId": target["targetId"], "flatten": true});
        this.session = Some(this.call("Target.attachToTarget", attach)["sessionId"].take());
        wait_until("the page has loaded", || {
            this.value("location.protocol + document.readyState") == "file:complete"
        });
        this
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        let mut request = json!({"id": 1, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        write!(self.child.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        let messages = (&mut self.replies).split(0).map(Result::unwrap);
        let mut messages = messages.map(|it| serde_json::from_slice::<Value>(&it).unwrap());
        let mut reply = messages.find(|it| it["id"] == 1).expect("Chromium runs");
        reply["result"].take()
    }

    pub fn value(&mut self, expression: &str) -> Value {
        let question = json!({"expression": expression, "returnByValue": true});
        self.call("Runtime.evaluate", question)["result"]["value"].take()
    }

    /// Presses the key that types `character`, which is a tab or a carriage return.
    pub fn press(&mut self, character: char) {
        for kind in ["keyDown", "keyUp"] {
            let key = if character == '\t' { "Tab" } else { "Enter" };
            let event = json!({"type": kind, "key": key, "text": character, "windowsVirtualKeyCode": character as u8});
            self.call("Input.dispatchKeyEvent", event);
        }
    }
}

impl Drop for Browser {
    /// It ends when its pipe closes.
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
