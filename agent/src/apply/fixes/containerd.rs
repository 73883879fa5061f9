//! containerd's settings: the cgroup driver, the mirrors, the proxy and the pause image.

use anyhow::Result;
use joinwright_model::bundle::Kind;
use joinwright_model::paths::{PROXY, PROXY_DROP_IN, REGISTRY_MIRRORS};

use crate::apply::{Change, Work};
use crate::facts::kubelet::short_name;
use crate::facts::{Fact, Facts};
use crate::host::containerd;
use crate::host::containerd::Effective;
use crate::host::entry::Entry;
use crate::host::files;

const DOCKERS: &str = "/etc/docker/certs.d";

struct Draft<'a> {
    path: String,
    text: Vec<u8>,
    notes: &'a mut Vec<String>,
}

impl Draft<'_> {
    /// Returns whether it could. `setting` is what the user is left to set otherwise.
    fn edit(&mut self, setting: &str, edit: impl FnOnce(&str) -> Result<String>) -> bool {
        let why = match std::str::from_utf8(&self.text)
            .map_err(anyhow::Error::from)
            .and_then(edit)
        {
            Ok(new) if new.as_bytes() != self.text => {
                self.text = new.into_bytes();
                return true;
            }
            Ok(_) => "a file that it imports overrides it".to_owned(),
            Err(error) => error.to_string(),
        };
        self.notes.push(format!(
            "Set containerd's {setting} by hand. {} is left alone: {why}.",
            self.path
        ));
        false
    }
}

fn has_file_within(facts: &Facts, folder: &str) -> bool {
    facts
        .expected
        .bundle_files()
        .iter()
        .any(|file| file.path.is_within(folder))
}

/// Returns whether containerd has to restart for it.
fn cgroup_driver(facts: &Facts, effective: &Effective, may_restart: bool, draft: &mut Draft<'_>) -> Fact<bool> {
    let (running, wanted) = (facts.runtime().ok(), facts.kubelet()?.settings.cgroup_driver.as_str());
    let other = running
        .and_then(|runtime| runtime.driver())
        .filter(|live| *live != wanted);
    // Such a kubelet has taken up the runtime's driver, and changing it would strand the pods that run.
    if !may_restart
        && running.is_some_and(|runtime| runtime.told_driver.is_some())
        && facts.host_needs().asks_runtime_for_driver
    {
        draft.notes.extend(other.map(|live| {
            format!(
                "containerd and the kubelet use {live}. For {wanted}, drain the node and apply with --restart-runtime."
            )
        }));
        return Ok(false);
    }
    let set = |text: &str| containerd::with_driver(text, &effective.default_runtime, wanted == "systemd");
    if effective.driver.is_some_and(|driver| driver != wanted)
        && !draft.edit(&format!("cgroup driver to {wanted}"), set)
    {
        return Ok(false);
    }
    draft.notes.extend(other.filter(|_| !may_restart).map(|live| {
        format!("containerd uses {live} until it restarts. Drain the node, then apply with --restart-runtime.")
    }));
    Ok(other.is_some() && may_restart)
}

fn mirrors(facts: &Facts, effective: &Effective, draft: &mut Draft<'_>) -> bool {
    if !has_file_within(facts, REGISTRY_MIRRORS) || effective.reads_registries_in(REGISTRY_MIRRORS) {
        return false;
    }
    draft.edit(
        &format!("config_path to {REGISTRY_MIRRORS}, for the registry mirrors,"),
        |text| {
            // The default names Docker's folder too, which few hosts have.
            let is_spare = |folder: &String| {
                folder == REGISTRY_MIRRORS || (folder == DOCKERS && files::names(folder).is_ok_and(|it| it.is_empty()))
            };
            anyhow::ensure!(
                effective.registry_folders.iter().all(is_spare),
                "it names another folder"
            );
            anyhow::ensure!(
                !effective.has_inline_registries,
                "it has mirrors or TLS settings, which rule out a folder"
            );
            containerd::with_registry_folder(text, REGISTRY_MIRRORS)
        },
    )
}

/// Only in a config that we began: any other may name its own on purpose.
fn pause_image(facts: &Facts, effective: &Effective, draft: &mut Draft<'_>) -> bool {
    if facts.expected.has_joined() || !draft.text.starts_with(containerd::HEADER.as_bytes()) {
        return false;
    }
    let wanted = facts
        .wanted_images()
        .into_iter()
        .flatten()
        .find(|image| short_name(image) == "pause");
    wanted
        .filter(|wanted| effective.pause_image.as_ref() != Some(wanted))
        .is_some_and(|image| {
            draft.edit(&format!("pause image to {image}"), |text| {
                containerd::with_pause_image(text, image)
            })
        })
}

pub fn plan(facts: &Facts, may_restart: bool, work: &mut Work) -> Fact<()> {
    // Before the join, a stopped containerd is set up all the same. One beside another runtime is not ours.
    if let Some(other) = facts.runtime().ok().filter(|runtime| !runtime.is_containerd()) {
        let is_for_containerd = has_file_within(facts, REGISTRY_MIRRORS) || has_file_within(facts, PROXY_DROP_IN);
        work.notes.extend(
            is_for_containerd.then(|| format!("Set the proxy and the registry mirrors for {} by hand.", other.name)),
        );
        return Ok(());
    }
    let Some(config) = facts.containerd()? else {
        return Ok(());
    };
    let Some(effective) = config
        .effective
        .as_ref()
        .ok()
        .filter(|effective| !effective.cri_is_disabled)
    else {
        return Ok(());
    };
    let path = files::real_path(&config.file.path);
    let old = Entry::read(&path)?;
    let mut draft = Draft {
        path,
        text: old.content().unwrap_or_default().to_vec(),
        notes: &mut work.notes,
    };
    let for_driver = cgroup_driver(facts, effective, may_restart, &mut draft)?;
    let for_images = mirrors(facts, effective, &mut draft) | pause_image(facts, effective, &mut draft);
    let Draft { path, text, .. } = draft;
    if text != old.content().unwrap_or_default() {
        work.put(&path, Kind::Config, old.edited(text))?;
    }
    let is_proxy = |change: &Change| matches!(change, Change::File { path, old, new, .. } if [PROXY, PROXY_DROP_IN].contains(&path.as_str()) && old.content() != new.content());
    match (
        for_driver || for_images || work.changes.iter().any(is_proxy),
        may_restart,
    ) {
        (true, true) => work.changes.push(Change::RestartContainerd),
        (true, false) => work
            .notes
            .push("containerd takes up its proxy and its mirrors at `systemctl restart containerd`.".to_owned()),
        (false, _) => {}
    }
    Ok(())
}
