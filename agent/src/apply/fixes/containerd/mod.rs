//! Plans the edits to containerd's config, and the restart that those edits or a change of the HTTP proxy need.

/// Edits the config in memory.
mod editor;
/// The edits that a package's stock config needs before the join.
mod stock_config;

use anyhow::{Result, bail};
use joinwright_model::bundle::FileKind;
use joinwright_model::paths::{PROXY_DROP_IN, PROXY_ENV, REGISTRY_MIRRORS};

use crate::apply::change::Change;
use crate::apply::change_set::ChangeSet;
use crate::facts::{FactResult, Facts};
use crate::host::containerd::{self, EffectiveConfig};
use crate::host::file_state::FileState;
use crate::host::files;
use editor::ConfigEditor;

const DOCKER_CERTS_FOLDER: &str = "/etc/docker/certs.d";

/// Plans the edits to containerd's config, and its restart. Without `may_restart`, the restart is left to the user.
pub fn plan(facts: &Facts, may_restart: bool, change_set: &mut ChangeSet) -> FactResult<()> {
    // containerd is left alone if another runtime is running. If none is, a stopped containerd is still configured.
    if let Ok(runtime) = facts.runtime()
        && !runtime.is_containerd()
    {
        if bundle_has_path(facts, REGISTRY_MIRRORS) || bundle_has_path(facts, PROXY_DROP_IN) {
            let note = format!("Set the proxy and the registry mirrors for {} by hand.", runtime.name);
            change_set.notes.push(note);
        }
        return Ok(());
    }
    let Some(config) = facts.containerd_config()? else {
        return Ok(());
    };
    // The effective config is the file combined with its imports and with containerd's defaults.
    let Ok(effective) = &config.effective else {
        return Ok(());
    };

    let path = files::resolve_symlink(&config.file.path);
    let config_file = FileState::read(&path)?;
    let old_content = config_file.content().unwrap_or_default();
    let mut editor = ConfigEditor {
        path: &path,
        content: old_content.to_vec(),
        notes: &mut change_set.notes,
    };
    let mut effective = effective.clone();
    let mut program_links = Vec::new();
    if !facts.expected.has_joined() {
        program_links = stock_config::edit(facts, &mut effective, &mut editor)?;
    }
    if effective.cri_is_disabled {
        return Ok(());
    }
    let effective = &effective;
    let changed_stock_config = editor.content != old_content;
    let driver_needs_restart = edit_cgroup_driver(facts, effective, may_restart, &mut editor)?;
    let changed_mirrors = edit_mirrors(facts, effective, &mut editor);
    let new_content = editor.content;
    if new_content != old_content {
        change_set.plan_file(&path, FileKind::Config, config_file.with_content(new_content))?;
    }
    for (link_path, link) in program_links {
        change_set.plan_file(&link_path, FileKind::Config, link)?;
    }

    let changed_proxy = change_set.changes.iter().any(changes_proxy);
    if driver_needs_restart || changed_mirrors || changed_stock_config || changed_proxy {
        plan_restart(may_restart, change_set);
    }
    Ok(())
}

fn plan_restart(may_restart: bool, change_set: &mut ChangeSet) {
    if may_restart {
        change_set.changes.push(Change::RestartContainerd);
    } else {
        change_set.leaves_containerd_restart = true;
    }
}

/// Sets containerd's cgroup driver to the kubelet's. Returns whether containerd is to be restarted for that.
fn edit_cgroup_driver(
    facts: &Facts,
    effective: &EffectiveConfig,
    may_restart: bool,
    editor: &mut ConfigEditor<'_>,
) -> FactResult<bool> {
    let runtime = facts.runtime().ok();
    let wanted_driver = facts.kubelet_config()?.settings.cgroup_driver.as_str();
    let running_driver = runtime.and_then(|runtime| runtime.cgroup_driver());
    let wrong_driver = running_driver.filter(|driver| *driver != wanted_driver);

    // If the kubelet takes its driver from the runtime, the two already agree, and a change of driver would cost the
    // node its running pods.
    let runtime_reports_driver = runtime.is_some_and(|runtime| runtime.reported_cgroup_driver.is_some());
    if !may_restart && runtime_reports_driver && facts.host_requirements().uses_runtime_cgroup_driver {
        if let Some(wrong_driver) = wrong_driver {
            editor.notes.push(format!(
                "containerd and the kubelet use the {wrong_driver} cgroup driver. To switch to {wanted_driver}, drain \
                 the node, and then run `joinwright-agent apply BUNDLE --restart-runtime`."
            ));
        }
        return Ok(false);
    }

    if effective.cgroup_driver.is_some_and(|driver| driver != wanted_driver) {
        let is_edited = editor.try_edit(&format!("cgroup driver to {wanted_driver}"), |text| {
            containerd::with_cgroup_driver(text, &effective.default_runtime, wanted_driver == "systemd")
        });
        if !is_edited {
            return Ok(false);
        }
    }

    let Some(wrong_driver) = wrong_driver else {
        return Ok(false);
    };
    if !may_restart {
        editor.notes.push(format!(
            "containerd uses the {wrong_driver} cgroup driver until it restarts. Drain the node, and then run \
             `joinwright-agent apply BUNDLE --restart-runtime`."
        ));
    }
    Ok(may_restart)
}

/// Points containerd's `config_path` at the folder of the bundle's registry mirrors. Returns whether it did.
fn edit_mirrors(facts: &Facts, effective: &EffectiveConfig, editor: &mut ConfigEditor<'_>) -> bool {
    if !bundle_has_path(facts, REGISTRY_MIRRORS) || effective.uses_registry_folder(REGISTRY_MIRRORS) {
        return false;
    }
    let setting = format!("config_path to {REGISTRY_MIRRORS}, for the registry mirrors,");
    editor.try_edit(&setting, |text| set_config_path(text, effective))
}

/// Returns the config with the new `config_path`. Fails if the administrator has configured registries in another way.
fn set_config_path(config_text: &str, effective: &EffectiveConfig) -> Result<String> {
    if !effective
        .registry_folders
        .iter()
        .all(|folder| is_replaceable_registry_folder(folder))
    {
        bail!("its config_path names another folder");
    }
    if effective.has_inline_registries {
        bail!("it has its own mirrors or TLS settings for registries, which cannot be combined with config_path");
    }
    containerd::with_registry_folder(config_text, REGISTRY_MIRRORS)
}

/// Whether the bundle's folder can replace `folder` in `config_path` without losing any registry's settings.
///
/// containerd's default `config_path` also names Docker's folder, which few hosts have.
fn is_replaceable_registry_folder(folder: &str) -> bool {
    if folder == DOCKER_CERTS_FOLDER {
        return files::list_names(folder).is_ok_and(|names| names.is_empty());
    }
    folder == REGISTRY_MIRRORS
}

/// Whether the change is to the content of a file that sets containerd's proxy.
fn changes_proxy(change: &Change) -> bool {
    let Change::File { path, old, new, .. } = change else {
        return false;
    };
    (path == PROXY_ENV || path == PROXY_DROP_IN) && old.content() != new.content()
}

/// Whether the bundle has a file at `path` or below it.
fn bundle_has_path(facts: &Facts, path: &str) -> bool {
    let bundle_files = facts.expected.bundle_files();
    bundle_files.iter().any(|file| file.path.is_within(path))
}
