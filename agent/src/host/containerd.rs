//! containerd's config.toml, in versions 2 and 3.

use anyhow::{Context, Result, ensure};
use toml_edit::{DocumentMut, Item, Table, TableLike, Value, value};

pub const CONFIG: &str = "/etc/containerd/config.toml";
pub const HEADER: &str = "# Begun by `joinwright-agent bootstrap`. You may edit it.\n";
const CRI_V2: &str = "io.containerd.grpc.v1.cri";
const RUNTIME_V3: &str = "io.containerd.cri.v1.runtime";
const IMAGES_V3: &str = "io.containerd.cri.v1.images";
const RUNC: &str = "io.containerd.runc.v2";

pub fn driver(systemd: bool) -> &'static str {
    if systemd { "systemd" } else { "cgroupfs" }
}

/// What containerd would run with, from `containerd config dump`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Effective {
    /// `None` for a default runtime that is not runc's shim, whose options we do not know.
    pub driver: Option<&'static str>,
    pub default_runtime: String,
    pub pause_image: Option<String>,
    pub cri_is_disabled: bool,
    pub root: Option<String>,
    /// The folders of its registries' hosts.toml.
    pub registry_folders: Vec<String>,
    /// With these, containerd refuses to be given such a folder.
    pub has_inline_registries: bool,
    /// containerd 2 or later has printed it.
    pub is_v3: bool,
}

fn at<'a>(item: &'a Item, path: &[&str]) -> Option<&'a Item> {
    path.iter().try_fold(item, |item, key| item.get(key))
}

fn disabled_plugins(config: &Item) -> impl Iterator<Item = &str> {
    config
        .get("disabled_plugins")
        .and_then(Item::as_array)
        .into_iter()
        .flatten()
        .filter_map(|name| name.as_str())
}

impl Effective {
    /// From 2.1 on, pulls take a list of folders, such as the default, for one name.
    pub fn reads_registries_in(&self, folder: &str) -> bool {
        self.registry_folders.iter().any(|it| it == folder) && (!self.is_v3 || self.registry_folders.len() == 1)
    }

    pub fn parse(dump: &str) -> Result<Self> {
        let dump: DocumentMut = dump
            .parse()
            .ok()
            .context("`containerd config dump` does not print TOML")?;
        let dump = dump.as_item();
        let text = |path: &[&str]| at(dump, path)?.as_str().map(str::to_owned);
        let plugin = if at(dump, &["plugins", RUNTIME_V3]).is_some() {
            RUNTIME_V3
        } else {
            CRI_V2
        };
        let default_runtime = text(&["plugins", plugin, "containerd", "default_runtime_name"]).unwrap_or("runc".into());
        let runtime = at(dump, &["plugins", plugin, "containerd", "runtimes", &default_runtime]);
        let is_runc = runtime.and_then(|runtime| runtime.get("runtime_type")?.as_str()) == Some(RUNC);
        let systemd = runtime.and_then(|runtime| at(runtime, &["options", "SystemdCgroup"])?.as_bool());
        let images = if at(dump, &["plugins", IMAGES_V3]).is_some() {
            IMAGES_V3
        } else {
            CRI_V2
        };
        let folders = text(&["plugins", images, "registry", "config_path"]).unwrap_or_default();
        let entries = |key| {
            at(dump, &["plugins", images, "registry", key])?
                .as_table_like()
                .map(TableLike::iter)
        };
        let has_tls = |(_, config): (_, &Item)| config.get("tls").is_some();
        Ok(Self {
            registry_folders: folders
                .split(':')
                .filter(|it| !it.is_empty())
                .map(|it| it.trim_end_matches('/').to_owned())
                .collect(),
            has_inline_registries: entries("mirrors").into_iter().flatten().next().is_some()
                || entries("configs").into_iter().flatten().any(has_tls),
            driver: is_runc.then(|| driver(systemd == Some(true))),
            default_runtime,
            pause_image: text(&["plugins", IMAGES_V3, "pinned_images", "sandbox"])
                .or_else(|| text(&["plugins", CRI_V2, "sandbox_image"])),
            cri_is_disabled: disabled_plugins(dump).any(|name| ["cri", CRI_V2, RUNTIME_V3, IMAGES_V3].contains(&name)),
            root: text(&["root"]),
            is_v3: plugin == RUNTIME_V3,
        })
    }
}

