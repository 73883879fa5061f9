//! Parses and edits containerd's config.toml, in versions 2 and 3 of its format.
//!
//! An edit changes one setting, and keeps the rest of the file with its comments.

use anyhow::{Context, Result, ensure};
use toml_edit::{DocumentMut, Item, Table, TableLike, Value, value};

/// The default path of the config file.
pub const CONFIG_PATH: &str = "/etc/containerd/config.toml";
/// The first line of a config file that `bootstrap` has created.
pub const GENERATED_HEADER: &str = "# Begun by `joinwright-agent bootstrap`. You may edit it.\n";
/// The config files that some releases of containerd import by default.
const DEFAULT_IMPORT: &str = "/etc/containerd/conf.d/*.toml";

/// In version 2, one plugin has all the CRI settings. Version 3 divides them between a runtime plugin and an images
/// plugin.
const CRI_PLUGIN_V2: &str = "io.containerd.grpc.v1.cri";
const RUNTIME_PLUGIN_V3: &str = "io.containerd.cri.v1.runtime";
const IMAGES_PLUGIN_V3: &str = "io.containerd.cri.v1.images";
/// The names in `disabled_plugins` that turn CRI off.
const CRI_PLUGIN_NAMES: [&str; 4] = ["cri", CRI_PLUGIN_V2, RUNTIME_PLUGIN_V3, IMAGES_PLUGIN_V3];
/// The `runtime_type` of runc.
const RUNC_SHIM: &str = "io.containerd.runc.v2";

/// Returns the name of the cgroup driver that a value of `SystemdCgroup` selects.
pub fn cgroup_driver_name(systemd_cgroup: bool) -> &'static str {
    if systemd_cgroup { "systemd" } else { "cgroupfs" }
}

/// The settings that containerd would use if it were started now, from `containerd config dump`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EffectiveConfig {
    /// The cgroup driver of the default runtime. `None` if that runtime does not use runc's shim, whose options are the
    /// only ones known here.
    pub cgroup_driver: Option<&'static str>,
    /// The name of the default runtime, usually `runc`.
    pub default_runtime: String,
    pub pause_image: Option<String>,
    pub cri_is_disabled: bool,
    /// The folder in which containerd stores images and containers.
    pub root: Option<String>,
    /// The folders in `registry.config_path`, which hold a hosts.toml for each registry.
    pub registry_folders: Vec<String>,
    /// Whether registry mirrors or TLS settings are in the config itself. containerd then rejects a `config_path`.
    pub has_inline_registries: bool,
    /// Whether the dump is in version 3, which means that containerd 2 or later printed it.
    pub is_v3: bool,
}

impl EffectiveConfig {
    /// Parses the output of `containerd config dump`.
    pub fn parse(dump: &str) -> Result<Self> {
        let document: DocumentMut = dump
            .parse()
            .ok()
            .context("the output of `containerd config dump` is not valid TOML")?;
        let config = document.as_item();

        let is_v3 = find_item(config, &["plugins", RUNTIME_PLUGIN_V3]).is_some();
        let runtime_plugin = runtime_plugin_name(is_v3);
        let images_plugin = images_plugin_name(find_item(config, &["plugins", IMAGES_PLUGIN_V3]).is_some());

        let default_runtime = find_string(
            config,
            &["plugins", runtime_plugin, "containerd", "default_runtime_name"],
        )
        .unwrap_or("runc".to_owned());
        let runtime = find_item(
            config,
            &["plugins", runtime_plugin, "containerd", "runtimes", &default_runtime],
        );
        let registry = find_item(config, &["plugins", images_plugin, "registry"]);
        let pause_image = find_string(config, &["plugins", IMAGES_PLUGIN_V3, "pinned_images", "sandbox"])
            .or_else(|| find_string(config, &["plugins", CRI_PLUGIN_V2, "sandbox_image"]));

        Ok(Self {
            cgroup_driver: runtime.and_then(runc_cgroup_driver),
            default_runtime,
            pause_image,
            cri_is_disabled: disabled_plugins(config).any(|name| CRI_PLUGIN_NAMES.contains(&name)),
            root: find_string(config, &["root"]),
            registry_folders: registry.map(registry_folders).unwrap_or_default(),
            has_inline_registries: registry.is_some_and(has_inline_registries),
            is_v3,
        })
    }

