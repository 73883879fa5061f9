//! Reads what the cluster file names by path or URL: its `files`, its `addons`, and the CNI plugin's manifests.

/// Calico's Installation.
mod calico;
/// Edits Flannel's manifest.
mod flannel;
/// Reads and writes the objects of a Kubernetes manifest.
mod objects;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use joinwright_common::exit::bad_input;
use joinwright_common::files;
use joinwright_model::InvalidValue;
use joinwright_model::bundle::FileMode;
use joinwright_model::cni::CniName;
use joinwright_model::names::{Role, Roles};
use joinwright_model::paths::{ADDONS, HostPath};
use joinwright_model::plan::Addon;

use crate::config::{Cluster, File, FileContent, ManifestSource};
use crate::limits::MAX_FILE_AND_MANIFEST_BYTES;
use crate::state::downloads::Downloads;
use objects::Object;

const CNI_KEY: &str = "network.cni.manifest";
const CALICO_INSTALLATION: &str = "Calico's Installation";

/// A file for the bundles that does not come from joinwright's own templates.
pub struct InputFile {
    pub path: HostPath,
    pub mode: FileMode,
    pub content: Vec<u8>,
    /// Whether diffs must hide the content.
    pub is_secret: bool,
    /// The roles of the hosts that get the file. An empty list means every host.
    roles: Vec<Role>,
}

impl InputFile {
    /// Whether a host with these roles gets the file.
    pub fn is_for(&self, host_roles: &Roles) -> bool {
        host_roles.matches_filter(&self.roles)
    }
}

/// What is wrong with the file or the manifest that a key of the cluster file names.
pub struct InputProblem {
    /// Such as `addons[1]`.
    pub key: String,
    pub invalid: InvalidValue,
}

/// Where the inputs are, and which of them to read.
pub struct InputReader<'a> {
    pub cluster: &'a Cluster,
    /// The folder of the cluster file.
    pub folder: &'a Path,
    /// Whether to read the private `files`, which a checkout without the secrets may lack.
    pub reads_private_files: bool,
}

impl InputReader<'_> {
    /// Reads every input, and fails if any cannot be used.
    pub fn read(&self, downloads: &mut Downloads) -> Result<Vec<InputFile>> {
        let mut fetched = BTreeMap::new();
        for source in self.cluster.cni_manifests.iter().chain(&self.cluster.addons) {
            if let ManifestSource::Url(url) = source {
                fetched.insert(source, downloads.get(url)?);
            }
        }

        let (inputs, problems) = self.read_available(&fetched)?;
        if problems.is_empty() {
            return Ok(inputs);
        }
        let lines: Vec<_> = problems
            .iter()
            .map(|InputProblem { key, invalid }| format!("{key}: {}\n    {}", invalid.problem, invalid.advice))
            .collect();
        Err(bad_input(lines.join("\n")))
    }

    /// Returns the problems of the inputs that are on this machine.
    pub fn check_local(&self) -> Result<Vec<InputProblem>> {
        Ok(self.read_available(&BTreeMap::new())?.1)
    }

    /// Reads the local inputs, and the manifests in `fetched`.
    fn read_available(
        &self,
        fetched: &BTreeMap<&ManifestSource, Vec<u8>>,
    ) -> Result<(Vec<InputFile>, Vec<InputProblem>)> {
        let mut problems = Vec::new();
        let mut inputs = Vec::new();
        let mut total_bytes = 0;
        for (index, file) in self.cluster.files.iter().enumerate() {
            let input = self
                .read_file(file)
                .and_then(|input| count_bytes(input, &mut total_bytes));
            inputs.extend(report(format!("files[{index}].source"), input, &mut problems));
        }

        let mut manifests = self.read_cni_manifests(fetched, &mut problems);
        let mut first_with_object = BTreeMap::new();
        for object in manifests.iter().flatten().flatten() {
            first_with_object.insert(objects::describe(object), CNI_KEY.to_owned());
        }
        // An addon may add fields to the Installation.
        let installation = installs_calico(self.cluster).then(|| calico::installation(self.cluster));
        if let Some(installation) = &installation {
            first_with_object.remove(&objects::describe(installation));
        }
        for (index, source) in self.cluster.addons.iter().enumerate() {
            let objects = self.read_manifest(source, fetched).and_then(|objects| {
                require_new_objects(objects.iter().flatten(), source, &mut first_with_object)?;
                if installation.is_some() {
                    objects
                        .iter()
                        .flatten()
                        .try_for_each(calico::require_no_rendered_field)?;
                }
                Ok(objects)
            });
            manifests.push(report(format!("addons[{index}]"), objects, &mut problems).flatten());
        }

        for (addon, objects) in list_addons(self.cluster)?.into_iter().zip(manifests) {
            let Some(objects) = objects else { continue };
            let key = if addon.is_cni { CNI_KEY } else { "addons" };
            let is_secret = objects.iter().any(|object| object["kind"] == "Secret");
            let input = InputFile {
                path: addon.path,
                mode: FileMode::PRIVATE,
                content: objects::format(&objects).into_bytes(),
                is_secret,
                roles: vec![Role::ControlPlane],
            };
            inputs.extend(report(
                key.to_owned(),
                count_bytes(input, &mut total_bytes),
                &mut problems,
            ));
        }
        Ok((inputs, problems))
    }

    fn read_file(&self, file: &File) -> Result<InputFile, InvalidValue> {
        let is_secret = file.mode.is_private();
        let content = match &file.content {
            FileContent::Text(text) => text.clone().into_bytes(),
            FileContent::Source(_) if is_secret && !self.reads_private_files => Vec::new(),
            FileContent::Source(path) => self.read_local(path)?,
        };
        Ok(InputFile {
            path: file.path.clone(),
            mode: file.mode,
            content,
            is_secret,
            roles: file.roles.clone(),
        })
    }

    fn read_local(&self, path: &Path) -> Result<Vec<u8>, InvalidValue> {
        let path = self.folder.join(path);
        files::read(&path).map_err(|error| {
            InvalidValue::new(
                format!("cannot read {}: {error}", path.display()),
                "Name one file. A relative path starts at the cluster file's folder.",
            )
        })
    }

    /// Returns the objects of a manifest, or `None` if it is a URL that has not been fetched.
    fn read_manifest(
        &self,
        source: &ManifestSource,
        fetched: &BTreeMap<&ManifestSource, Vec<u8>>,
    ) -> Result<Option<Vec<Object>>, InvalidValue> {
        let name = source.to_string();
        match source {
            ManifestSource::Path(path) => objects::parse(&name, &self.read_local(path)?).map(Some),
            ManifestSource::Url(_) => fetched
                .get(source)
                .map(|bytes| objects::parse(&name, bytes))
                .transpose(),
        }
    }

    /// Returns the CNI plugin's manifests with the cluster's settings, as `list_addons` lists them. One that is not
    /// available is `None`.
    fn read_cni_manifests(
        &self,
        fetched: &BTreeMap<&ManifestSource, Vec<u8>>,
        problems: &mut Vec<InputProblem>,
    ) -> Vec<Option<Vec<Object>>> {
        let cluster = self.cluster;
        let mut manifests = Vec::new();
        for source in &cluster.cni_manifests {
            manifests.push(report(CNI_KEY.to_owned(), self.read_manifest(source, fetched), problems).flatten());
        }

        if !manifests.is_empty() && manifests.iter().all(Option::is_some) {
            let mut objects: Vec<_> = manifests.iter_mut().flatten().flatten().collect();
            let result = match cluster.network.cni.name {
                CniName::Calico => calico::require_operator(&objects),
                _ => flannel::configure(&mut objects, &cluster.network),
            };
            report(CNI_KEY.to_owned(), result, problems);
        }
        if installs_calico(cluster) {
            manifests.push(Some(vec![calico::installation(cluster)]));
        }
        manifests
    }
}

