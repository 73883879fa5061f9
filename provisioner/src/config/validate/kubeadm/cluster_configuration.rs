//! Checks the settings in the user's ClusterConfiguration against the cluster's etcd mode and kubeadm version.

use joinwright_model::InvalidValue;
use joinwright_model::names::EtcdMode;
use joinwright_model::paths::HostPath;
use joinwright_model::versions::{self, KubeadmApi, NEWEST_KUBERNETES_MINOR, Version};

use super::convert::UserSetting;
use crate::config::validate::data_dir::check_data_dir;

/// The fields of ClusterConfiguration in v1beta3 and v1beta4, by the path of their section. The empty path is the top
/// level. `kubeadm init` ignores any other field with only a warning.
#[rustfmt::skip]
const FIELDS_BY_SECTION: &[(&str, &[&str])] = &[
    ("", &["apiServer", "apiVersion", "caCertificateValidityPeriod", "certificateValidityPeriod", "certificatesDir",
        "clusterName", "controlPlaneEndpoint", "controllerManager", "dns", "encryptionAlgorithm", "etcd",
        "featureGates", "imageRepository", "kind", "kubernetesVersion", "networking", "proxy", "scheduler"]),
    ("apiServer", &["certSANs", "extraArgs", "extraEnvs", "extraVolumes", "timeoutForControlPlane"]),
    ("controllerManager", &["extraArgs", "extraEnvs", "extraVolumes"]),
    ("scheduler", &["extraArgs", "extraEnvs", "extraVolumes"]),
    ("dns", &["disabled", "imageRepository", "imageTag"]),
    ("proxy", &["disabled"]),
    ("networking", &["dnsDomain", "podSubnet", "serviceSubnet"]),
    ("etcd", &["external", "local"]),
    ("etcd.local", &["dataDir", "extraArgs", "extraEnvs", "imageRepository", "imageTag", "peerCertSANs",
        "serverCertSANs"]),
];

/// The fields that only v1beta4 has, each as section and name.
const ADDED_IN_V1BETA4: &[(&str, &str)] = &[
    ("", "caCertificateValidityPeriod"),
    ("", "certificateValidityPeriod"),
    ("", "encryptionAlgorithm"),
    ("", "proxy"),
    ("apiServer", "extraEnvs"),
    ("controllerManager", "extraEnvs"),
    ("scheduler", "extraEnvs"),
    ("dns", "disabled"),
    ("etcd.local", "extraEnvs"),
];

/// The fields that only v1beta3 has, each as section and name.
const REMOVED_IN_V1BETA4: &[(&str, &str)] = &[("apiServer", "timeoutForControlPlane")];

/// Returns the first error in one setting. `version` and `etcd_mode` are `None` if they are invalid.
pub fn check_setting(
    setting: &UserSetting,
    version: Option<Version>,
    etcd_mode: Option<EtcdMode>,
) -> Result<(), InvalidValue> {
    check_stacked_etcd_setting(setting, etcd_mode)?;

    let is_section = fields_in(&setting.path).is_some();
    if is_section && !setting.value.is_mapping() {
        return Err(InvalidValue::new(
            "expected a map",
            "Write `key: value` lines under it.",
        ));
    }

    // A kubeadm release that is too new for joinwright to know may have any field.
    if let Some(version) = version
        && version.minor <= NEWEST_KUBERNETES_MINOR
    {
        check_field_exists(&setting.path, version)?;
    }
    Ok(())
}

/// Checks the settings under `etcd.local`, which configure stacked etcd.
fn check_stacked_etcd_setting(setting: &UserSetting, etcd_mode: Option<EtcdMode>) -> Result<(), InvalidValue> {
    let text = setting.text.as_deref();
    let force_new_cluster_error =
        || InvalidValue::new("every member would split off into a cluster of its own", "Remove it.");

    match setting.path.as_str() {
        "etcd.local" => match etcd_mode {
            None | Some(EtcdMode::Stacked) => Ok(()),
            Some(mode) => Err(InvalidValue::new(
                format!("this is for stacked etcd, but etcd.mode is {mode}"),
                "Use the top-level `etcd`.",
            )),
        },
        "etcd.local.extraArgs.force-new-cluster" if text != Some("false") => Err(force_new_cluster_error()),
        "etcd.local.extraEnvs[].name" if text == Some("ETCD_FORCE_NEW_CLUSTER") => Err(force_new_cluster_error()),
        "etcd.local.dataDir" => check_data_dir(&text.unwrap_or_default().parse::<HostPath>()?),
        _ => Ok(()),
    }
}

/// Checks that this version of kubeadm has the field. Only the sections in `FIELDS_BY_SECTION` are checked.
fn check_field_exists(path: &str, version: Version) -> Result<(), InvalidValue> {
    let (section, name) = path.rsplit_once('.').unwrap_or(("", path));
    let Some(fields) = fields_in(section) else {
        return Ok(());
    };

    // `joinwright import` recognises these errors by the words "unknown key" and "no longer has".
    if !fields.contains(&name) {
        return Err(InvalidValue::unknown("key", name, fields));
    }
    match versions::KubeadmRelease::for_version(version).api {
        KubeadmApi::V1beta3 if ADDED_IN_V1BETA4.contains(&(section, name)) => Err(InvalidValue::new(
            format!("kubeadm {version} lacks this field"),
            "Remove it, or use Kubernetes 1.31 or later.",
        )),
        KubeadmApi::V1beta4 if REMOVED_IN_V1BETA4.contains(&(section, name)) => Err(InvalidValue::new(
            format!("kubeadm {version} no longer has this field"),
            "Remove it.",
        )),
        _ => Ok(()),
    }
}

/// Returns the fields of the section at this path, or `None` if it is not a known section.
fn fields_in(section: &str) -> Option<&'static [&'static str]> {
    let (_, fields) = FIELDS_BY_SECTION.iter().find(|(path, _)| *path == section)?;
    Some(fields)
}
