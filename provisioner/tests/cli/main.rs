//! Tests the provisioner, `joinwright`, which renders each node's configs from a cluster file, through its CLI.

/// Warnings about edits that joined nodes will refuse.
mod changes;
/// What is rendered when the cluster file leaves a setting out.
mod defaults;
/// The Ansible inventory, the archives of each node's files, and the files for cloud-init.
mod delivery;
/// The summary with which `joinwright render --diff` starts.
mod diff_summary;
/// Manifests that are fetched from a URL.
mod downloads;
/// Files that an earlier release wrote.
mod earlier_releases;
/// The keys `files` and `kubeletExtraArgs`.
mod files;
/// `joinwright import`.
mod import;
/// Renders that are killed part of the way through.
mod interrupted;
/// The lock file, which records what must not change after the first render.
mod lock;
/// The manifests of the CNI plugin and of `addons`.
mod manifests;
/// The key `pools`.
mod pools;
/// The helper that runs joinwright in a temporary folder.
mod project;
/// `joinwright render`.
mod render;
/// The cache with which a repeated render of a large cluster is quick.
mod render_cache;
/// The secrets folder, `joinwright secrets` and `joinwright kubeconfig`.
mod secrets;
/// The different ways in which a value can be written in the cluster file.
mod spellings;
/// `joinwright validate`.
mod validate;
