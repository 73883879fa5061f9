//! Validates `addons`, and the keys of `network.cni` that say where the plugin is installed from.

use joinwright_model::cni::CniName;

use super::duplicates::report_duplicates;
use crate::config::parsed::{self, ClusterFile, ManifestSource};
use crate::config::upstream_cni::upstream_manifests;
use crate::limits::MAX_FILES_OR_MANIFESTS;
use crate::yaml::{Located, Problems, ShortOrLong};

/// Returns the manifests of the CNI plugin, and those of `addons`.
pub fn validate(file: &ClusterFile, problems: &mut Problems) -> (Vec<ManifestSource>, Vec<ManifestSource>) {
    let cni = match file.network.get().and_then(|network| network.cni.get()) {
        Some(ShortOrLong::Long(cni)) => Some(cni),
        _ => None,
    };
    let mut listed: Vec<_> = cni.map_or(&[][..], |cni| cni.manifest.items()).iter().collect();
    listed.extend(file.addons.items());
    check_sources(&listed, problems);

    let cni_manifests = cni.and_then(|cni| cni_manifests(cni, problems));
    let addons = file.addons.items().iter().map(|addon| addon.value.clone());
    (cni_manifests.unwrap_or_default(), addons.collect())
}

fn check_sources(sources: &[&Located<ManifestSource>], problems: &mut Problems) {
    if let Some(excess) = sources.get(MAX_FILES_OR_MANIFESTS) {
        let message = format!("the manifests exceed the limit of {MAX_FILES_OR_MANIFESTS}");
        problems.add_error(&excess.location, message, "Put several objects into one file.");
    }
    let located = sources.iter().map(|source| (&source.value, &source.location));
    report_duplicates(located, "manifest", "Keep one of the two.", problems);

    for source in sources {
        if let ManifestSource::Url(url) = &source.value
            && url.scheme() == "http"
            && !url.address().is_some_and(|address| address.is_loopback())
        {
            problems.add_warning(
                &source.location,
                "over http, anyone on the network can change this manifest when it is first fetched",
                "Use https, or a path.",
            );
        }
    }
}

fn cni_manifests(cni: &parsed::Cni, problems: &mut Problems) -> Option<Vec<ManifestSource>> {
    let plugin = *cni.name.get()?;
    let is_listed = !cni.manifest.items().is_empty();
    if cni.install.get() == Some(&false) || (!is_listed && !cni.install.is_true()) {
        return None;
    }

    let location = cni.manifest.location().or(cni.install.location())?;
    match plugin {
        CniName::Flannel | CniName::Calico if is_listed => return Some(cni.manifest.get()?.values()),
        CniName::Flannel | CniName::Calico => return Some(upstream_manifests(plugin)),
        CniName::Cilium if !is_listed => problems.add_warning(
            location,
            "Cilium has no manifest, so `bootstrap` does not install it",
            "Remove this key. `joinwright render` writes Cilium's Helm values, and prints the command to run.",
        ),
        CniName::Cilium | CniName::CalicoEtcd | CniName::None => problems.add_error(
            location,
            "joinwright installs only flannel and calico",
            "Remove this key. To apply a plugin's manifest as it is, list it under `addons`.",
        ),
    }
    None
}
