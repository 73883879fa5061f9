//! Helpers for kubeadm's configuration documents: merging two of them, and reading and writing `extraArgs`.

use joinwright_model::versions::KubeadmApi;
use serde_yaml::{Mapping, Value as Yaml};

/// Merges `overrides` into `base`. Maps are merged key by key, and a scalar replaces the value in `base`.
///
/// Two lists are combined, because `certSANs` needs both joinwright's names and the user's. joinwright sets no other
/// list that the user can also set.
pub fn merge_settings(base: &mut Yaml, overrides: &Yaml) {
    match (base, overrides) {
        (Yaml::Mapping(base), Yaml::Mapping(overrides)) => {
            for (key, value) in overrides {
                merge_settings(base.entry(key.clone()).or_insert(Yaml::Null), value);
            }
        }
        (Yaml::Sequence(base), Yaml::Sequence(overrides)) => {
            base.retain(|item| !overrides.contains(item));
            base.extend(overrides.iter().cloned());
        }
        (base, overrides) => *base = overrides.clone(),
    }
}

/// Builds an `extraArgs` value from flag names and values: a map for v1beta3, or a list for v1beta4.
pub fn build_extra_args(api: KubeadmApi, flags: impl IntoIterator<Item = (String, String)>) -> Yaml {
    let flags = flags
        .into_iter()
        .map(|(name, value)| (Yaml::from(name), Yaml::from(value)));
    match api {
        KubeadmApi::V1beta3 => Yaml::Mapping(flags.collect()),
        KubeadmApi::V1beta4 => flags
            .map(|(name, value)| Mapping::from_iter([("name".into(), name), ("value".into(), value)]))
            .collect(),
    }
}

/// Returns the value of a flag in a component's `extraArgs`, which may be a map or a list. If the flag is repeated,
/// the last value is returned.
pub fn find_extra_arg<'a>(component: &'a Yaml, flag: &str) -> Option<&'a str> {
    match &component["extraArgs"] {
        Yaml::Sequence(list) => list.iter().rfind(|argument| argument["name"] == flag)?["value"].as_str(),
        map => map[flag].as_str(),
    }
}
