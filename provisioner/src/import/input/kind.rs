//! Detects what kind of file an input is.
//!
//! Detection searches the text for typical keys and lines. It does not parse the file, so that a file with a syntax
//! error still reaches the parser for its kind, which reports the error.

use std::net::IpAddr;

use joinwright_model::etcd::variable_for_flag;
use joinwright_model::text_file::TextFile;

use super::ansible::{VariablesScope, role_of_group};
use super::file::InputFile;

/// Endings of backups, editors' temporary files and documentation. Such a file is read only if the user names it.
const IGNORED_SUFFIXES: [&str; 10] = [
    "~",
    ".bak",
    ".orig",
    ".old",
    ".rpmsave",
    ".rpmnew",
    ".dpkg-old",
    ".dpkg-dist",
    ".md",
    ".swp",
];

/// A file that sets any of these flags configures an etcd member.
const ETCD_MEMBER_FLAGS: [&str; 6] = [
    "data-dir",
    "initial-cluster",
    "listen-client-urls",
    "listen-peer-urls",
    "advertise-client-urls",
    "initial-advertise-peer-urls",
];

/// The kind of an input file, which decides how it is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    /// An Ansible inventory in INI format.
    IniInventory,
    /// An Ansible inventory in YAML or JSON format.
    YamlInventory,
    /// A file in Ansible's `group_vars` or `host_vars`.
    AnsibleVariables,
    /// Documents with `apiVersion` and `kind`: kubeadm's configuration, Nodes, static pods, ConfigMaps or a kubeconfig.
    Kubernetes,
    /// A systemd unit or drop-in.
    SystemdUnit,
    /// An environment file that configures an etcd member.
    EtcdEnvironment,
    /// The file that etcd's `--config-file` names.
    EtcdYaml,
    /// An environment file that sets `ETCD_ENDPOINTS`, such as `calico.env`.
    CalicoEnvironment,
    /// Any other environment file.
    OtherEnvironment,
    /// A CNI configuration, as in `/etc/cni/net.d`.
    CniConfig,
    /// A copy of `/etc/hosts`.
    EtcHosts,
    /// A copy of `/etc/hostname`.
    Hostname,
    Unknown,
}

impl FileKind {
    /// Detects the kind of `input`. If several kinds match, the first one tested wins.
    pub fn detect(input: &InputFile) -> Self {
        let file = &input.file;
        let first_line = first_content_line(file);

        if is_ignored(input) {
            Self::Unknown
        } else if VariablesScope::from_path(&file.path).is_some() {
            Self::AnsibleVariables
        } else if is_hostname_file(input) {
            Self::Hostname
        } else if ["[Unit]", "[Service]", "[Install]"].contains(&first_line) {
            Self::SystemdUnit
        } else if has_key(file, "apiVersion") && has_key(file, "kind") {
            Self::Kubernetes
        } else if first_line.starts_with('{') && has_cni_keys(file) {
            Self::CniConfig
        } else if has_line(file, is_ini_section_with_role) {
            Self::IniInventory
        } else if is_etcd_environment(file) {
            Self::EtcdEnvironment
        } else if sets_variable(file, "ETCD_ENDPOINTS") {
            Self::CalicoEnvironment
        } else if is_etcd_yaml(file) {
            Self::EtcdYaml
        } else if is_yaml_inventory(file, first_line) {
            Self::YamlInventory
        } else if starts_with_ip_address(first_line) {
            Self::EtcHosts
        } else if has_line(file, is_variable_assignment) {
            Self::OtherEnvironment
        } else {
            Self::Unknown
        }
    }

    /// Whether this is an Ansible inventory, in either format.
    pub fn is_inventory(self) -> bool {
        matches!(self, Self::IniInventory | Self::YamlInventory)
    }

    /// Whether detection found no sign of which program the file is for.
    pub fn is_for_unknown_program(self) -> bool {
        matches!(self, Self::Unknown | Self::OtherEnvironment)
    }

    /// Whether a file of this kind is enough to start an import.
    pub fn is_enough_to_start_import(self) -> bool {
        !self.is_for_unknown_program() && self != Self::AnsibleVariables
    }
}

/// An input file with its detected kind.
#[derive(Clone, Copy)]
pub struct DetectedFile<'a> {
    pub kind: FileKind,
    pub input: &'a InputFile,
}

