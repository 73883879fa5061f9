//! Works out which keys of the cluster file caused the differences between a node's old and new files.
//!
//! A bundle's node.json (its `Manifest`) holds the list of its files, and the node's settings, called its "plan".

use std::collections::BTreeMap;
use std::net::IpAddr;

use joinwright_common::sha256_hex;
use joinwright_model::bundle::{FileKind, MANIFEST_FILE, Manifest};
use joinwright_model::{immutable, paths};

use super::kubeadm_files::KubeadmComparison;
use super::node_changes::{NodeChanges, changed_digest};
use crate::output::file_change::FileChange;
use crate::render::templates::Templates;
use crate::render::{BundleFiles, render_files_from_plan_alone};

/// In etcd.conf, the lines from `etcd.settings` follow this comment.
const ETCD_SETTINGS_COMMENT: &str = "# From etcd.settings";

/// Records the settings that caused the files to change, and lists each file with a difference that no setting
/// explains.
///
/// `changed_files` is keyed by the files' paths on the host.
pub fn explain_differences(
    old: &Manifest,
    new: &Manifest,
    changed_files: &BTreeMap<String, &FileChange>,
    templates: &Templates,
    changes: &mut NodeChanges,
) {
    let comparison = FileComparison {
        old,
        new,
        files_from_old_plan: render_files_from_plan_alone(&old.plan, templates).unwrap_or_default(),
        files_from_new_plan: render_files_from_plan_alone(&new.plan, templates).unwrap_or_default(),
    };
    for (path, change) in changed_files {
        let is_explained =
            comparison.is_caused_by_render(path, change) && comparison.explain_file(path, change, changes);
        if !is_explained {
            changes.add_unexplained_file(path);
        }
    }

    // node.json may also say something new about a file whose content stays, such as its owner.
    let [old_entries, new_entries] = [old, new].map(|manifest| {
        let entries = manifest.files.iter();
        entries.filter(|file| !changed_files.contains_key(file.path.as_str()))
    });
    if !old_entries.eq(new_entries) {
        changes.add_unexplained_file(MANIFEST_FILE);
    }
}

/// Compares a node's old and new files. Each `explain_` method returns whether the whole difference in the file is
/// accounted for.
struct FileComparison<'a> {
    old: &'a Manifest,
    new: &'a Manifest,
    /// The files that depend on nothing but the plan, rendered again from the old plan.
    files_from_old_plan: BundleFiles,
    files_from_new_plan: BundleFiles,
}