fn table_at<'a>(table: &'a mut dyn TableLike, path: &[&str]) -> Result<&'a mut dyn TableLike> {
    path.iter().try_fold(table, |table, key| {
        let mut new = Table::new();
        new.set_implicit(true);
        if !table.contains_key(key) {
            table.insert(key, Item::Table(new));
        }
        table
            .get_mut(key)
            .and_then(Item::as_table_like_mut)
            .with_context(|| format!("`{key}` is not a table"))
    })
}

/// The document, ready for sections with full names, and whether it is in version 3 or later.
fn open(config: &str) -> Result<(DocumentMut, bool)> {
    let mut document: DocumentMut = config.parse().ok().context("it is not TOML")?;
    let version = document.get("version").and_then(Item::as_integer);
    if version.is_none_or(|version| version < 2) {
        // Version 1 names plugins by their last word, and ignores sections with the full name.
        let sections = document
            .get("plugins")
            .and_then(Item::as_table_like)
            .into_iter()
            .flat_map(TableLike::iter);
        let mut plugins = sections
            .map(|(name, _)| name)
            .chain(disabled_plugins(document.as_item()));
        ensure!(
            plugins.all(|name| name.contains('.')),
            "it is in version 1 of containerd's format"
        );
        drop(plugins);
        document["version"] = value(2);
    }
    Ok((document, version.is_some_and(|version| version >= 3)))
}

/// A comment beside the old value stays.
fn set(table: &mut dyn TableLike, key: &str, new: impl Into<Value>) {
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            let comment = old.decor().clone();
            *old = new.into();
            *old.decor_mut() = comment;
        }
        None => drop(table.insert(key, value(new))),
    }
}

/// The patterns of the files that it may import, a release's default among them. `None` unless all are plain.
pub fn imports(config: &str) -> Option<Vec<String>> {
    let document: DocumentMut = config.parse().ok()?;
    let own = document
        .get("imports")
        .and_then(Item::as_array)
        .into_iter()
        .flatten()
        .map(Value::as_str);
    let plain = |pattern: Option<&str>| {
        pattern
            .filter(|it| it.starts_with('/') && !it.contains(['[', '\\']) && !it.contains("**"))
            .map(str::to_owned)
    };
    own.chain([Some("/etc/containerd/conf.d/*.toml")]).map(plain).collect()
}

pub fn is_before_v3(config: &str) -> bool {
    !config.is_empty() && open(config).is_ok_and(|(_, is_v3)| !is_v3)
}

pub fn with_registry_folder(config: &str, folder: &str) -> Result<String> {
    let (mut document, is_v3) = open(config)?;
    let path = ["plugins", if is_v3 { IMAGES_V3 } else { CRI_V2 }, "registry"];
    set(table_at(document.as_table_mut(), &path)?, "config_path", folder);
    Ok(document.to_string())
}

pub fn with_pause_image(config: &str, image: &str) -> Result<String> {
    let (mut document, is_v3) = open(config)?;
    let (path, key): (&[&str], _) = if is_v3 {
        (&["plugins", IMAGES_V3, "pinned_images"], "sandbox")
    } else {
        (&["plugins", CRI_V2], "sandbox_image")
    };
    set(table_at(document.as_table_mut(), path)?, key, image);
    Ok(document.to_string())
}

