//! Names the files and subfolders of the output folder.

use joinwright_common::sha256_hex;
use joinwright_model::names::NodeName;

/// Holds a folder for each node, with its bundle: node.json, and the files for its host.
pub const NODES_FOLDER: &str = "nodes";
/// Holds each node's bundle as NAME.tar.gz.
pub const ARCHIVES_FOLDER: &str = "archives";
/// Holds a folder for each node, with its cloud-init seed.
pub const CLOUD_INIT_FOLDER: &str = "cloud-init";
/// Holds copies of the archives, for the user to serve at `cloudInit.bundleUrl`.
pub const PUBLISH_FOLDER: &str = "publish";
/// The Ansible inventory.
pub const INVENTORY_FILE: &str = "inventory.yaml";
/// The Helm values for Cilium.
pub const CILIUM_VALUES_FILE: &str = "cilium-values.yaml";

/// Everything that a render writes directly in the output folder.
pub const OUTPUT_NAMES: [&str; 7] = [
    NODES_FOLDER,
    ARCHIVES_FOLDER,
    CLOUD_INIT_FOLDER,
    PUBLISH_FOLDER,
    INVENTORY_FILE,
    CILIUM_VALUES_FILE,
    ".gitignore",
];

/// The files of a cloud-init seed.
///
/// The vendor-data is an alternative to the user-data, and both install the same script. It has the extension .mime so
/// that cloud-init's NoCloud source ignores it if the user copies the whole folder.
pub const CLOUD_INIT_FILES: [&str; 3] = ["user-data", "meta-data", "vendor-data.mime"];

/// The path of an archive within [`PUBLISH_FOLDER`].
///
/// The archive is named after its SHA-256, so that one node's URL does not reveal another's.
pub fn published_archive_path(node: &NodeName, archive: &[u8]) -> String {
    format!("{node}/{}.tar.gz", sha256_hex(archive))
}
