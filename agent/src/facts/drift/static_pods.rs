//! Compares the control plane's static pods, as their manifests say and as they run, with those that kubeadm generates
//! from the bundle.

use std::path::Path;

use joinwright_model::names::EtcdMode;
use serde_json::{Value as Json, json};

use super::versions::image_tag;
use crate::facts::runtime::runtime_does_not_answer;
use crate::facts::{FactError, FactResult, Facts};
use crate::host::cri::RunningContainer;
use crate::kube::json::elements;
use crate::kube::kubeadm::{Component, parse_document};
use crate::kube::kubeadm_workspace::KubeadmWorkspace;
use crate::kube::{kubeadm_certificates, manifest_diff};

pub struct PodDrift {
    pub component: Component,
    /// The manifest that it should have.
    pub wanted: Json,
    /// The manifest that it has.
    pub current: Json,
    /// The cluster file's `files` that it can see.
    pub user_files: Vec<String>,
    pub is_running: bool,
    pub differences: Vec<String>,
}

pub fn compare(facts: &Facts) -> FactResult<Vec<PodDrift>> {
    let mut settings = facts.require_kubeadm_settings()?.clone();
    let read = |component: Component| {
        component
            .read_manifest()
            .map_err(|error| FactError::explained_by_check("pods", error))
    };
    let is_stacked = facts.expected.etcd.mode == EtcdMode::Stacked;
    let mut components = Component::KUBERNETES.to_vec();
    if is_stacked {
        components.insert(0, Component::Etcd);
        // Only an upgrade or an `imageTag` changes etcd's version, whichever default the installed kubeadm has.
        if Component::Etcd.section(&settings.cluster)["imageTag"].is_null() {
            settings.cluster["etcd"]["local"]["imageTag"] =
                json!(image_tag(&manifest_diff::image(&read(Component::Etcd)?)));
        }
    }
    let workspace = KubeadmWorkspace::new(&settings)?.with_patches(facts.bundle()?)?;
    workspace.generate(&["control-plane", "all"])?;
    if is_stacked {
        workspace.generate(&["etcd", "local"])?;
    }

    let mut pods = Vec::new();
    for component in components {
        let file_name = format!("{}.yaml", component.name());
        let mut wanted = parse_document(&file_name, &workspace.read_generated(&file_name)?)?;
        let current = read(component)?;
        manifest_diff::keep_join_settings(&mut wanted, &current, component.section(&settings.cluster));
        pods.push(compare_pod(facts, component, wanted, current)?);
    }
    Ok(pods)
}

fn compare_pod(facts: &Facts, component: Component, wanted: Json, current: Json) -> FactResult<PodDrift> {
    let name = component.name();
    let in_manifest = manifest_diff::compare_manifests(&wanted, &current);
    let mut differences: Vec<_> = in_manifest
        .iter()
        .map(|difference| format!("{name} {difference}"))
        .collect();
    let user_files = facts.user_files().filter(|path| is_mounted(&wanted, path));
    let user_files: Vec<_> = user_files.map(str::to_owned).collect();

    let running = facts.running_container(component)?;
    if let Some(running) = &running {
        if differences.is_empty() {
            differences = facts.compare_with_running(component, &current, running)?;
        }
        let mut inputs = user_files.clone();
        if component == Component::ApiServer && facts.expected.etcd.mode == EtcdMode::External {
            let mut flags = manifest_diff::flags(&manifest_diff::command(&current));
            inputs.extend(flags.remove("--etcd-cafile").unwrap_or_default());
        }
        let uptime = running.started.elapsed().unwrap_or_default();
        differences.extend(facts.describe_changed_files(name, uptime, &inputs)?);
        differences.extend(facts.describe_unread_certificates(component)?);
    } else {
        for path in &user_files {
            if facts.bundle()?.would_change(path)? {
                differences.push(format!("the bundle changes {path}, which {name} reads"));
            }
        }
    }
    Ok(PodDrift {
        component,
        wanted,
        current,
        user_files,
        is_running: running.is_some(),
        differences,
    })
}

fn is_mounted(manifest: &Json, path: &str) -> bool {
    let mut host_paths =
        elements(&manifest["spec"]["volumes"]).filter_map(|volume| volume["hostPath"]["path"].as_str());
    host_paths.any(|host_path| Path::new(path).starts_with(host_path))
}

/// Returns the paths of kubeadm's certificates that the pod's flags name, and that it does not load again by itself.
pub fn certificates_read_at_start(manifest: &Json) -> Vec<String> {
    let flags = manifest_diff::flags(&manifest_diff::command(manifest));
    let certificates = kubeadm_certificates::ALL
        .iter()
        .filter(|certificate| certificate.needs_restart);
    let paths = certificates.map(|certificate| certificate.path.to_owned());
    paths
        .filter(|path| flags.values().flatten().any(|value| value == path))
        .collect()
}

impl Facts {
    /// Returns the component's newest running container.
    pub fn running_container(&self, component: Component) -> FactResult<Option<RunningContainer>> {
        let pod_name = format!("kube-system/{}-{}", component.name(), self.expected.name);
        let runtime = self.connect_to_runtime()?;
        let mut running = Vec::new();
        for pod in self.pods()?.iter().filter(|pod| pod.name == pod_name) {
            let containers = pod.containers.iter();
            for container in containers.filter(|container| container.is_running && container.name == component.name()) {
                running.extend(
                    runtime
                        .running_container(&container.id)
                        .map_err(runtime_does_not_answer)?,
                );
            }
        }
        Ok(running.into_iter().max_by_key(|container| container.started))
    }

    /// Describes each of kubeadm's certificates that has been renewed since the component started and read it.
    pub fn describe_unread_certificates(&self, component: Component) -> FactResult<Vec<String>> {
        let (Ok(manifest), Ok(Some(running))) = (component.read_manifest(), self.running_container(component)) else {
            return Ok(Vec::new());
        };
        let uptime = running.started.elapsed().unwrap_or_default();
        let mut paths = certificates_read_at_start(&manifest);
        // The API server loads the bundle's certificate for etcd by itself.
        paths.retain(|path| {
            self.expected
                .bundle_files()
                .iter()
                .all(|file| file.path.as_str() != path)
        });
        self.describe_changed_files(component.name(), uptime, &paths)
    }

    /// Describes how a running container differs from `manifest`.
    pub fn compare_with_running(
        &self,
        component: Component,
        manifest: &Json,
        running: &RunningContainer,
    ) -> FactResult<Vec<String>> {
        let mut differences = match &running.command {
            Some(command) => manifest_diff::compare_running_flags(manifest, command),
            None => Vec::new(),
        };
        let image = manifest_diff::image(manifest);
        if running.image != image {
            let names = self
                .connect_to_runtime()?
                .image_names(&image)
                .map_err(runtime_does_not_answer)?;
            if !names.contains(&running.image) {
                differences.push(format!("has the image {}, not {image}", running.image));
            }
        }
        let describe = |difference| format!("the running {} {difference}", component.name());
        Ok(differences.into_iter().map(describe).collect())
    }
}
