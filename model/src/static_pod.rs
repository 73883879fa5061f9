//! A static pod's manifest, as far as it says how one program is run.

use std::path::Path;

use crate::systemd::Setting;
use crate::text_file::{Located, TextFile};
use crate::yaml::Scalars;

#[derive(Debug, Clone, Default)]
pub struct StaticPod {
    pub image: String,
    pub command: Vec<Located>,
    /// One that the kubelet fills in keeps its `$(NAME)` as its value.
    pub variables: Vec<Setting>,
    /// A folder in the container, and the host's folder that is mounted there.
    mounts: Vec<(String, String)>,
}

impl StaticPod {
    /// Of the container with this name, or else the first.
    pub fn read(file: &TextFile, container: &str) -> Result<Self, String> {
        let pod = Scalars::read(file)?;
        let named = |list: &str, name: &str| {
            pod.items(list, "name")
                .into_iter()
                .find(|(_, own)| own.text == name)
                .map(|(item, _)| item)
        };
        let text = |item: &str, field: &str| pod.get(&format!("{item}.{field}")).map(|value| value.text.clone());
        let container = named("spec.containers", container).unwrap_or("spec.containers.0".to_owned());
        let list = |name: &str, field: &str| pod.items(&format!("{container}.{name}"), field).into_iter();
        let variable = |(item, name): (String, &Located)| Setting {
            section: String::new(),
            key: name.text.clone(),
            value: text(&item, "value").unwrap_or_else(|| format!("$({})", name.text)),
            place: name.place.clone(),
        };
        let variables: Vec<_> = list("env", "name").map(variable).collect();
        let expand = |(_, word): (_, &Located)| Located {
            text: variables.iter().fold(word.text.clone(), |text, it| {
                text.replace(&format!("$({})", it.key), &it.value)
            }),
            place: word.place.clone(),
        };
        let mount = |(item, name): (String, &Located)| {
            let folder = text(&named("spec.volumes", &name.text)?, "hostPath.path")?;
            Some((
                text(&item, "mountPath")?,
                text(&item, "subPath").map_or(folder.clone(), |sub| format!("{folder}/{sub}")),
            ))
        };
        Ok(Self {
            image: text(&container, "image").unwrap_or_default(),
            command: list("command", "").chain(list("args", "")).map(expand).collect(),
            mounts: list("volumeMounts", "name").filter_map(mount).collect(),
            variables,
        })
    }

    pub fn words(&self) -> Vec<String> {
        self.command.iter().map(|word| word.text.clone()).collect()
    }

    /// Where a path of the container lies on the host; `None` if it goes with the container.
    pub fn on_host(&self, path: &str) -> Option<String> {
        let within = self
            .mounts
            .iter()
            .filter_map(|(inside, host)| Some((Path::new(path).strip_prefix(inside).ok()?, host)));
        let (rest, host) = within.min_by_key(|(rest, _)| rest.components().count())?;
        Some(
            Path::new(host)
                .components()
                .chain(rest.components())
                .collect::<std::path::PathBuf>()
                .to_str()?
                .to_owned(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_named_container_is_read_with_its_lines_and_mounts() {
        let text = "spec:\n  containers:\n  - {name: side, command: [other]}\n  - name: etcd\n    command:\n    - etcd\n\
                    \x20   args: ['--name=$(N)']\n    env: [{name: N, value: m1}]\n\
                    \x20   volumeMounts: [{name: d, mountPath: /data/}, {name: t, mountPath: /tmp}]\n\
                    \x20 volumes: [{name: d, hostPath: {path: /srv/e}}, {name: t, emptyDir: {}}]\n";
        let pod = StaticPod::read(&TextFile::new("p", text), "etcd").unwrap();
        let command: Vec<_> = pod
            .command
            .iter()
            .map(|word| format!("{} {}", word.place, word.text))
            .collect();
        assert_eq!(command, ["p:6 etcd", "p:7 --name=m1"]);
        assert_eq!(
            ["/data", "/data/w"].map(|path| pod.on_host(path).unwrap()),
            ["/srv/e", "/srv/e/w"]
        );
        assert_eq!(["/tmp", "/database"].map(|path| pod.on_host(path)), [None, None]);
        assert!(
            StaticPod::read(&TextFile::new("p", "a: 1\nb: [\n"), "etcd")
                .unwrap_err()
                .contains("not valid YAML")
        );
    }
}
