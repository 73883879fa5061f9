//! `cloudInit`.

use joinwright_model::url::Url;
use serde_yaml::{Mapping, Value as Yaml};

use crate::config::parsed::values::Interval;
use crate::yaml::{Content, Either, Field, FreeForm, Problems, Value, section};

section! {
    Typed {
        /// The URL of a folder in which you publish out/publish. Default: the bundle is embedded.
        "bundleUrl" bundle_url: Field<Url>,
        /// Lets a seed hold a CA's or etcd's key, as for a NoCloud disk that no pod can read. Default: false.
        "embedKeys" embed_keys: Field<bool>,
        /// Your own cloud-config, such as users and SSH keys, which is merged in.
        "config" config: Field<FreeForm>,
        /// How long `bootstrap` waits. Default: 20m.
        "timeout" timeout: Field<Interval>,
        /// Runs `bootstrap` with --repair, for reinstalled control planes. Default: false.
        "repair" repair: Field<bool>,
    }
}

#[derive(Debug, Default)]
pub struct CloudInit {
    pub bundle_url: Option<Url>,
    pub embeds_keys: bool,
    /// Its `write_files`, if it has any, is a list.
    pub config: Mapping,
    pub timeout_seconds: Option<u64>,
    pub repair: bool,
}

/// A fraction stays text, since in cloud-config it is a version such as 1.10.
fn convert(value: &Value) -> Yaml {
    match &value.content {
        _ if value.is_null() => Yaml::Null,
        Content::Text { text, quoted: true } => text.as_str().into(),
        Content::Text { text, .. } => Some(crate::yaml::unquoted(text))
            .filter(|it| !it.is_f64())
            .unwrap_or(text.as_str().into()),
        Content::List(items) => items.iter().map(|item| convert(item)).collect(),
        Content::Map(entries) => Yaml::Mapping(
            entries
                .iter()
                .map(|entry| (Yaml::from(&*entry.key), convert(&entry.value)))
                .collect(),
        ),
    }
}

fn config(typed: &Field<FreeForm>, problems: &mut Problems) -> Mapping {
    let mut config = Mapping::new();
    let Some(typed) = typed.at() else { return config };
    let Content::Map(entries) = &typed.0.content else {
        return config;
    };
    for entry in entries.iter().filter(|entry| !entry.value.is_null()) {
        let (value, place) = (convert(&entry.value), entry.place(&typed.place));
        match &*entry.key {
            "hostname" | "fqdn" | "preserve_hostname" | "prefer_fqdn_over_hostname" | "create_hostname_file" => {
                problems.error(
                    &place,
                    "the host's name comes from the node's, and is pinned",
                    "Remove this key.",
                );
            }
            "manage_etc_hosts" if value != false => {
                problems.error(
                    &place,
                    "cloud-init would drop the cluster's names at each boot",
                    "Remove this key.",
                );
            }
            "write_files" if !value.is_sequence() => {
                problems.error(&place, "expected a list of files", "Start each file with a dash.");
            }
            key => drop(config.insert(key.into(), value)),
        }
    }
    config
}

pub fn validate(typed: Option<&Either<bool, Typed>>, problems: &mut Problems) -> Option<CloudInit> {
    let typed = match typed {
        Some(Either::Short(false)) => return None,
        Some(Either::Long(typed)) => typed,
        _ => return Some(CloudInit::default()),
    };
    match typed.bundle_url.at() {
        Some(url) if url.path().ends_with(".gz") => {
            problems.error(
                &url.place,
                "each node needs its own archive",
                "Name the folder that is out/publish.",
            );
        }
        Some(url) if url.scheme() == "http" => {
            problems.warn(
                &url.place,
                "the bundles' keys would cross the network in the clear",
                "Use https.",
            );
        }
        _ => {}
    }
    Some(CloudInit {
        bundle_url: typed.bundle_url.get().cloned(),
        embeds_keys: typed.embed_keys.get() == Some(&true),
        config: config(&typed.config, problems),
        timeout_seconds: typed.timeout.get().map(|timeout| timeout.0.as_secs()),
        repair: typed.repair.get() == Some(&true),
    })
}
