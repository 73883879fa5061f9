//! Whether a document that kubeadm has stored still says what was planned. kubeadm adds defaults, and respells.

use std::collections::BTreeSet;

use serde_json::Value as Json;

/// They have no defaults, so an entry that the plan lacks is a difference too.
const WHOLE: [&str; 3] = ["extraArgs", "extraVolumes", "certSANs"];

/// In either of kubeadm's forms: a map, or a list of names and values.
pub fn flags(arguments: &Json) -> BTreeSet<(String, String)> {
    let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let of_map = arguments
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| (name.clone(), text(value)));
    let of_list = arguments.as_array().into_iter().flatten();
    of_map
        .chain(of_list.map(|it| (text(&it["name"]), it["value"].as_str().unwrap_or_default().to_owned())))
        .collect()
}

/// Go leaves such a value out.
fn is_zero(value: &Json) -> bool {
    value.is_null()
        || *value == false
        || *value == ""
        || value.as_f64() == Some(0.0)
        || *value == Json::Array(Vec::new())
}

fn is_same(planned: &Json, live: &Json) -> bool {
    let time = |value: &Json| humantime::parse_duration(value.as_str()?).ok();
    planned == live
        || (is_zero(planned) && is_zero(live))
        || planned.as_f64().is_some_and(|number| Some(number) == live.as_f64())
        || time(planned).is_some_and(|planned| Some(planned) == time(live))
}

fn compare(path: &str, planned: &Json, live: &Json, found: &mut Vec<String>) {
    let child = |key: &str| {
        if path.is_empty() {
            key.to_owned()
        } else {
            format!("{path}.{key}")
        }
    };
    match (planned, live) {
        _ if path.ends_with(".extraArgs") => {
            found.extend(
                flags(planned)
                    .symmetric_difference(&flags(live))
                    .map(|(name, _)| child(name)),
            );
        }
        (Json::Object(_), _) | (Json::Null, Json::Object(_)) => {
            let keys = |value: &'_ Json| {
                value
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(key, _)| key.clone())
                    .collect::<Vec<_>>()
            };
            let unplanned = keys(live)
                .into_iter()
                .filter(|key| WHOLE.contains(&key.as_str()) || live[key].is_object());
            for key in keys(planned).into_iter().chain(unplanned).collect::<BTreeSet<_>>() {
                if !["apiVersion", "kubernetesVersion"].contains(&key.as_str()) {
                    compare(&child(&key), &planned[&key], &live[&key], found);
                }
            }
        }
        (Json::Array(planned), Json::Array(live)) if planned.len() == live.len() => {
            let is_there = |item: &Json| live.iter().any(|other| differences(item, other).is_empty());
            found.extend((!planned.iter().all(is_there)).then(|| path.to_owned()));
        }
        _ => found.extend((!is_same(planned, live)).then(|| path.to_owned())),
    }
}

/// The paths, such as `apiServer.extraArgs.v`, at which they differ.
pub fn differences(planned: &Json, live: &Json) -> Vec<String> {
    let mut found = Vec::new();
    compare("", planned, live, &mut found);
    found.dedup();
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn kubeadms_spellings_are_no_difference() {
        let planned = json!({"apiVersion": "v1beta3", "wait": "5m", "off": false, "none": {"zero": 0},
            "apiServer": {"extraArgs": {"v": "2"}, "certSANs": ["a", "b"], "extraVolumes": [{"name": "x"}]}});
        let live = json!({"apiVersion": "v1beta4", "wait": "5m0s", "default": {"more": 1}, "apiServer": {
            "extraArgs": [{"name": "v", "value": "2"}], "certSANs": ["b", "a"], "extraVolumes": [{"name": "x", "pathType": ""}]}});
        assert_eq!(differences(&planned, &live), [""; 0]);
    }

    #[test]
    fn what_was_changed_added_or_removed_is_found() {
        let planned = json!({"maxPods": 42, "apiServer": {"certSANs": ["a"], "extraArgs": {"v": "2"}}});
        let live = json!({"apiServer": {"extraArgs": {"v": "3"}}, "scheduler": {"extraArgs": {"old": "1"}}});
        let expected = [
            "apiServer.certSANs",
            "apiServer.extraArgs.v",
            "maxPods",
            "scheduler.extraArgs.old",
        ];
        assert_eq!(differences(&planned, &live), expected);
    }
}
