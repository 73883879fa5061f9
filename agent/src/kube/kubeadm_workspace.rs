//! A temporary folder with a config and patches for kubeadm, in which kubeadm can generate files in a dry run.
//!
//! Only kubeadm knows its own defaults. So what it generates from the bundle is what a node should have.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use joinwright_model::bundle::FileMode;
use joinwright_model::paths::{KUBEADM_PATCHES, KUBEADM_SETTINGS, KUBELET_PATCH, KUBERNETES_PKI};
use joinwright_model::versions::{KubeadmRelease, Version};
use joinwright_model::{immutable, join};
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use super::json::set_at;
use super::kubeadm::parse_config_documents;
use crate::bundle::Bundle;
use crate::host::{exec, files};
use crate::logs::quote;

/// The documents of the bundle's kubeadm-settings.yaml. One that it lacks is null.
#[derive(Clone)]
pub struct KubeadmSettings {
    pub init: Json,
    pub cluster: Json,
    pub kubelet: Json,
    pub kube_proxy: Json,
}

impl KubeadmSettings {
    /// Returns `None` if the bundle has no such file, as a worker's from an earlier release.
    pub fn read(bundle: &Bundle) -> Result<Option<Self>> {
        if bundle.manifest.file(KUBEADM_SETTINGS).is_none() {
            return Ok(None);
        }
        let content = bundle.read_file(KUBEADM_SETTINGS)?;
        let content = content.with_context(|| format!("there is no {KUBEADM_SETTINGS}"))?;
        let documents = parse_config_documents(KUBEADM_SETTINGS, &content)?;
        let find = |kind: &str| {
            let document = documents.iter().find(|document| document["kind"] == kind);
            document.cloned().unwrap_or_default()
        };
        let plan = &bundle.manifest.plan;
        Ok(Some(Self {
            init: json!({
                "apiVersion": KubeadmRelease::for_version(plan.kubernetes.version).api.as_str(),
                "kind": "InitConfiguration",
                "localAPIEndpoint": {"advertiseAddress": plan.node.addresses.primary()},
                // Without a socket, kubeadm searches for one, and fails if it finds two.
                "nodeRegistration": {"name": plan.node.name, "criSocket": "unix:///run/containerd/containerd.sock"},
            }),
            cluster: find("ClusterConfiguration"),
            kubelet: find("KubeletConfiguration"),
            kube_proxy: find("KubeProxyConfiguration"),
        }))
    }

    /// Keeps only what the kubelet's config is made from, in the form that the installed `kubeadm` reads.
    pub fn for_kubelet(mut self, bundle: &Bundle, kubeadm: Version) -> Result<Self> {
        let plan = &bundle.manifest.plan;
        let api = KubeadmRelease::for_version(kubeadm).api.as_str();
        self.init["apiVersion"] = json!(api);
        let immutable_domain = plan
            .immutable
            .get(immutable::DNS_DOMAIN)
            .or(plan.immutable.get(immutable::CLUSTER_DOMAIN));
        let domain = self.cluster["networking"]["dnsDomain"]
            .as_str()
            .or(immutable_domain.map(String::as_str));
        self.cluster = json!({
            "apiVersion": api,
            "kind": "ClusterConfiguration",
            "kubernetesVersion": format!("v{kubeadm}"),
            // kubeadm takes a CA without its key, as a worker has it, for an incomplete external CA.
            "certificatesDir": "/nonexistent",
            "networking": {
                "serviceSubnet": plan.network.service_subnets.to_string(),
                "dnsDomain": domain,
            },
        });
        if self.kubelet["authentication"]["x509"]["clientCAFile"].is_null() {
            let ca_file = json!(format!("{KUBERNETES_PKI}/ca.crt"));
            set_at(&mut self.kubelet, &["authentication", "x509", "clientCAFile"], ca_file)?;
        }
        self.kube_proxy = Json::Null;
        Ok(self)
    }
}

