//! Reads one container's image, command line, environment and mounts from a static pod's manifest.

use std::path::{Path, PathBuf};

use crate::systemd::Setting;
use crate::text_file::{LocatedText, TextFile};
use crate::yaml::FlatYaml;

/// How a static pod runs one of its containers.
#[derive(Debug, Clone, Default)]
pub struct StaticPod {
    pub image: String,
    /// The container's `command` followed by its `args`, with each `$(NAME)` expanded.
    pub command: Vec<LocatedText>,
    /// The container's `env`. A variable that the kubelet fills in has the literal text `$(NAME)` as its value.
    pub variables: Vec<Setting>,
    mounts: Vec<HostPathMount>,
}

/// A hostPath volume that is mounted in the container.
#[derive(Debug, Clone)]
struct HostPathMount {
    container_path: String,
    host_path: String,
}

impl StaticPod {
    /// Parses a manifest, and reads the container with this name. If there is none, it reads the first container.
    pub fn parse(file: &TextFile, container_name: &str) -> Result<Self, String> {
        let pod = FlatYaml::parse(file)?;
        let container_yaml_path = pod
            .find_named_item("spec.containers", container_name)
            .unwrap_or("spec.containers.0".to_owned());
        let variables = read_variables(&pod, &container_yaml_path);
        Ok(Self {
            image: pod.field_text(&container_yaml_path, "image").unwrap_or_default(),
            command: read_command(&pod, &container_yaml_path, &variables),
            mounts: read_mounts(&pod, &container_yaml_path),
            variables,
        })
    }

    /// Returns the command line without its locations.
    pub fn command_words(&self) -> Vec<String> {
        self.command.iter().map(|word| word.text.clone()).collect()
    }

    /// Translates a path in the container to the path on the host.
    ///
    /// Returns `None` if the path is not on a hostPath volume.
    pub fn to_host_path(&self, path: &str) -> Option<String> {
        // If mounts are nested, the innermost one applies. It leaves the shortest relative path.
        let (mount, relative_path) = self
            .mounts
            .iter()
            .filter_map(|mount| Some((mount, Path::new(path).strip_prefix(&mount.container_path).ok()?)))
            .min_by_key(|(_, relative_path)| relative_path.components().count())?;

        let mut host_path: PathBuf = Path::new(&mount.host_path).components().collect();
        host_path.extend(relative_path.components());
        host_path.to_str().map(str::to_owned)
    }
}

/// Reads `env`. `container_yaml_path` is a path in the manifest, such as `spec.containers.0`.
fn read_variables(pod: &FlatYaml, container_yaml_path: &str) -> Vec<Setting> {
    let mut variables = Vec::new();
    for (item, name) in pod.list_items_with_field(&format!("{container_yaml_path}.env"), "name") {
        let value = pod
            .field_text(&item, "value")
            .unwrap_or_else(|| format!("$({})", name.text));
        variables.push(Setting::variable(&name.text, value, &name.location));
    }
    variables
}

fn read_command(pod: &FlatYaml, container_yaml_path: &str, variables: &[Setting]) -> Vec<LocatedText> {
    let mut command = Vec::new();
    for field in ["command", "args"] {
        for word in pod.list_scalars(&format!("{container_yaml_path}.{field}")) {
            let mut word = word.clone();
            for variable in variables {
                word.text = word.text.replace(&format!("$({})", variable.key), &variable.value);
            }
            command.push(word);
        }
    }
    command
}

fn read_mounts(pod: &FlatYaml, container_yaml_path: &str) -> Vec<HostPathMount> {
    pod.list_items_with_field(&format!("{container_yaml_path}.volumeMounts"), "name")
        .into_iter()
        .filter_map(|(volume_mount, volume_name)| read_mount(pod, &volume_mount, &volume_name.text))
        .collect()
}

/// Reads one item of `volumeMounts`. Returns `None` if its volume is not a hostPath.
fn read_mount(pod: &FlatYaml, volume_mount: &str, volume_name: &str) -> Option<HostPathMount> {
    let volume = pod.find_named_item("spec.volumes", volume_name)?;
    let mut host_path = pod.field_text(&volume, "hostPath.path")?;
    if let Some(sub_path) = pod.field_text(volume_mount, "subPath") {
        host_path = format!("{host_path}/{sub_path}");
    }
    Some(HostPathMount {
        container_path: pod.field_text(volume_mount, "mountPath")?,
        host_path,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_named_container_is_read_with_its_line_numbers_and_mounts() {
        let manifest = "\
spec:
  containers:
  - {name: side, command: [other]}
  - name: etcd
    command:
    - etcd
    args: ['--name=$(N)']
    env: [{name: N, value: m1}]
    volumeMounts: [{name: d, mountPath: /data/}, {name: t, mountPath: /tmp}]
  volumes: [{name: d, hostPath: {path: /srv/e}}, {name: t, emptyDir: {}}]
";
        let pod = StaticPod::parse(&TextFile::new("p", manifest), "etcd").unwrap();
        let located_words: Vec<_> = pod
            .command
            .iter()
            .map(|word| format!("{} {}", word.location, word.text))
            .collect();
        assert_eq!(located_words, ["p:6 etcd", "p:7 --name=m1"]);

        assert_eq!(pod.to_host_path("/data").unwrap(), "/srv/e");
        assert_eq!(pod.to_host_path("/data/w").unwrap(), "/srv/e/w");
        assert_eq!(pod.to_host_path("/tmp"), None);
        assert_eq!(pod.to_host_path("/database"), None);
    }

    #[test]
    fn invalid_yaml_is_an_error() {
        let error = StaticPod::parse(&TextFile::new("p", "a: 1\nb: [\n"), "etcd").unwrap_err();
        assert!(error.contains("not valid YAML"));
    }
}
