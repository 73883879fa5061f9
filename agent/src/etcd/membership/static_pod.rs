//! Inspects and controls a stacked member. It is stopped by moving its manifest out of the kubelet's folder.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use joinwright_common::durable;
use joinwright_model::bundle::FileMode;
use serde_json::json;

use super::control::{MemberControl, mounted_data_dirs};
use super::join_decision::JoiningHost;
use crate::etcd::data_dir::{DataDirs, list_old_data};
use crate::etcd::local::LocalMember;
use crate::host::file_state::FileState;
use crate::host::files;
use crate::kube::control_plane;
use crate::kube::json::to_yaml;
use crate::kube::kubeadm::{Component, parse_document};
use crate::logs::Failure;

const STOPPED_DIR: &str = "/etc/kubernetes/stopped";
/// Where the manifest is while the member is stopped.
pub const STOPPED_MANIFEST: &str = "/etc/kubernetes/stopped/etcd.yaml";

pub struct EtcdPod {
    settings: LocalMember,
    dirs: DataDirs,
    node_name: String,
    /// The container runtime's socket.
    runtime_socket: String,
}

impl EtcdPod {
    pub fn has_valid_manifest() -> bool {
        read_settings().is_ok()
    }

    pub fn read(node_name: &str, runtime_socket: &str) -> Result<Self> {
        let settings = read_settings()?;
        Ok(Self {
            dirs: mounted_data_dirs(&settings)?,
            settings,
            node_name: node_name.to_owned(),
            runtime_socket: runtime_socket.to_owned(),
        })
    }
}

fn is_stopped() -> Result<bool> {
    Ok(!files::exists(&Component::Etcd.manifest_path())? && files::exists(STOPPED_MANIFEST)?)
}

fn current_manifest_path() -> Result<String> {
    if is_stopped()? {
        return Ok(STOPPED_MANIFEST.to_owned());
    }
    Ok(Component::Etcd.manifest_path())
}

fn read_settings() -> Result<LocalMember> {
    LocalMember::from_manifest(&files::read_required(&current_manifest_path()?)?)
}

impl MemberControl for EtcdPod {
    fn settings(&self) -> &LocalMember {
        &self.settings
    }

    fn dirs(&self) -> &DataDirs {
        &self.dirs
    }

    fn read_state(&self) -> Result<JoiningHost> {
        let settings = read_settings()?;
        let mut initial_cluster = None;
        if settings.config.text("initial-cluster-state") == Some("existing") {
            initial_cluster = settings.config.text("initial-cluster").map(str::to_owned);
        }
        let is_enabled = !is_stopped()?;
        Ok(JoiningHost {
            member_name: settings.config.name().to_owned(),
            peer_url: settings.peer_url()?,
            stored_ids: self.dirs.read_stored_ids()?,
            min_raft_index: self.dirs.raft_index_lower_bound()?,
            has_data_files: !list_old_data(&self.dirs)?.is_empty(),
            is_running_or_starting: is_enabled,
            is_serving: is_enabled,
            is_enabled,
            initial_cluster_override: initial_cluster,
            is_static_pod: true,
        })
    }

    fn set_initial_cluster(&self, initial_cluster: &str) -> Result<()> {
        let path = current_manifest_path()?;
        let mut manifest = parse_document(&path, &files::read_required(&path)?.text)?;
        let command = manifest.pointer_mut("/spec/containers/0/command");
        let command = command.and_then(|command| command.as_array_mut());
        let command = command.with_context(|| format!("{path} has no command"))?;
        for (flag, value) in [
            ("--initial-cluster=", initial_cluster),
            ("--initial-cluster-state=", "existing"),
        ] {
            command.retain(|word| !word.as_str().is_some_and(|word| word.starts_with(flag)));
            command.push(json!(format!("{flag}{value}")));
        }
        let new_file = FileState::read(&path)?.with_content(to_yaml(&manifest).into_bytes());
        new_file.write(Path::new(&path))
    }

    fn enable_and_start(&self) -> Result<()> {
        if is_stopped()? {
            files::rename(STOPPED_MANIFEST, &Component::Etcd.manifest_path())?;
        }
        control_plane::start_kubelet()
    }

    fn disable_and_stop(&self) -> Result<()> {
        if !is_stopped()? {
            durable::create_folder_with_parents(Path::new(STOPPED_DIR), FileMode::PRIVATE_FOLDER)?;
            files::rename(&Component::Etcd.manifest_path(), STOPPED_MANIFEST)?;
        }
        control_plane::restart(&self.node_name, &self.runtime_socket)
    }

    /// Always `None`. The check `pods.system` quotes a static pod that crashes.
    fn find_crash_loop(&self, _: SystemTime) -> Option<Failure> {
        None
    }
}
