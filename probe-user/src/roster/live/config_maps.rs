//! Reads and writes the two ConfigMaps. The chart makes them, since RBAC can narrow `patch` to a
//! name, but not `create`.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::json;

use crate::roster::Place;
use crate::roster::publishing::documents::Notice;
use crate::sys::kubernetes::api::Api;
use crate::sys::kubernetes::watch::Collection;

const KEY: &str = "roster.json.gz";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigMap {
    metadata: Metadata,
    binary_data: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    resource_version: String,
}

impl ConfigMap {
    /// `None` until a watcher has written it.
    pub fn contents(&self) -> Result<Option<Vec<u8>>> {
        let text = self.binary_data.get(KEY);
        Ok(text.map(|it| STANDARD.decode(it)).transpose()?)
    }

    pub fn resource_version(self) -> String {
        self.metadata.resource_version
    }
}

fn folder(place: &Place) -> String {
    format!("/api/v1/namespaces/{}/configmaps", place.namespace)
}

pub fn name_of_notices(place: &Place) -> String {
    format!("{}-changes", place.name)
}

pub fn notices(place: &Place) -> Collection<Option<Notice>> {
    Collection {
        path: folder(place),
        labels: None,
        name: Some(name_of_notices(place)),
        limit: 1,
        decode: |text| {
            let contents = serde_json::from_str::<ConfigMap>(text)?.contents()?;
            contents.as_deref().map(Notice::decode).transpose()
        },
    }
}

pub async fn read(api: &Api, place: &Place, name: &str) -> Result<ConfigMap> {
    let text = api.get(&format!("{}/{name}", folder(place))).await?;
    Ok(serde_json::from_slice(&text)?)
}

/// Fails unless the object still has `resource_version`, which it then updates. So two watchers, as
/// in an upgrade, never undo each other's writes.
pub async fn write(
    api: &Api,
    place: &Place,
    name: &str,
    resource_version: &mut String,
    contents: &[u8],
) -> Result<()> {
    let patch = json!({
        "metadata": {"resourceVersion": resource_version},
        "binaryData": {KEY: STANDARD.encode(contents)},
    });
    let path = format!("{}/{name}?fieldManager=netvitals", folder(place));
    let written: ConfigMap = serde_json::from_slice(&api.merge(&path, &patch).await?)?;
    *resource_version = written.resource_version();
    Ok(())
}
