//! Compares the versions that run on this node with the bundle's.

use std::fmt;

use anyhow::Context;
use joinwright_model::names::Role;
use joinwright_model::versions::{EtcdVersion, Version};

use crate::facts::{FactResult, Facts};
use crate::kube::kubeadm::Component;
use crate::kube::manifest_diff;

pub const OTHER_VERSION: &str =
    "the static pods' settings cannot be compared while they or kubeadm have another version";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Program {
    StaticPod(Component),
    Kubelet,
    /// Only its minor version is compared, and only on a control plane.
    Kubeadm,
    /// etcd under systemd.
    Etcd,
}

/// A program that has another version than the bundle says.
#[derive(Debug, Clone)]
pub struct VersionDrift {
    pub program: Program,
    pub running: Version,
    pub wanted: String,
    pub is_newer: bool,
}

impl fmt::Display for VersionDrift {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.program {
            Program::StaticPod(component) => component.name(),
            Program::Kubelet => "the kubelet",
            Program::Kubeadm => "kubeadm",
            Program::Etcd => "etcd",
        };
        write!(
            formatter,
            "{name} is at {}, but the cluster file has {}",
            self.running, self.wanted
        )
    }
}

/// Returns the version in an image's tag.
pub fn image_version(image: &str) -> Option<Version> {
    Version::find_in(image_tag(image)?)
}

pub fn image_tag(image: &str) -> Option<&str> {
    Some(image.rsplit('/').next()?.split_once(':')?.1)
}

pub fn is_etcd_at(running: Version, wanted: EtcdVersion) -> bool {
    running.minor == wanted.minor && wanted.patch.is_none_or(|patch| patch == running.patch)
}

pub fn compare(facts: &Facts) -> FactResult<Vec<VersionDrift>> {
    let plan = facts.expected.require_plan()?;
    let wanted = plan.kubernetes.version;
    let mut running = Vec::new();
    if plan.node.roles.has(Role::ControlPlane) {
        // `drift.control-plane` compares the manifest with the container, and `pods.system` reports one that is broken.
        for component in Component::KUBERNETES {
            let image = component
                .read_manifest()
                .map(|manifest| manifest_diff::image(&manifest));
            let version = image.ok().and_then(|image| image_version(&image));
            running.extend(version.map(|version| (Program::StaticPod(component), version)));
        }
        let kubeadm = facts.kubeadm_version()?.filter(|version| version.minor != wanted.minor);
        running.extend(kubeadm.map(|version| (Program::Kubeadm, version)));
    }
    if plan.node.roles.runs_kubelet() {
        running.push((Program::Kubelet, facts.running_kubelet_version()?));
    }

    let mut drift = Vec::new();
    for (program, running) in running.into_iter().filter(|(_, running)| *running != wanted) {
        drift.push(VersionDrift {
            program,
            running,
            wanted: wanted.to_string(),
            is_newer: running > wanted,
        });
    }
    if let Some(wanted) = plan.etcd.version
        && let Some(running) = facts.running_etcd_version()
        && !is_etcd_at(running, wanted)
    {
        let is_newer = wanted.is_older_than(running);
        drift.push(VersionDrift {
            program: Program::Etcd,
            running,
            wanted: wanted.to_string(),
            is_newer,
        });
    }
    Ok(drift)
}

impl Facts {
    /// Returns the version that the kubelet has reported in its Node or, if that cannot be read, the installed one.
    pub fn running_kubelet_version(&self) -> FactResult<Version> {
        let node = self.own_node_object().ok();
        let reported = node.and_then(|node| Version::find_in(node["status"]["nodeInfo"]["kubeletVersion"].as_str()?));
        Ok(reported
            .or(*self.kubelet_version()?)
            .context("the kubelet is not installed")?)
    }

    /// Kubernetes requires a drain for a new minor version of the kubelet, and not for a patch release.
    pub fn needs_drain_for_upgrade(&self) -> FactResult<bool> {
        Ok(self.running_kubelet_version()?.minor < self.expected.require_plan()?.kubernetes.version.minor)
    }

    /// Returns the version of this host's etcd member, if it has one that answers.
    pub fn running_etcd_version(&self) -> Option<Version> {
        let member = self.expected.plan_from_bundle()?.local_etcd_member()?;
        let reply = self
            .etcd_replies()
            .ok()?
            .iter()
            .find(|reply| reply.url == member.client_url)?;
        Version::find_in(&reply.status.as_ref().ok()?.version)
    }

    /// Whether the static pods or kubeadm have another version than the bundle. kubeadm cannot generate the bundle's
    /// manifests then.
    pub fn is_control_plane_at_other_version(&self) -> FactResult<bool> {
        let mut drift = self.version_drift()?.iter();
        Ok(drift.any(|drift| matches!(drift.program, Program::StaticPod(_) | Program::Kubeadm)))
    }
}