/// The folder, which only root can read. It is deleted when this is dropped.
pub struct KubeadmWorkspace {
    folder: TempDir,
}

impl KubeadmWorkspace {
    /// Writes `settings` as the config. Its folder of patches is empty.
    pub fn new(settings: &KubeadmSettings) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("joinwright-")
            .permissions(Permissions::from_mode(FileMode::PRIVATE_FOLDER.0))
            .tempdir()
            .context("cannot create a temporary folder for kubeadm")?;
        let workspace = Self { folder };
        fs::create_dir(workspace.path("patches"))?;

        let mut init = settings.init.clone();
        init["patches"] = json!({"directory": workspace.path("patches")});
        let documents = [&init, &settings.cluster, &settings.kubelet, &settings.kube_proxy];
        // The first line keeps kubeadm from reading the whole file as one JSON value.
        let text = join(documents.iter().filter(|document| !document.is_null()), "\n---\n");
        fs::write(workspace.path("kubeadm.yaml"), format!("# YAML\n{text}\n"))?;
        Ok(workspace)
    }

    /// Adds the patches that the host has once `bundle` is installed.
    pub fn with_patches(self, bundle: &Bundle) -> Result<Self> {
        let on_host = files::list_names(KUBEADM_PATCHES)?;
        let on_host = on_host.iter().map(|name| format!("{KUBEADM_PATCHES}/{name}"));
        let in_bundle = bundle.manifest.files.iter().map(|file| &file.path);
        let in_bundle = in_bundle.filter(|path| path.is_within(KUBEADM_PATCHES));
        let others = on_host.filter(|path| path != KUBELET_PATCH && Path::new(path).is_file());
        for path in others.chain(in_bundle.map(ToString::to_string)) {
            let content = bundle
                .read_file(&path)?
                .with_context(|| format!("there is no {path}"))?;
            fs::write(self.path(&path.replacen(KUBEADM_PATCHES, "patches", 1)), content)?;
        }
        Ok(self)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn config_flag(&self) -> String {
        format!("--config={}", self.path("kubeadm.yaml").display())
    }

    pub fn patches_flag(&self) -> String {
        format!("--patches={}", self.path("patches").display())
    }

    /// Runs a quick command of kubeadm with this config, and returns its output. An error quotes kubeadm's own.
    pub fn run(&self, arguments: &[&str]) -> Result<String> {
        let config_flag = self.config_flag();
        let output_folder = self.path("output");
        fs::create_dir_all(&output_folder)?;
        let variables = [("KUBEADM_INIT_DRYRUN_DIR", output_folder.as_path())];
        let result = exec::output_with_env(&variables, "kubeadm", &[arguments, &[&config_flag]].concat());
        result.map_err(|error| match error.downcast_ref::<exec::ExitError>() {
            Some(exit) => anyhow!(
                "`kubeadm {}` failed: {}",
                arguments.join(" "),
                quote(find_error(&exit.output), &[])
            ),
            None => error,
        })
    }

    /// Runs a phase of `kubeadm init` as a dry run. [`Self::read_generated`] returns its files.
    pub fn generate(&self, phase: &[&str]) -> Result<()> {
        self.run(&[&["init", "phase"], phase, &["--dry-run"]].concat())
            .map(drop)
    }

    /// Returns the text of a file that a dry run has written.
    pub fn read_generated(&self, name: &str) -> Result<String> {
        // Older releases write it in a subfolder.
        let pattern = format!(
            "{}/**/{name}",
            glob::Pattern::escape(&self.path("output").to_string_lossy())
        );
        let path = glob::glob(&pattern)?.flatten().next();
        Ok(fs::read_to_string(
            path.with_context(|| format!("kubeadm has generated no {name}"))?,
        )?)
    }
}

/// Returns the line before kubeadm's hint about its stack trace, or else the last line.
fn find_error(output: &str) -> &str {
    let error = output.split("To see the stack trace").next().unwrap_or_default();
    error.trim().lines().last().unwrap_or_default()
}
