//! Validates the `registryMirrors` section.

use std::collections::BTreeMap;

use joinwright_model::net::Endpoint;
use joinwright_model::url::Url;

use super::duplicates::report_duplicates;
use crate::yaml::{Field, List, Located, Map, Problems};

/// containerd's name for every registry that has no entry of its own.
const DEFAULT_REGISTRY: &str = "_default";

/// Returns the URLs of the mirrors, by registry.
pub fn validate(field: &Field<Map<List<Url>>>, problems: &mut Problems) -> BTreeMap<String, Vec<Url>> {
    let entries = field.entries();
    let registries = entries.iter().map(|(key, urls)| (registry_name(key), &urls.location));
    report_duplicates(registries, "registry", "List its mirrors in one place.", problems);

    let mut mirrors = BTreeMap::new();
    for (key, urls) in entries {
        let registry = registry_name(key);
        if registry != DEFAULT_REGISTRY && !is_registry_host(&registry) {
            problems.add_error(
                &urls.location,
                "this key is not a registry",
                format!("Write the host from an image's name, such as docker.io, or {DEFAULT_REGISTRY}."),
            );
        }
        check_mirror_urls(urls, problems);
        mirrors.insert(registry, urls.values());
    }
    mirrors
}

/// Converts a key of `registryMirrors` to the name of containerd's folder for that registry.
fn registry_name(key: &str) -> String {
    if key == "*" {
        DEFAULT_REGISTRY.to_owned()
    } else {
        key.to_ascii_lowercase()
    }
}

/// Whether `name` has the form `HOST[:PORT]`.
fn is_registry_host(name: &str) -> bool {
    name.parse::<Endpoint>().is_ok() && !name.contains('/')
}

fn check_mirror_urls(urls: &Located<List<Url>>, problems: &mut Problems) {
    if urls.is_empty_in_file() {
        problems.add_error(
            &urls.location,
            "the list of mirrors is empty",
            "Add a mirror, or remove the key.",
        );
    }

    let located_urls = urls.items.iter().map(|url| (&url.value, &url.location));
    report_duplicates(located_urls, "mirror", "Keep one of the two.", problems);

    for url in &urls.items {
        if url.scheme() == "file" || url.as_str().contains('?') {
            problems.add_error(
                &url.location,
                "this is not a registry's URL",
                "Write one such as https://mirror.example.",
            );
        }
    }
}