impl<'a> DetectedFile<'a> {
    pub fn new(input: &'a InputFile) -> Self {
        let kind = FileKind::detect(input);
        Self { kind, input }
    }
}

/// Returns the files of one kind, in their order.
pub fn files_of_kind<'a>(files: &[DetectedFile<'a>], kind: FileKind) -> impl Iterator<Item = &'a InputFile> {
    files
        .iter()
        .filter(move |file| file.kind == kind)
        .map(|file| file.input)
}

/// Whether the line is `NAME=...`, where the name has only capital letters, digits and underscores.
pub fn is_variable_assignment(line: &str) -> bool {
    let Some((name, _)) = line.split_once('=') else {
        return false;
    };
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
}

/// Returns the first line that is not blank, a comment or a Markdown code fence.
///
/// A fence or a `//` comment is a syntax error, but it is left to the file's parser to report that.
fn first_content_line(file: &TextFile) -> &str {
    file.content_lines()
        .map(|(_, line)| line)
        .find(|line| !line.starts_with("```") && !line.starts_with("//"))
        .unwrap_or_default()
}

fn is_ignored(input: &InputFile) -> bool {
    let has_ignored_suffix = IGNORED_SUFFIXES.iter().any(|suffix| input.file.path.ends_with(suffix));
    input.is_script() || (has_ignored_suffix && !input.is_named_by_user)
}

fn is_hostname_file(input: &InputFile) -> bool {
    input.path_on_host.as_deref() == Some("/etc/hostname")
        || (input.file.file_name() == "hostname" && input.file.content_lines().count() == 1)
}

fn has_cni_keys(file: &TextFile) -> bool {
    has_key(file, "cniVersion") || (has_key(file, "type") && has_key(file, "ipam")) || has_key(file, "etcd_endpoints")
}

/// Whether the line starts a section such as `[kube_node]` or `[etcd:children]`, for a group that implies a role.
fn is_ini_section_with_role(line: &str) -> bool {
    let Some(header) = line.strip_prefix('[') else {
        return false;
    };
    let group = header.split([']', ':']).next().unwrap_or_default();
    role_of_group(group).is_some()
}

fn is_etcd_environment(file: &TextFile) -> bool {
    let sets_flag = |flag: &&str| sets_variable(file, &variable_for_flag(flag));
    ETCD_MEMBER_FLAGS.iter().any(sets_flag) || sets_variable(file, "ETCD_NAME")
}

fn is_etcd_yaml(file: &TextFile) -> bool {
    ETCD_MEMBER_FLAGS.iter().any(|flag| {
        let top_level_key = format!("{flag}:");
        file.text.lines().any(|line| line.starts_with(&top_level_key))
    })
}

fn is_yaml_inventory(file: &TextFile, first_line: &str) -> bool {
    // A playbook has the key `hosts` too, but the top level of a playbook is a list.
    let is_list = first_line.starts_with("- ");
    (has_key(file, "hosts") || has_key(file, "children")) && !is_list && has_line(file, has_group_key_with_role)
}

/// Whether a key in this line of YAML or JSON is the name of a group that implies a role.
fn has_group_key_with_role(line: &str) -> bool {
    line.split(['{', ','])
        .filter_map(|entry| entry.split_once(':'))
        .any(|(key, _)| role_of_group(key.trim_matches([' ', '"', '\''])).is_some())
}

fn starts_with_ip_address(line: &str) -> bool {
    line.split_once([' ', '\t'])
        .is_some_and(|(first_word, _)| first_word.parse::<IpAddr>().is_ok())
}

/// Whether any line that is not blank or a comment satisfies `matches`.
fn has_line(file: &TextFile, matches: impl Fn(&str) -> bool) -> bool {
    file.content_lines().any(|(_, line)| matches(line))
}

/// Whether the file has `key` at any depth, written as in YAML or as in JSON.
fn has_key(file: &TextFile, key: &str) -> bool {
    let yaml_key = format!("{key}:");
    let json_key = format!("\"{key}\"");
    has_line(file, |line| line.trim_start_matches(['-', ' ']).starts_with(&yaml_key)) || file.text.contains(&json_key)
}

fn sets_variable(file: &TextFile, name: &str) -> bool {
    let assignment = format!("{name}=");
    has_line(file, |line| line.trim_start_matches("export ").starts_with(&assignment))
}