    /// Whether image pulls use the hosts.toml files in `folder`.
    ///
    /// With version 3, `folder` must be the only folder in `config_path`. From containerd 2.1 on, a pull mistakes a
    /// list of folders, even the default list, for the name of one folder.
    pub fn uses_registry_folder(&self, folder: &str) -> bool {
        let is_listed = self.registry_folders.iter().any(|listed| listed == folder);
        is_listed && (!self.is_v3 || self.registry_folders.len() == 1)
    }
}

fn runtime_plugin_name(is_v3: bool) -> &'static str {
    if is_v3 { RUNTIME_PLUGIN_V3 } else { CRI_PLUGIN_V2 }
}

fn images_plugin_name(is_v3: bool) -> &'static str {
    if is_v3 { IMAGES_PLUGIN_V3 } else { CRI_PLUGIN_V2 }
}

/// Follows `keys` through nested tables.
fn find_item<'a>(item: &'a Item, keys: &[&str]) -> Option<&'a Item> {
    keys.iter().try_fold(item, |item, key| item.get(key))
}

fn find_string(item: &Item, keys: &[&str]) -> Option<String> {
    find_item(item, keys)?.as_str().map(str::to_owned)
}

/// Returns the entries of the table `key`, or nothing if there is no such table.
fn table_entries<'a>(item: &'a Item, key: &str) -> impl Iterator<Item = (&'a str, &'a Item)> + use<'a> {
    let table = item.get(key).and_then(Item::as_table_like);
    table.into_iter().flat_map(TableLike::iter)
}

/// Returns the values of the array `key`, or nothing if there is no such array.
fn array_values<'a>(item: &'a Item, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    item.get(key).and_then(Item::as_array).into_iter().flatten()
}

fn disabled_plugins(config: &Item) -> impl Iterator<Item = &str> {
    array_values(config, "disabled_plugins").filter_map(Value::as_str)
}

/// Returns the cgroup driver of a runtime's table, if the runtime uses runc's shim.
fn runc_cgroup_driver(runtime: &Item) -> Option<&'static str> {
    if runtime.get("runtime_type")?.as_str()? != RUNC_SHIM {
        return None;
    }
    let systemd_cgroup = find_item(runtime, &["options", "SystemdCgroup"]).and_then(Item::as_bool);
    Some(cgroup_driver_name(systemd_cgroup == Some(true)))
}

fn registry_folders(registry: &Item) -> Vec<String> {
    let config_path = find_string(registry, &["config_path"]).unwrap_or_default();
    config_path
        .split(':')
        .filter(|folder| !folder.is_empty())
        .map(|folder| folder.trim_end_matches('/').to_owned())
        .collect()
}

fn has_inline_registries(registry: &Item) -> bool {
    let has_mirrors = table_entries(registry, "mirrors").next().is_some();
    has_mirrors || table_entries(registry, "configs").any(|(_, settings)| settings.get("tls").is_some())
}

/// Returns the patterns of the files that `config` may import, including the default import of some releases.
///
/// Returns `None` if the config is not valid TOML, or if an import is relative or has `[`, `\` or `**` in it.
pub fn import_patterns(config: &str) -> Option<Vec<String>> {
    let document: DocumentMut = config.parse().ok()?;
    let mut patterns = Vec::new();
    for import in array_values(document.as_item(), "imports") {
        let pattern = import.as_str()?;
        if !pattern.starts_with('/') || pattern.contains(['[', '\\']) || pattern.contains("**") {
            return None;
        }
        patterns.push(pattern.to_owned());
    }
    patterns.push(DEFAULT_IMPORT.to_owned());
    Some(patterns)
}

/// Whether `config` is in a format version before 3. Returns false for an empty file, and for one that cannot be
/// edited.
pub fn is_before_v3(config: &str) -> bool {
    !config.is_empty() && ConfigEditor::parse(config).is_ok_and(|editor| !editor.is_v3)
}

