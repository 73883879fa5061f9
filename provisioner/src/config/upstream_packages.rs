//! The official Kubernetes package repositories at pkgs.k8s.io.

use joinwright_model::packages::{PackageFormat, Repository, RepositoryTrust};
use joinwright_model::versions::Version;

/// The host of the repositories. In `packages.repositories`, the user writes this name to select them.
pub const UPSTREAM_HOST: &str = "pkgs.k8s.io";

/// Returns the deb and rpm repositories for the minor version of `kubernetes`.
pub fn upstream_repositories(kubernetes: Version) -> Vec<Repository> {
    [
        (PackageFormat::Deb, "Release.key"),
        (PackageFormat::Rpm, "repodata/repomd.xml.key"),
    ]
    .into_iter()
    .filter_map(|(format, key_path)| upstream_repository(kubernetes, format, key_path))
    .collect()
}

fn upstream_repository(kubernetes: Version, format: PackageFormat, key_path: &str) -> Option<Repository> {
    let Version { major, minor, .. } = kubernetes;
    let url = format!("https://{UPSTREAM_HOST}/core:/stable:/v{major}.{minor}/{format}/");
    let key_url = format!("{url}{key_path}");
    Some(Repository {
        format,
        url: url.parse().ok()?,
        // The deb repository is flat, so apt needs no suite.
        suite: Vec::new(),
        trust: RepositoryTrust::KeyAt(key_url.parse().ok()?),
    })
}
