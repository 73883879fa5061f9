//! An item of `files` in the cluster file, and the path or URL of a Kubernetes manifest.

use std::fmt;
use std::path::PathBuf;

use joinwright_model::InvalidValue;
use joinwright_model::bundle::FileMode;
use joinwright_model::names::Role;
use joinwright_model::paths::HostPath;
use joinwright_model::url::Url;

use crate::yaml::{Field, List, Required, Text, impl_scalars, sections};

sections! {
    /// An item of `files`.
    File {
        /// The absolute path on the hosts.
        "path" path: Required<HostPath>,
        /// The file to copy, relative to the cluster file.
        "source" source: Field<LocalPath>,
        /// The file's text, in place of `source`.
        "content" content: Field<Text>,
        /// The file's mode, in octal. Unless it lets everyone read the file, diffs hide the content. Default: 0600.
        "mode" mode: Field<FileMode>,
        /// The roles of the hosts that get the file. Default: the control planes if a flag of the API server, the
        /// controller manager or the scheduler names the file, or if it is private and in one of their volumes.
        /// Otherwise every host.
        "roles" roles: Field<List<Role>>,
    }
}

/// The path of a file on this machine. A relative one starts at the cluster file's folder.
#[derive(Debug)]
pub struct LocalPath(pub PathBuf);

/// Where a Kubernetes manifest comes from.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ManifestSource {
    /// A relative path starts at the cluster file's folder.
    Path(PathBuf),
    /// An http or https URL.
    Url(Url),
}

/// Leaves out a URL's query, which may be a secret signature.
impl fmt::Display for ManifestSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(formatter),
            Self::Url(url) => formatter.write_str(url.without_query()),
        }
    }
}

impl_scalars! {
    FileMode: parse_mode => {"type": ["string", "integer"]};
    LocalPath: parse_local_path => {"type": "string"};
    ManifestSource: parse_manifest_source => {"type": "string"};
}

fn parse_mode(text: &str) -> Result<FileMode, InvalidValue> {
    let mode: FileMode = text.strip_prefix("0o").unwrap_or(text).parse()?;
    // This also catches a mode in decimal, such as 420 for 0644.
    if mode.0 & 0o022 != 0 || mode.0 & 0o400 == 0 {
        return Err(InvalidValue::new(
            "with this mode, root may not read the file, or other users may write it",
            "Write one in octal, such as 0600, 0644 or 0755.",
        ));
    }
    Ok(mode)
}

fn parse_local_path(text: &str) -> Result<LocalPath, InvalidValue> {
    if text.is_empty() || text.contains(char::is_control) || text.contains("://") || text.starts_with("~/") {
        return Err(InvalidValue::new(
            "this is not the path of a file",
            "Write an absolute path, or one that is relative to the cluster file.",
        ));
    }
    Ok(LocalPath(text.into()))
}

fn parse_manifest_source(text: &str) -> Result<ManifestSource, InvalidValue> {
    let Some((scheme, after_scheme)) = text.split_once("://") else {
        return Ok(ManifestSource::Path(parse_local_path(text)?.0));
    };
    if after_scheme.split('/').next().is_some_and(|host| host.contains('@')) {
        return Err(InvalidValue::new(
            "this URL contains a user name or password",
            "Download the manifest yourself, and write its path here.",
        ));
    }
    if !scheme.eq_ignore_ascii_case("https") && !scheme.eq_ignore_ascii_case("http") {
        return Err(InvalidValue::new(
            "a manifest cannot be fetched from this kind of URL",
            "Write an https URL, or a path.",
        ));
    }
    Ok(ManifestSource::Url(text.parse()?))
}
