//! Compares a kubeadm configuration document in the bundle with the live one that kubeadm has stored in the cluster.
//!
//! When kubeadm stores a document, it adds defaults and writes some values differently, such as `5m0s` for `5m`.
//! Neither counts as a difference.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value as Json;

use super::json::{elements, string_or_empty};

/// Keys for which kubeadm has no default. Under these keys, a value that only the live document has is a difference
/// too.
#[rustfmt::skip]
const KEYS_WITHOUT_DEFAULTS: [&str; 9] = [
    "certSANs", "disabled", "extraArgs", "extraEnvs", "extraVolumes", "featureGates", "imageTag", "peerCertSANs",
    "serverCertSANs",
];
/// The kubelet's switches that are on unless they are set. kubeadm writes a `false` for these, so it differs from none.
#[rustfmt::skip]
const ON_BY_DEFAULT: [&str; 13] = [
    "cgroupsPerQOS", "cpuCFSQuota", "enableControllerAttachDetach", "enableDebugFlagsHandler",
    "enableDebuggingHandlers", "enableProfilingHandler", "enableServer", "enableSystemLogHandler", "failSwapOn",
    "localStorageCapacityIsolation", "makeIPTablesUtilChains", "registerNode", "serializeImagePulls",
];
/// The other settings of the kubelet and of kube-proxy whose default is not their zero value, in some release. kubeadm
/// writes these too.
#[rustfmt::skip]
const ZERO_IS_NOT_THE_DEFAULT: [&str; 14] = [
    "conntrack.maxPerCore", "conntrack.min", "conntrack.tcpCloseWaitTimeout", "conntrack.tcpEstablishedTimeout",
    "eventRecordQPS", "failCgroupV1", "healthzPort", "imageGCHighThresholdPercent", "imageGCLowThresholdPercent",
    "iptables.localhostNodePorts", "kubeAPIQPS", "oomScoreAdj", "registryPullQPS", "resolvConf",
];
/// What kubeadm stores in a ClusterConfiguration that does not set these.
const DEFAULTS: [(&str, &str); 3] = [
    ("caCertificateValidityPeriod", "87600h"),
    ("certificateValidityPeriod", "8760h"),
    ("encryptionAlgorithm", "RSA-2048"),
];
const IGNORED_KEYS: [&str; 2] = ["apiVersion", "kubernetesVersion"];

/// Returns the paths at which the two documents differ, such as `apiServer.extraArgs.v`.
pub fn differing_paths(bundled: &Json, live: &Json) -> Vec<String> {
    let mut paths = Vec::new();
    let root_path = "";
    compare(root_path, bundled, live, &mut paths);
    paths.dedup();
    paths
}

/// Like [`differing_paths`], for a `wanted` document that has kubeadm's defaults too. So any setting that only the live
/// document has is a difference.
pub fn all_differing_paths(wanted: &Json, live: &Json) -> Vec<String> {
    let paths: BTreeSet<_> = [differing_paths(wanted, live), differing_paths(live, wanted)]
        .into_iter()
        .flatten()
        .collect();
    paths.into_iter().collect()
}

/// Returns the name and value of each flag in an `extraArgs`. kubeadm has two forms for it: a map, and a list of
/// objects with `name` and `value`.
pub fn parse_extra_args(extra_args: &Json) -> BTreeSet<(String, String)> {
    if let Some(map) = extra_args.as_object() {
        return map
            .iter()
            .map(|(name, value)| (name.clone(), unquoted(value)))
            .collect();
    }
    elements(extra_args)
        .map(|flag| (unquoted(&flag["name"]), string_or_empty(&flag["value"])))
        .collect()
}

/// Returns a string as it is, and any other value as JSON.
fn unquoted(value: &Json) -> String {
    match value.as_str() {
        Some(text) => text.to_owned(),
        None => value.to_string(),
    }
}

/// Compares the two values at `path`, and appends the path of each difference to `differing`.
fn compare(path: &str, bundled: &Json, live: &Json, differing: &mut Vec<String>) {
    if path.ends_with(".extraArgs") {
        for (name, _) in parse_extra_args(bundled).symmetric_difference(&parse_extra_args(live)) {
            differing.push(child_path(path, name));
        }
    } else if bundled.is_object() || (bundled.is_null() && live.is_object()) {
        let mut keys = keys_to_compare(bundled, live);
        if path == "featureGates" {
            keys.extend(live.as_object().into_iter().flatten().map(|(gate, _)| gate.as_str()));
        }
        match path {
            "" => keys.extend(DEFAULTS.iter().map(|(key, _)| key)),
            "dns" | "etcd.local" => keys.extend(["imageRepository"]),
            _ => {}
        }
        for key in keys {
            compare(&child_path(path, key), &bundled[key], &live[key], differing);
        }
    } else if let Some((_, default)) = DEFAULTS.iter().find(|(key, _)| *key == path) {
        let or_default = |value: &Json| Json::from(value.as_str().unwrap_or(default));
        if !is_equivalent(&or_default(bundled), &or_default(live)) {
            differing.push(path.to_owned());
        }
    } else if ON_BY_DEFAULT.contains(&path) {
        if bundled.as_bool().unwrap_or(true) != live.as_bool().unwrap_or(true) {
            differing.push(path.to_owned());
        }
    } else if path.starts_with("featureGates.")
        || path.starts_with("eviction") && path.contains('.')
        || path == "clusterDNS"
    {
        // A feature gate that is not set may be on or off, a threshold that is not set has a default, and the order of
        // name servers matters.
        if bundled != live {
            differing.push(path.to_owned());
        }
    } else if !is_equivalent(bundled, live)
        || (ZERO_IS_NOT_THE_DEFAULT.contains(&path) && bundled.is_null() != live.is_null())
    {
        differing.push(path.to_owned());
    }
}