impl FileComparison<'_> {
    /// Whether the content changes, and the file on disk is what the previous render wrote.
    fn is_caused_by_render(&self, path: &str, change: &FileChange) -> bool {
        let recorded_checksum = self.old.file(path).map(|file| &file.sha256);
        let actual_checksum = change.old.as_deref().map(sha256_hex);
        change.old != change.new && actual_checksum.as_ref() == recorded_checksum
    }

    fn explain_file(&self, path: &str, change: &FileChange, changes: &mut NodeChanges) -> bool {
        // Some files are rendered from the plan alone. If the old plan reproduces the old file, the difference is
        // caused by a change of plan, which the module `plan` explains.
        if self.files_from_old_plan.content_of(path).is_some() || self.files_from_new_plan.content_of(path).is_some() {
            return self.files_from_old_plan.content_of(path) == change.old.as_deref();
        }
        if let Some(key) = self.key_that_names(path) {
            changes.add_setting(key);
            return true;
        }
        // A worker's certificate states its labels and taints, whose change the module `plan` explains.
        if path == paths::AGENT_CERT {
            let [old, new] = [&self.old.plan, &self.new.plan];
            let has_same_key = self.old.file(paths::AGENT_KEY) == self.new.file(paths::AGENT_KEY);
            return has_same_key
                && new.node.roles.is_worker_only()
                && (old.labels != new.labels || old.taints != new.taints);
        }
        if path == paths::PROXY_ENV {
            return self.explain_proxy(change, changes);
        }
        if path == paths::ETCD_CONF {
            return self.explain_etcd_conf(change);
        }

        // The files below exist only on a node with a kubelet. If the node gains or loses its kubelet, that alone adds
        // or removes them, so no setting is named.
        if self.old.plan.node.roles.runs_kubelet() != self.new.plan.node.roles.runs_kubelet() {
            return false;
        }
        let kubeadm = KubeadmComparison {
            old: &self.old.plan,
            new: &self.new.plan,
            token_setting_changed: self.token_setting_changed(),
        };
        match path {
            paths::PROXY_DROP_IN => self.is_added_or_removed(paths::PROXY_ENV),
            paths::BOOTSTRAP_TOKEN if kubeadm.token_setting_changed => {
                changes.add_setting("kubernetes.bootstrapToken");
                true
            }
            paths::KUBEADM_CONFIG | paths::KUBEADM_REJOIN | paths::KUBEADM_SETTINGS => {
                kubeadm.explain_config(change, changes)
            }
            _ if path.starts_with(paths::KUBEADM_PATCHES) => kubeadm.explain_kubelet_patch(change, changes),
            _ => explain_registry_mirrors(path, change, changes),
        }
    }

    /// Returns the key of the cluster file from which one of the user's files or manifests comes.
    fn key_that_names(&self, path: &str) -> Option<&'static str> {
        let mut addons = self.new.plan.addons.iter().chain(&self.old.plan.addons);
        if let Some(addon) = addons.find(|addon| addon.path.as_str() == path) {
            return Some(if addon.is_cni { "network.cni.manifest" } else { "addons" });
        }
        let file = self.new.file(path).or(self.old.file(path))?;
        matches!(file.kind, FileKind::Custom | FileKind::CustomSecret).then_some("files")
    }

    fn is_added_or_removed(&self, path: &str) -> bool {
        self.old.file(path).is_some() != self.new.file(path).is_some()
    }

    fn token_setting_changed(&self) -> bool {
        // Earlier releases of joinwright put a token in every bundle, regardless of `kubernetes.bootstrapToken`. Their
        // plans can be recognised because they record no immutable settings.
        let is_from_earlier_release = self.old.plan.immutable.is_empty();
        !is_from_earlier_release && self.is_added_or_removed(paths::BOOTSTRAP_TOKEN)
    }

    fn explain_proxy(&self, change: &FileChange, changes: &mut NodeChanges) -> bool {
        if lines_differ(change, "http_proxy=") || lines_differ(change, "https_proxy=") {
            changes.add_setting("proxy");
            return true;
        }

        // Besides proxy.noProxy, `no_proxy` holds the subnets, the endpoint, the DNS domain and download servers.
        let old = &self.old.plan;
        let new = &self.new.plan;
        let dns_domain = new.immutable.get(immutable::DNS_DOMAIN);
        let other_sources_are_unchanged = old.network == new.network
            && old.kubernetes.endpoint == new.kubernetes.endpoint
            && dns_domain.is_some()
            && dns_domain == old.immutable.get(immutable::DNS_DOMAIN);
        if other_sources_are_unchanged && no_proxy_entries(&change.old_text()) != no_proxy_entries(&change.new_text()) {
            changes.add_setting("proxy.noProxy");
            return true;
        }
        false
    }

    /// Whether a change to `etcd.settings` explains the whole difference in etcd.conf. The module `plan` records that
    /// setting, so this method records nothing.
    fn explain_etcd_conf(&self, change: &FileChange) -> bool {
        changed_digest("etcd.settings", &self.old.plan, &self.new.plan).is_some()
            && before_etcd_settings(&change.old_text()) == before_etcd_settings(&change.new_text())
    }
}

/// Explains the difference in a registry's hosts.toml. Returns false for any other file.
fn explain_registry_mirrors(path: &str, change: &FileChange, changes: &mut NodeChanges) -> bool {
    if let Some(in_folder) = path.strip_prefix(paths::REGISTRY_MIRRORS)
        && let Some(registry) = in_folder.trim_start_matches('/').strip_suffix("/hosts.toml")
        && lines_differ(change, "[host.")
    {
        changes.add_setting(&format!("registryMirrors.{registry}"));
        return true;
    }
    false
}

/// Whether the old and the new file differ in the lines that start with `prefix`.
fn lines_differ(change: &FileChange, prefix: &str) -> bool {
    let old = change.old_text();
    let new = change.new_text();
    let has_prefix = |line: &&str| line.starts_with(prefix);
    !old.lines().filter(has_prefix).eq(new.lines().filter(has_prefix))
}

/// The entries of `no_proxy`, without single addresses: joinwright adds those itself for download servers.
fn no_proxy_entries(environment: &str) -> Vec<&str> {
    let value = environment.lines().find_map(|line| line.strip_prefix("no_proxy="));
    let entries = value.unwrap_or_default().trim_matches('"').split(',');
    entries.filter(|entry| entry.parse::<IpAddr>().is_err()).collect()
}

fn before_etcd_settings(etcd_conf: &str) -> &str {
    match etcd_conf.split_once(ETCD_SETTINGS_COMMENT) {
        Some((before, _)) => before.trim_end(),
        None => etcd_conf.trim_end(),
    }
}
