//! Makes sure that a control plane's static pod can see each file that one of its flags names.

use std::path::Path;

use joinwright_model::names::{Role, Roles};
use joinwright_model::paths::KUBERNETES_PKI;
use joinwright_model::versions::Version;
use serde_yaml::{Mapping, Value as Yaml};

use super::convert::ConvertedDocument;
use crate::config::cluster::File;
use crate::config::kubeadm_yaml::merge_settings;
use crate::yaml::Problems;

/// A flag whose name ends in one of these, and whose value is an absolute path, names a file that the component reads.
const FILE_FLAG_ENDINGS: [&str; 5] = ["-file", "config", "-certificate-authority", "-certificate", "-key"];

/// What kubeadm mounts into the API server's and the controller manager's pods.
const CERTIFICATE_FOLDERS: [&str; 7] = [
    KUBERNETES_PKI,
    "/etc/ssl/certs",
    "/etc/ca-certificates",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/usr/local/share/ca-certificates",
    "/usr/share/ca-certificates",
];
/// Each component, with its kubeconfig's mount and the other paths that kubeadm mounts for it.
const DEFAULT_MOUNTS: [(&str, Option<&str>, &[&str]); 3] = [
    ("apiServer", None, &CERTIFICATE_FOLDERS),
    (
        "controllerManager",
        Some("/etc/kubernetes/controller-manager.conf"),
        &CERTIFICATE_FOLDERS,
    ),
    ("scheduler", Some("/etc/kubernetes/scheduler.conf"), &[]),
];

/// Adds a volume to the ClusterConfiguration for each item of `files` that a flag names, and keeps such a file to the
/// control planes unless it lists its roles. Reports a flag whose file is in no volume.
pub fn mount_files(
    document: &mut ConvertedDocument,
    version: Option<Version>,
    files: &mut [File],
    problems: &mut Problems,
) {
    for (component, kubeconfig, default_mounts) in DEFAULT_MOUNTS {
        let mount_key = format!("{component}.extraVolumes[].mountPath");
        let own_mounts = document.settings.iter().filter(|setting| setting.path == mount_key);
        let mut mounts: Vec<_> = own_mounts.filter_map(|setting| setting.text.as_deref()).collect();
        mounts.extend(default_mounts.iter().copied().chain(kubeconfig));

        // Up to 1.30, kubeadm mounts all of /etc/pki wherever it mounts the system's certificates.
        let mounts_etc_pki = !default_mounts.is_empty() && version.is_some_and(|version| version.minor <= 30);

        keep_private_files_to_control_planes(document, component, files);

        let flag_prefix = format!("{component}.extraArgs.");
        for setting in &document.settings {
            let Some(flag) = setting.path.strip_prefix(&flag_prefix) else {
                continue;
            };
            for path in paths_in(flag, setting.text.as_deref().unwrap_or_default()) {
                let is_mounted = mounts.iter().any(|mount| Path::new(path).starts_with(mount));
                let Some(file) = files
                    .iter_mut()
                    .find(|file| Path::new(file.path.as_str()) == Path::new(path))
                else {
                    let is_visible = is_mounted || (mounts_etc_pki && Path::new(path).starts_with("/etc/pki"));
                    if !is_visible && FILE_FLAG_ENDINGS.iter().any(|ending| flag.ends_with(ending)) {
                        problems.add_error(
                            &setting.location,
                            "no volume brings this file into the static pod, so the component cannot open it",
                            format!(
                                "List the file under `files`. If it is on the hosts already, add its folder to \
                                 `{component}.extraVolumes`, as `hostPath` and `mountPath`."
                            ),
                        );
                        break;
                    }
                    continue;
                };

                if file.roles.is_empty() {
                    file.roles.push(Role::ControlPlane);
                }
                if !file.is_for(&Roles::from_iter([Role::ControlPlane])) {
                    problems.add_error(
                        &setting.location,
                        "`files` does not give this file to the control planes",
                        "Add control-plane to the file's `roles`.",
                    );
                }
                if !is_mounted {
                    add_volume(&mut document.fields, component, file.path.as_str());
                    mounts.push(path);
                }
            }
        }
    }
}

/// Returns the absolute paths in a flag's value. One flag has `CERTIFICATE,KEY:DOMAINS`.
fn paths_in<'a>(flag: &str, value: &'a str) -> Vec<&'a str> {
    let mut paths = match flag {
        "tls-sni-cert-key" => value.split(':').take(1).flat_map(|pair| pair.split(',')).collect(),
        _ => vec![value],
    };
    paths.retain(|path| path.starts_with('/'));
    paths
}

/// A private file in one of the component's volumes is meant for it, even if only another file names it.
fn keep_private_files_to_control_planes(document: &ConvertedDocument, component: &str, files: &mut [File]) {
    let key = format!("{component}.extraVolumes[].hostPath");
    let volumes = document.settings.iter().filter(|setting| setting.path == key);
    for folder in volumes
        .filter_map(|setting| setting.text.as_deref())
        .chain([KUBERNETES_PKI])
    {
        for file in files.iter_mut() {
            if file.roles.is_empty() && file.mode.is_private() && Path::new(file.path.as_str()).starts_with(folder) {
                file.roles.push(Role::ControlPlane);
            }
        }
    }
}

/// Mounts the one file, because its folder may hold keys that the component must not read.
fn add_volume(cluster_configuration: &mut Mapping, component: &str, path: &str) {
    // The name depends only on the path, so that adding another file does not change it.
    let name = format!("file-{}", &joinwright_common::sha256_hex(path.as_bytes())[..12]);
    let volume = Mapping::from_iter([
        ("hostPath".into(), path.into()),
        ("mountPath".into(), path.into()),
        ("name".into(), name.into()),
        ("pathType".into(), "File".into()),
        ("readOnly".into(), true.into()),
    ]);
    let addition = Mapping::from_iter([("extraVolumes".into(), vec![volume].into())]);
    let section = cluster_configuration.entry(component.into()).or_insert(Yaml::Null);
    merge_settings(section, &addition.into());
}
