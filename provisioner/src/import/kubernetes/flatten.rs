//! Flattens a configuration document of kubeadm, the kubelet or kube-proxy into a list of settings.
//!
//! Settings that have kubeadm's default value are dropped, because they say nothing about this cluster.

use std::collections::BTreeMap;

use serde_yaml::Value as Yaml;

use crate::import::state::keys::{Key, parse_key};
use crate::import::yaml_item::YamlItem;
use crate::yaml::write::flow_style;

/// kubeadm's defaults, one on each line, as `KINDS PATH VALUE`. The value `*` matches any value.
const KUBEADM_DEFAULTS: &str = include_str!("kubeadm-defaults.txt");

/// The values that kubeadm prints for a field that is not set.
const UNSET_VALUES: [&str; 5] = ["null", "\"\"", "\"0s\"", "{}", "[]"];

/// The settings that name the container runtime's socket.
const CRI_SOCKET_SETTINGS: [&str; 3] = ["criSocket", "containerRuntimeEndpoint", "container-runtime-endpoint"];

/// The sockets, below /run or /var/run, at which kubeadm finds a container runtime by itself.
const DETECTED_CRI_SOCKETS: [&str; 2] = ["containerd/containerd.sock", "crio/crio.sock"];

/// A scalar or a list in a configuration document.
pub struct FlatSetting {
    /// The path from the top of the document, such as `networking.podSubnet`.
    pub path: String,
    /// The parts of `path`. They cannot be recovered by splitting it, because a part may contain dots.
    path_parts: Key,
    /// The setting as it is in the document.
    pub item: YamlItem,
    /// The value to write to the cluster file.
    pub value: Yaml,
}

impl FlatSetting {
    fn new(path_parts: Key, item: &YamlItem, value: Yaml) -> Self {
        Self {
            path: path_parts.join("."),
            path_parts,
            item: item.clone(),
            value,
        }
    }

    /// Returns the key that the setting gets in the cluster file: `section`, followed by the setting's path.
    pub fn key_under(&self, section: &str) -> Key {
        let mut key = parse_key(section);
        key.extend_from_slice(&self.path_parts);
        key
    }
}

/// Returns the document's settings that differ from kubeadm's defaults.
pub fn non_default_settings(document: &YamlItem) -> Vec<FlatSetting> {
    let kind = document.text_at("kind");
    let mut settings = Vec::new();
    flatten(document, Key::new(), &mut settings);
    settings.retain(|setting| setting.path != "apiVersion" && setting.path != "kind" && !is_default(&kind, setting));
    settings
}

/// Adds every scalar and list in `item`, which is at `path`, to `settings`.
fn flatten(item: &YamlItem, path: Key, settings: &mut Vec<FlatSetting>) {
    // This matches both `extraArgs` and `kubeletExtraArgs`.
    let is_extra_args = path.last().is_some_and(|name| name.ends_with("xtraArgs"));
    if is_extra_args {
        flatten_extra_args(item, path, settings);
    } else if item.is_map() {
        for (name, value) in item.entries() {
            flatten(&value, child_path(&path, name), settings);
        }
    } else {
        settings.push(FlatSetting::new(path, item, item.to_yaml()));
    }
}

/// Adds one setting for each flag, whether `arguments` is a map or a list of names and values.
///
/// If a flag is repeated, the whole list becomes one setting instead, because a map cannot repeat a key.
fn flatten_extra_args(arguments: &YamlItem, path: Key, settings: &mut Vec<FlatSetting>) {
    let mut values_by_flag: BTreeMap<String, Vec<YamlItem>> = BTreeMap::new();
    for (flag, value) in arguments.entries() {
        values_by_flag.entry(flag.to_owned()).or_default().push(value);
    }
    for argument in arguments.items() {
        if let Some(value) = argument.get("value") {
            values_by_flag.entry(argument.text_at("name")).or_default().push(value);
        }
    }

    if values_by_flag.values().any(|values| values.len() > 1) {
        settings.push(FlatSetting::new(path, arguments, arguments.to_yaml()));
        return;
    }
    for (flag, values) in &values_by_flag {
        let value = &values[0];
        settings.push(FlatSetting::new(child_path(&path, flag), value, value.text().into()));
    }
}

fn child_path(parent: &Key, name: &str) -> Key {
    let mut path = parent.clone();
    path.push(name.to_owned());
    path
}

/// Whether kubeadm would fill in this value by itself, in a document of this `kind`.
fn is_default(kind: &str, setting: &FlatSetting) -> bool {
    let is_cri_socket = CRI_SOCKET_SETTINGS.iter().any(|name| setting.path.ends_with(name));
    if is_cri_socket && setting.value.as_str().is_some_and(is_detected_cri_socket) {
        return true;
    }

    let value = flow_style(&setting.value);
    if UNSET_VALUES.contains(&value.as_str()) {
        return true;
    }
    KUBEADM_DEFAULTS
        .lines()
        .filter_map(|line| default_in_line(line, kind, &setting.path))
        .any(|default| default == "*" || default == value.trim_matches('"'))
}

/// Returns the value in a line of `KUBEADM_DEFAULTS`, if the line is for this kind and path.
fn default_in_line<'a>(line: &'a str, kind: &str, path: &str) -> Option<&'a str> {
    let (kinds, path_and_value) = line.split_once(' ')?;
    if !kinds.split(',').any(|listed_kind| listed_kind == kind) {
        return None;
    }
    path_and_value.strip_prefix(path)?.strip_prefix(' ')
}

fn is_detected_cri_socket(url: &str) -> bool {
    let path = url.trim_start_matches("unix://").trim_start_matches("/var");
    path.strip_prefix("/run/")
        .is_some_and(|socket| DETECTED_CRI_SOCKETS.contains(&socket))
}
