//! The etcd members and etcd clients that the input files configure.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use joinwright_model::etcd::{EtcdConfig, variable_for_flag};
use joinwright_model::systemd::parse_boolean;
use joinwright_model::text_file::{FileLocation, LocatedText};

use crate::import::input::InputFile;

/// The minor release of etcd 3 that settings are checked against if no image gives one. kubeadm 1.34 runs it.
pub const DEFAULT_ETCD_MINOR: u32 = 6;

/// Flags that do not go into the cluster file's `etcd.settings`, because the etcd.conf that joinwright renders sets or
/// replaces them.
const RENDERED_FLAGS: [&str; 10] = [
    "name",
    "data-dir",
    "initial-cluster",
    "initial-cluster-state",
    "initial-cluster-token",
    "initial-advertise-peer-urls",
    "advertise-client-urls",
    "listen-peer-urls",
    "listen-client-urls",
    "config-file",
];

/// Boolean flags that a cluster file cannot set, each with the value that it has in a rendered member.
const FIXED_BOOLEAN_FLAGS: [(&str, bool); 7] = [
    ("client-cert-auth", true),
    ("peer-client-cert-auth", true),
    ("enable-grpc-gateway", true),
    ("auto-tls", false),
    ("peer-auto-tls", false),
    ("force-new-cluster", false),
    ("proxy", false),
];

/// An etcd member whose configuration was imported.
pub struct EtcdMember {
    pub config: EtcdConfig,
    /// The static pod, unit or configuration file that the member was found in.
    pub input: InputFile,
    pub launcher: EtcdLauncher,
}

/// What starts an etcd member.
#[derive(Clone)]
pub enum EtcdLauncher {
    StaticPod {
        /// The data directory's path on the host, not in the container.
        host_data_dir: Option<String>,
    },
    SystemdUnit {
        /// `None` if it is not known.
        working_directory: Option<String>,
        /// The files that the service needs and that were not imported.
        missing_files: Vec<String>,
    },
    /// Only the member's environment file or YAML file was imported.
    Unknown,
}

/// A program that is configured with a list of etcd endpoints.
pub struct EtcdClient {
    /// What messages call the program, such as "the API server".
    pub name: &'static str,
    pub urls: Vec<String>,
    pub location: FileLocation,
}

impl EtcdClient {
    /// Creates a client from a comma-separated list of URLs.
    pub fn new(name: &'static str, urls: &str, location: &FileLocation) -> Self {
        Self {
            name,
            urls: urls.split(',').map(|url| url.trim().to_owned()).collect(),
            location: location.clone(),
        }
    }
}

impl EtcdMember {
    pub fn is_static_pod(&self) -> bool {
        matches!(self.launcher, EtcdLauncher::StaticPod { .. })
    }

    /// Returns the member's name, or a hint that tells the user where to find it.
    pub fn name(&self) -> Result<String, String> {
        self.ensure_value_is_known("name")?;
        Ok(self.config.name().to_owned())
    }

    /// Returns the absolute path of the data directory, or a hint that tells the user why it is not known.
    pub fn data_dir(&self) -> Result<String, String> {
        self.ensure_value_is_known("data-dir")?;
        self.absolute_path(&self.config.data_dir())
    }

    /// Fails if `flag` is not set, but a file that was not imported may set it. etcd's default cannot be assumed then.
    ///
    /// The error tells the user where to look.
    pub fn ensure_value_is_known(&self, flag: &str) -> Result<(), String> {
        if self.config.get(flag).is_none()
            && let Some(files) = self.describe_missing_files()
        {
            let variable = variable_for_flag(flag);
            return Err(format!("etcd's {variable}; look in {files}, which was not imported"));
        }
        Ok(())
    }

    /// Names the files that were not imported and may hold more of the member's settings.
    fn describe_missing_files(&self) -> Option<String> {
        // With `--config-file`, etcd takes every setting from that file.
        if self.config.is_from_file() {
            return None;
        }
        match &self.launcher {
            EtcdLauncher::SystemdUnit { missing_files, .. } if !missing_files.is_empty() => {
                Some(missing_files.join(" or "))
            }
            EtcdLauncher::Unknown => Some("etcd's systemd unit".to_owned()),
            _ => None,
        }
    }

    /// Resolves `path` against the member's working directory. A relative path fails if that directory is unknown.
    pub fn absolute_path(&self, path: &str) -> Result<String, String> {
        if path.starts_with('/') {
            return Ok(path.to_owned());
        }
        let EtcdLauncher::SystemdUnit {
            working_directory: Some(directory),
            ..
        } = &self.launcher
        else {
            return Err(format!(
                "{path} is relative to etcd's working directory, which the imported files do not give"
            ));
        };

        // Collecting the components removes each `.` from the path.
        let absolute: PathBuf = Path::new(directory).join(path).components().collect();
        Ok(absolute.display().to_string())
    }

    /// Returns the flags, with their values, that a rendered member would lack unless the cluster file sets them.
    pub fn custom_settings(&self) -> impl Iterator<Item = (&str, &LocatedText)> {
        self.config
            .settings()
            .filter(|(flag, value)| !value.text.is_empty() && !is_rendered_anyway(flag, &value.text))
    }

    /// Returns the line that sets `flag`, or else the member's file as a whole.
    pub fn location_of(&self, flag: &str) -> FileLocation {
        match self.config.get(flag) {
            Some(value) => value.location.clone(),
            None => self.input.file.whole_file_location(),
        }
    }

    /// Returns the name and URL of each entry in `initial-cluster`. An entry whose URL has no port is skipped.
    pub fn initial_cluster(&self) -> BTreeSet<(&str, &str)> {
        self.config
            .list("initial-cluster")
            .into_iter()
            .filter_map(|entry| entry.split_once('='))
            // One colon follows the scheme, and another precedes the port.
            .filter(|(_, url)| url.matches(':').count() > 1)
            .collect()
    }
}

/// Whether the rendered etcd.conf covers this setting without an entry in `etcd.settings`.
fn is_rendered_anyway(flag: &str, value: &str) -> bool {
    let has_fixed_value = parse_boolean(value).is_some_and(|is_on| FIXED_BOOLEAN_FLAGS.contains(&(flag, is_on)));
    RENDERED_FLAGS.contains(&flag) || has_fixed_value
}