fn child_path(path: &str, key: &str) -> String {
    if path.is_empty() {
        key.to_owned()
    } else {
        format!("{path}.{key}")
    }
}

/// Returns all keys of the bundle's object. Adds the keys of the live object that may hold more than kubeadm's
/// defaults.
fn keys_to_compare<'a>(bundled: &'a Json, live: &'a Json) -> BTreeSet<&'a str> {
    let mut keys = BTreeSet::new();
    if let Some(object) = bundled.as_object() {
        keys.extend(object.keys().map(String::as_str));
    }
    if let Some(object) = live.as_object() {
        for (key, value) in object {
            // A nested object may have one of `KEYS_WITHOUT_DEFAULTS` further down.
            if KEYS_WITHOUT_DEFAULTS.contains(&key.as_str()) || value.is_object() {
                keys.insert(key.as_str());
            }
        }
    }
    keys.retain(|key| !IGNORED_KEYS.contains(key));
    keys
}

/// Whether two lists or scalars mean the same. The order of a list does not matter.
fn is_equivalent(bundled: &Json, live: &Json) -> bool {
    if let Some(bundled_items) = bundled.as_array()
        && let Some(live_items) = live.as_array()
        && bundled_items.len() == live_items.len()
    {
        let has_live_match = |item| {
            live_items
                .iter()
                .any(|other| all_differing_paths(item, other).is_empty())
        };
        return bundled_items.iter().all(has_live_match);
    }

    bundled == live
        || (is_zero_value(bundled) && is_zero_value(live))
        || bundled.as_f64().is_some_and(|number| Some(number) == live.as_f64())
        || as_duration(bundled).is_some_and(|duration| Some(duration) == as_duration(live))
}

/// Whether this is one of Go's zero values, which kubeadm leaves out when it writes a document.
pub fn is_zero_value(value: &Json) -> bool {
    value.is_null()
        || *value == false
        || *value == ""
        // A quantity, and a duration.
        || *value == "0"
        || *value == "0s"
        || value.as_f64() == Some(0.0)
        || value.as_array().is_some_and(Vec::is_empty)
}

fn as_duration(value: &Json) -> Option<Duration> {
    humantime::parse_duration(value.as_str()?).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_and_other_notations_are_not_differences() {
        let bundled = json!({
            "apiVersion": "v1beta3",
            "wait": "5m",
            "off": false,
            "none": {"zero": 0},
            "apiServer": {"extraArgs": {"v": "2"}, "certSANs": ["a", "b"], "extraVolumes": [{"name": "x"}]},
        });
        let live = json!({
            "apiVersion": "v1beta4",
            "wait": "5m0s",
            "default": {"more": 1},
            "apiServer": {
                "extraArgs": [{"name": "v", "value": "2"}],
                "certSANs": ["b", "a"],
                "extraVolumes": [{"name": "x", "pathType": ""}],
            },
        });
        assert_eq!(differing_paths(&bundled, &live), Vec::<String>::new());
    }

    #[test]
    fn turning_off_a_switch_that_is_on_by_default_is_a_difference() {
        let off = json!({"failSwapOn": false});
        assert_eq!(differing_paths(&off, &json!({})), ["failSwapOn"]);
        assert!(differing_paths(&off, &off).is_empty());
        let gate_off = json!({"featureGates": {"A": false}});
        assert_eq!(differing_paths(&gate_off, &json!({})), ["featureGates.A"]);
        assert!(differing_paths(&json!({"failSwapOn": true}), &json!({})).is_empty());
    }

    #[test]
    fn a_zero_that_is_not_the_default_is_a_difference() {
        let zeroes = json!({"failCgroupV1": false, "registryPullQPS": 0, "resolvConf": ""});
        let expected = ["failCgroupV1", "registryPullQPS", "resolvConf"];
        assert_eq!(differing_paths(&zeroes, &json!({})), expected);
        assert!(differing_paths(&zeroes, &zeroes).is_empty());
    }

    #[test]
    fn changed_added_and_removed_settings_are_differences() {
        let bundled = json!({"maxPods": 42, "apiServer": {"certSANs": ["a"], "extraArgs": {"v": "2"}}});
        let live = json!({"apiServer": {"extraArgs": {"v": "3"}}, "scheduler": {"extraArgs": {"old": "1"}}});
        let expected = [
            "apiServer.certSANs",
            "apiServer.extraArgs.v",
            "maxPods",
            "scheduler.extraArgs.old",
        ];
        assert_eq!(differing_paths(&bundled, &live), expected);
    }

    #[test]
    fn a_setting_that_has_left_the_cluster_file_differs_and_a_default_does_not() {
        let live = json!({
            "caCertificateValidityPeriod": "87600h0m0s",
            "certificateValidityPeriod": "100h0m0s",
            "dns": {"imageRepository": "old.example"},
            "encryptionAlgorithm": "RSA-2048",
            "scheduler": {"extraVolumes": [{"name": "a", "readOnly": true}]},
        });
        assert_eq!(
            differing_paths(&json!({"scheduler": {"extraVolumes": [{"name": "a"}]}}), &live),
            [
                "certificateValidityPeriod",
                "dns.imageRepository",
                "scheduler.extraVolumes"
            ]
        );
    }
}