/// For a containerd that is about to be installed. Docker's package comes with CRI off, and Debian's looks for
/// network plugins where none installs itself. containerd 2 reads version 2 too.
pub fn first_config(systemd: bool) -> Result<String> {
    with_driver(&format!("{HEADER}version = 2\n"), "runc", systemd)
}

/// `config` with the cgroup driver of `runtime` set, and all else as it was.
pub fn with_driver(config: &str, runtime: &str, systemd: bool) -> Result<String> {
    let (mut document, is_v3) = open(config)?;
    let plugin = if is_v3 { RUNTIME_V3 } else { CRI_V2 };
    let runtime = table_at(
        document.as_table_mut(),
        &["plugins", plugin, "containerd", "runtimes", runtime],
    )?;
    // containerd 1 replaces the built-in runtime with this table, and then misses the type.
    if !runtime.contains_key("runtime_type") {
        runtime.insert("runtime_type", value(RUNC));
    }
    set(table_at(runtime, &["options"])?, "SystemdCgroup", systemd);
    Ok(document.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_value_changes() {
        let config = |on: bool| {
            format!(
                "# mine\nversion = 3\n[plugins.'{RUNTIME_V3}'.containerd.runtimes.runc]\n  runtime_type = '{RUNC}'\n\
                 [plugins.'{RUNTIME_V3}'.containerd.runtimes.runc.options]\n  # why\n  SystemdCgroup = {on} # so\n"
            )
        };
        assert_eq!(with_driver(&config(false), "runc", true).unwrap(), config(true));
    }

    #[test]
    fn each_shape_of_file_ends_with_the_driver_set() {
        let inline = format!("version = 2\nplugins.'{CRI_V2}'.containerd = {{ snapshotter = 'native' }}\n");
        for config in ["", "version = 3\n", "root = '/x'\n[debug]\nlevel = 'info'\n", &inline] {
            let mended = with_driver(config, "runc", true).unwrap();
            assert_eq!(Effective::parse(&mended).unwrap().driver, Some("systemd"), "{mended}");
            assert!(mended.contains("version = "), "{mended}");
        }
    }

    #[test]
    fn the_pause_image_and_the_registries_folder_are_set_in_both_versions() {
        for config in [first_config(true).unwrap().as_str(), "version = 3\n"] {
            let mended = with_registry_folder(&with_pause_image(config, "a/pause:1").unwrap(), "/b/:/c").unwrap();
            let effective = Effective::parse(&mended).unwrap();
            assert_eq!(
                (effective.pause_image.unwrap(), effective.registry_folders.join(" ")),
                ("a/pause:1".into(), "/b /c".into())
            );
            assert!(
                !effective.has_inline_registries && mended.starts_with(config.lines().next().unwrap()),
                "{mended}"
            );
        }
        for inline in ["mirrors.a]", "configs.a.tls]"] {
            assert!(
                Effective::parse(&format!("[plugins.'{CRI_V2}'.registry.{inline}"))
                    .unwrap()
                    .has_inline_registries
            );
        }
    }

    #[test]
    fn only_containerd_1_is_trusted_with_a_list_of_folders() {
        let reads = |config: &str, folders: &str| {
            let config = with_registry_folder(&with_driver(config, "runc", true).unwrap(), folders).unwrap();
            Effective::parse(&config).unwrap().reads_registries_in("/a")
        };
        assert!(reads("version = 2", "/a:/b") && reads("version = 3", "/a/"));
        assert!(!reads("version = 3", "/a:/b") && !reads("version = 2", "/b"));
        assert_eq!(
            ["version = 2", "version = 3", ""].map(is_before_v3),
            [true, false, false]
        );
    }

    #[test]
    fn a_file_that_version_2_would_break_is_left_alone() {
        for config in [
            "[plugins.cri]\nsandbox_image = 'x'\n",
            "disabled_plugins = ['cri']\n",
            "not toml",
        ] {
            assert!(with_driver(config, "runc", true).is_err(), "{config}");
        }
    }
}
