//! `registryMirrors`.

use std::collections::BTreeMap;

use joinwright_model::net::Endpoint;
use joinwright_model::url::Url;

use super::nodes::refuse_repeats;
use crate::yaml::{Field, List, Map, Problems};

pub type Typed = Map<List<Url>>;

/// containerd's name for every registry that has no entry of its own.
const ANY: &str = "_default";

pub fn validate(typed: &Field<Typed>, problems: &mut Problems) -> BTreeMap<String, Vec<Url>> {
    let folder = |registry: &str| {
        if registry == "*" {
            ANY.to_owned()
        } else {
            registry.to_ascii_lowercase()
        }
    };
    let registries = typed
        .entries()
        .iter()
        .map(|(registry, urls)| (folder(registry), &urls.place));
    refuse_repeats(registries, "registry", "List its mirrors in one place.", problems);
    let mut mirrors = BTreeMap::new();
    for (registry, urls) in typed.entries() {
        let registry = folder(registry);
        if registry != ANY && (registry.parse::<Endpoint>().is_err() || registry.contains('/')) {
            let advice = format!("Write its host as it stands in an image's name, such as docker.io, or {ANY}.");
            problems.error(&urls.place, "this key is not a registry", advice);
        }
        if urls.whole && urls.items.is_empty() {
            problems.error(&urls.place, "no mirror is named", "List one, or remove the key.");
        }
        refuse_repeats(
            urls.items.iter().map(|url| (&url.value, &url.place)),
            "mirror",
            "Keep one.",
            problems,
        );
        for url in urls
            .items
            .iter()
            .filter(|url| url.scheme() == "file" || url.as_str().contains('?'))
        {
            problems.error(
                &url.place,
                "this is not a registry's URL",
                "Write one such as https://mirror.example.",
            );
        }
        mirrors.insert(registry, urls.values());
    }
    mirrors
}