/// Returns the config file for a containerd that is about to be installed. It is in version 2, which containerd 2 also
/// reads.
///
/// The packages' own files do not work: Docker's disables CRI, and Debian's looks for CNI plugins in a folder to which
/// no plugin is installed.
pub fn initial_config(systemd_cgroup: bool) -> Result<String> {
    with_cgroup_driver(&format!("{GENERATED_HEADER}version = 2\n"), "runc", systemd_cgroup)
}

/// Returns `config` with `SystemdCgroup` set for the runtime `runtime_name`.
pub fn with_cgroup_driver(config: &str, runtime_name: &str, systemd_cgroup: bool) -> Result<String> {
    let mut editor = ConfigEditor::parse(config)?;
    let plugin = runtime_plugin_name(editor.is_v3);
    let runtime = editor.table(&["plugins", plugin, "containerd", "runtimes", runtime_name])?;
    // containerd 1 replaces its built-in runtime with this table instead of merging them, so the table needs a type.
    if !runtime.contains_key("runtime_type") {
        runtime.insert("runtime_type", value(RUNC_SHIM));
    }
    let options = get_or_create_table(runtime, "options")?;
    set_value(options, "SystemdCgroup", systemd_cgroup);
    Ok(editor.document.to_string())
}

/// Returns `config` with the registries' `config_path` set to `folder`.
pub fn with_registry_folder(config: &str, folder: &str) -> Result<String> {
    let mut editor = ConfigEditor::parse(config)?;
    let plugin = images_plugin_name(editor.is_v3);
    let registry = editor.table(&["plugins", plugin, "registry"])?;
    set_value(registry, "config_path", folder);
    Ok(editor.document.to_string())
}

/// Returns `config` with the pause (sandbox) image set to `image`.
pub fn with_pause_image(config: &str, image: &str) -> Result<String> {
    let mut editor = ConfigEditor::parse(config)?;
    if editor.is_v3 {
        let pinned_images = editor.table(&["plugins", IMAGES_PLUGIN_V3, "pinned_images"])?;
        set_value(pinned_images, "sandbox", image);
    } else {
        let cri = editor.table(&["plugins", CRI_PLUGIN_V2])?;
        set_value(cri, "sandbox_image", image);
    }
    Ok(editor.document.to_string())
}

/// A config file that is being edited.
struct ConfigEditor {
    document: DocumentMut,
    /// Whether the file is in version 3 or later. Otherwise it is in version 2.
    is_v3: bool,
}

impl ConfigEditor {
    /// Parses a config file. A file in version 1, or without a version, is upgraded to version 2. That fails if it
    /// would change the file's meaning.
    ///
    /// Version 1 cannot be edited as it is, because containerd then ignores the sections that an edit adds, which have
    /// a plugin's full name.
    fn parse(config: &str) -> Result<Self> {
        let mut document: DocumentMut = config.parse().ok().context("it is not valid TOML")?;
        let version = document.get("version").and_then(Item::as_integer).unwrap_or(1);
        if version < 2 {
            ensure!(
                !uses_short_plugin_names(document.as_item()),
                "it is in version 1 of containerd's format"
            );
            document["version"] = value(2);
        }
        Ok(Self {
            document,
            is_v3: version >= 3,
        })
    }

    /// Follows `keys` through nested tables, and creates those that are missing.
    fn table(&mut self, keys: &[&str]) -> Result<&mut dyn TableLike> {
        let mut table: &mut dyn TableLike = self.document.as_table_mut();
        for key in keys {
            table = get_or_create_table(table, key)?;
        }
        Ok(table)
    }
}

/// Whether the config names a plugin as version 1 does, by only the last part of its name, such as `cri`.
fn uses_short_plugin_names(config: &Item) -> bool {
    let section_names = table_entries(config, "plugins").map(|(name, _)| name);
    section_names
        .chain(disabled_plugins(config))
        .any(|name| !name.contains('.'))
}

fn get_or_create_table<'a>(parent: &'a mut dyn TableLike, key: &str) -> Result<&'a mut dyn TableLike> {
    if !parent.contains_key(key) {
        let mut table = Table::new();
        // An implicit table gets no `[header]` line unless it has values of its own.
        table.set_implicit(true);
        parent.insert(key, Item::Table(table));
    }
    parent
        .get_mut(key)
        .and_then(Item::as_table_like_mut)
        .with_context(|| format!("`{key}` is not a table"))
}

