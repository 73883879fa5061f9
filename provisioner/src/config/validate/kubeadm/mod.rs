//! Validates the `kubeadm` section and a node's `kubeletConfiguration`. These settings are merged into the rendered
//! kubeadm configs, so none may contradict what joinwright renders.

/// Checks the settings in ClusterConfiguration.
mod cluster_configuration;
/// The known top-level keys of KubeletConfiguration and KubeProxyConfiguration.
mod component_keys;
/// Converts the settings to the YAML types that kubeadm expects.
mod convert;
/// Validates `kubeletExtraArgs`.
pub mod kubelet_flags;
/// Validates `skipPhases`.
mod phases;
/// Validates `ignorePreflightErrors`.
mod preflight;
/// The fields that the user may not set.
mod reserved;
/// Brings the files that flags name into the static pods.
mod volumes;

use joinwright_model::InvalidValue;
use joinwright_model::names::EtcdMode;
use joinwright_model::versions::{self, KubeadmApi, Version};
use serde_yaml::Mapping;

use super::node_entries::NodeEntries;
use crate::config::cluster::{File, KubeadmSettings};
use crate::config::parsed;
use crate::yaml::{Field, Problems, RawMap};
use component_keys::{KUBE_PROXY_KEYS, KUBELET_KEYS, warn_about_unknown_keys};
use convert::{ConvertedDocument, UserSetting, convert_document};
use reserved::{RESERVED_CLUSTER_FIELDS, RESERVED_KUBE_PROXY_FIELDS, RESERVED_KUBELET_FIELDS, check_not_reserved};

/// Returns the settings that all nodes share. `version` and `etcd_mode` are `None` if they are invalid.
///
/// It narrows the roles of those `files` that only the control plane needs.
pub fn validate(
    section: Option<&parsed::Kubeadm>,
    version: Option<Version>,
    etcd_mode: Option<EtcdMode>,
    nodes: &NodeEntries<'_>,
    files: &mut [File],
    problems: &mut Problems,
) -> KubeadmSettings {
    let mut settings = KubeadmSettings::default();
    let Some(section) = section else { return settings };
    let api = version.map_or(KubeadmApi::V1beta4, |version| {
        versions::KubeadmRelease::for_version(version).api
    });

    let mut cluster_document = validate_document(&section.cluster_configuration, api, problems, |setting| {
        check_not_reserved(&setting.path, RESERVED_CLUSTER_FIELDS)?;
        cluster_configuration::check_setting(setting, version, etcd_mode)?;
        reject_address_of_one_node(setting, nodes)
    });
    volumes::mount_files(&mut cluster_document, version, files, problems);
    settings.cluster_configuration = cluster_document.fields;
    settings.kubelet = validate_document(&section.kubelet_configuration, api, problems, |setting| {
        check_kubelet_setting(setting)?;
        reject_address_of_one_node(setting, nodes)
    })
    .fields;
    settings.kube_proxy = validate_document(&section.kube_proxy_configuration, api, problems, |setting| {
        check_kube_proxy_setting(setting)?;
        reject_address_of_one_node(setting, nodes)
    })
    .fields;

    warn_about_unknown_keys(&section.kubelet_configuration, KUBELET_KEYS, problems);
    warn_about_unknown_keys(&section.kube_proxy_configuration, KUBE_PROXY_KEYS, problems);
    for phase in section.skip_phases.items() {
        phases::add_skipped_phase(phase, version, &mut settings, problems);
    }
    settings.ignore_preflight_errors = preflight::validate(section.ignore_preflight_errors.items(), problems);
    settings
}

/// Returns the fields of one node's `kubeletConfiguration`.
pub fn validate_kubelet_patch(field: &Field<RawMap>, problems: &mut Problems) -> Mapping {
    warn_about_unknown_keys(field, KUBELET_KEYS, problems);
    // kubeadm's API version affects only `extraArgs`, which a KubeletConfiguration does not have.
    validate_document(field, KubeadmApi::V1beta4, problems, check_kubelet_setting).fields
}

/// Converts one of the user's documents, and reports the error that `check_setting` returns for each of its settings.
fn validate_document(
    field: &Field<RawMap>,
    api: KubeadmApi,
    problems: &mut Problems,
    check_setting: impl Fn(&UserSetting) -> Result<(), InvalidValue>,
) -> ConvertedDocument {
    let Some(document) = field.located() else {
        return ConvertedDocument::default();
    };
    let converted = convert_document(document, api, problems);
    for setting in &converted.settings {
        if let Err(invalid) = check_setting(setting) {
            problems.add_invalid(&setting.location, invalid);
        }
    }
    converted
}

/// Rejects one node's IP address in a setting that all nodes share, such as `bind-address`. The other nodes could not
/// bind or advertise that address.
fn reject_address_of_one_node(setting: &UserSetting, nodes: &NodeEntries<'_>) -> Result<(), InvalidValue> {
    let key = setting.path.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    let key_takes_local_address =
        key == "address" || ["bind", "listen", "advertise"].iter().any(|word| key.contains(word));

    if key_takes_local_address
        && let Some(text) = &setting.text
        && let Some(node) = nodes.find_by_address_in_text(text)
    {
        return Err(InvalidValue::new(
            format!("this is {}'s address, but the setting is for every node", node.name()),
            "Use 0.0.0.0 or 127.0.0.1. A kubelet setting can also go under that node's kubeletConfiguration.",
        ));
    }
    Ok(())
}

/// Rejects the fields that the user may not set, and checks the values of the few fields that joinwright-agent also
/// reads.
fn check_kubelet_setting(setting: &UserSetting) -> Result<(), InvalidValue> {
    check_not_reserved(&setting.path, RESERVED_KUBELET_FIELDS)?;

    let value = &setting.value;
    let advice = match setting.path.as_str() {
        "cgroupDriver" if value != "systemd" && value != "cgroupfs" => "Write `systemd` or `cgroupfs`.",
        "failSwapOn" | "failCgroupV1" | "mergeDefaultEvictionSettings" if !value.is_bool() => {
            "Write `true` or `false`, without quotes."
        }
        "resolvConf" if !value.is_string() => "Write a path.",
        "maxPods" if !value.is_u64() => "Write a whole number.",
        "evictionHard" if !value.is_mapping() => "Write a map, such as {nodefs.available: 10%}.",
        path if path.starts_with("evictionHard.") && !value.is_string() => "Write a size or a percentage.",
        _ => return Ok(()),
    };
    Err(InvalidValue::new("the kubelet does not start with this value", advice))
}

/// Rejects reserved fields and an unknown mode. kubeadm accepts any mode, but kube-proxy then fails to start.
fn check_kube_proxy_setting(setting: &UserSetting) -> Result<(), InvalidValue> {
    const MODES: &[&str] = &["iptables", "ipvs", "nftables"];

    check_not_reserved(&setting.path, RESERVED_KUBE_PROXY_FIELDS)?;
    if setting.path == "mode"
        && let Some(mode) = setting.text.as_deref()
        && !mode.is_empty()
        && !MODES.contains(&mode)
    {
        return Err(InvalidValue::unknown("kube-proxy mode", mode, MODES));
    }
    Ok(())
}