/// Lists the manifests of a control plane's bundle, in the order in which they are applied.
pub fn list_addons(cluster: &Cluster) -> Result<Vec<Addon>> {
    let mut cni_names: Vec<_> = cluster.cni_manifests.iter().map(ToString::to_string).collect();
    if installs_calico(cluster) {
        cni_names.push(CALICO_INSTALLATION.to_owned());
    }
    let other_names = cluster.addons.iter().map(ToString::to_string).collect();

    let mut addons = Vec::new();
    for (is_cni, prefix, names) in [(true, "cni", cni_names), (false, "addon", other_names)] {
        for (name, number) in names.into_iter().zip(1..) {
            let path = format!("{ADDONS}/{prefix}-{number}.yaml").parse()?;
            addons.push(Addon { name, path, is_cni });
        }
    }
    Ok(addons)
}

fn installs_calico(cluster: &Cluster) -> bool {
    cluster.network.installs_cni && cluster.network.cni.name == CniName::Calico
}

/// Fails if an object is in an earlier manifest too. Each server-side apply would then undo the other.
fn require_new_objects<'a>(
    objects: impl Iterator<Item = &'a Object>,
    source: &ManifestSource,
    first_with_object: &mut BTreeMap<String, String>,
) -> Result<(), InvalidValue> {
    for object in objects {
        let description = objects::describe(object);
        if let Some(first) = first_with_object.insert(description.clone(), source.to_string()) {
            return Err(InvalidValue::new(
                format!("{source} has the {description}, which is also in {first}"),
                "Keep each object in one place.",
            ));
        }
    }
    Ok(())
}

fn count_bytes(input: InputFile, total_bytes: &mut usize) -> Result<InputFile, InvalidValue> {
    *total_bytes += input.content.len();
    if *total_bytes > MAX_FILE_AND_MANIFEST_BYTES {
        return Err(InvalidValue::new(
            format!(
                "the files and manifests exceed the limit of {} MiB in all",
                MAX_FILE_AND_MANIFEST_BYTES >> 20
            ),
            "Deliver the largest in another way.",
        ));
    }
    Ok(input)
}

/// Returns the value, or adds the error to `problems`.
fn report<T>(key: String, result: Result<T, InvalidValue>, problems: &mut Vec<InputProblem>) -> Option<T> {
    result
        .map_err(|invalid| problems.push(InputProblem { key, invalid }))
        .ok()
}