/// Sets `key`, and keeps any comment beside its old value.
fn set_value(table: &mut dyn TableLike, key: &str, new_value: impl Into<Value>) {
    let Some(existing) = table.get_mut(key).and_then(Item::as_value_mut) else {
        table.insert(key, value(new_value));
        return;
    };
    let comments = existing.decor().clone();
    *existing = new_value.into();
    *existing.decor_mut() = comments;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn setting_the_driver_changes_only_its_value() {
        let config = |systemd_cgroup: bool| {
            format!(
                "# mine\nversion = 3\n\
                 [plugins.'{RUNTIME_PLUGIN_V3}'.containerd.runtimes.runc]\n  runtime_type = '{RUNC_SHIM}'\n\
                 [plugins.'{RUNTIME_PLUGIN_V3}'.containerd.runtimes.runc.options]\n  # why\n  \
                 SystemdCgroup = {systemd_cgroup} # so\n"
            )
        };
        assert_eq!(with_cgroup_driver(&config(false), "runc", true).unwrap(), config(true));
    }

    #[test]
    fn the_driver_can_be_set_in_files_of_any_layout() {
        let inline = format!("version = 2\nplugins.'{CRI_PLUGIN_V2}'.containerd = {{ snapshotter = 'native' }}\n");
        for config in ["", "version = 3\n", "root = '/x'\n[debug]\nlevel = 'info'\n", &inline] {
            let edited = with_cgroup_driver(config, "runc", true).unwrap();
            assert_eq!(
                EffectiveConfig::parse(&edited).unwrap().cgroup_driver,
                Some("systemd"),
                "{edited}"
            );
            assert!(edited.contains("version = "), "{edited}");
        }
    }

    #[test]
    fn the_pause_image_and_the_registry_folder_are_set_in_both_versions() {
        for config in [initial_config(true).unwrap().as_str(), "version = 3\n"] {
            let edited = with_pause_image(config, "a/pause:1").unwrap();
            let edited = with_registry_folder(&edited, "/b/:/c").unwrap();
            assert!(edited.starts_with(config.lines().next().unwrap()), "{edited}");

            let effective = EffectiveConfig::parse(&edited).unwrap();
            assert_eq!(effective.pause_image.unwrap(), "a/pause:1");
            assert_eq!(effective.registry_folders, ["/b", "/c"]);
            assert!(!effective.has_inline_registries, "{edited}");
        }
    }

    #[test]
    fn mirrors_and_tls_settings_count_as_inline_registries() {
        for table in ["mirrors.a", "configs.a.tls"] {
            let dump = format!("[plugins.'{CRI_PLUGIN_V2}'.registry.{table}]");
            assert!(EffectiveConfig::parse(&dump).unwrap().has_inline_registries);
        }
    }

    #[test]
    fn a_list_of_registry_folders_works_only_before_version_3() {
        let uses_folder_a = |config: &str, config_path: &str| {
            let config = with_cgroup_driver(config, "runc", true).unwrap();
            let config = with_registry_folder(&config, config_path).unwrap();
            EffectiveConfig::parse(&config).unwrap().uses_registry_folder("/a")
        };
        assert!(uses_folder_a("version = 2", "/a:/b"));
        assert!(uses_folder_a("version = 3", "/a/"));
        assert!(!uses_folder_a("version = 3", "/a:/b"));
        assert!(!uses_folder_a("version = 2", "/b"));
    }

    #[test]
    fn an_empty_file_is_not_an_old_version() {
        assert!(is_before_v3("version = 2"));
        assert!(!is_before_v3("version = 3"));
        assert!(!is_before_v3(""));
    }

    #[test]
    fn a_file_that_is_invalid_or_that_version_2_would_break_is_not_edited() {
        for config in [
            "[plugins.cri]\nsandbox_image = 'x'\n",
            "disabled_plugins = ['cri']\n",
            "not toml",
        ] {
            assert!(with_cgroup_driver(config, "runc", true).is_err(), "{config}");
        }
    }
}
