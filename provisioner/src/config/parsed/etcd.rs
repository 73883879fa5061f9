//! The `etcd` section of the cluster file, at the top level and in a node.

use joinwright_model::InvalidValue;
use joinwright_model::names::EtcdMode;
use joinwright_model::net::{EtcdUrl, parse_decimal};
use joinwright_model::paths::HostPath;
use joinwright_model::versions::EtcdVersion;

use super::values::{Interval, JSON_SCALAR_TYPES};
use crate::config::cluster::TlsFile;
use crate::yaml::{Field, List, Map, ShortOrLong, Text, impl_scalars, sections};

sections! {
    /// The top-level `etcd` section.
    Etcd {
        /// How etcd runs: systemd, stacked or external. Default: systemd if a node has the role etcd, else stacked.
        "mode" mode: Field<EtcdMode>,
        /// In systemd mode: the installed etcd release, such as 3.5.30. `settings` are checked against it.
        "version" version: Field<EtcdVersion>,
        /// In systemd mode: the data directory. Default: /var/lib/etcd-data.
        "dataDir" data_dir: Field<HostPath>,
        /// In systemd mode: etcd's initial cluster token, which is not a secret. Default: the cluster's name.
        "token" token: Field<InitialClusterToken>,
        /// In systemd mode: additional settings for etcd.conf, by flag name.
        "settings" settings: Field<Map<Text>>,
        /// In external mode: the client URLs.
        "endpoints" endpoints: Field<List<EtcdUrl>>,
        /// In external mode: etcd's CA certificate. A file with a relative path is copied into the bundles. A file
        /// with an absolute path must already exist on the hosts.
        "caFile" ca_file: Field<TlsFile>,
        /// In external mode: the client certificate. The path is treated like that of caFile.
        "certFile" cert_file: Field<TlsFile>,
        /// In external mode: the client key. The path is treated like that of caFile.
        "keyFile" key_file: Field<TlsFile>,
        /// Periodic snapshots: true, false or a map. Default: true, unless etcd is external.
        "snapshots" snapshots: Field<ShortOrLong<bool, Snapshots>>,
        /// Allows giving the workers an etcd credential, which calico-etcd needs.
        "allowWorkerAccess" allow_worker_access: Field<bool>,
    }

    /// The long form of `etcd.snapshots`.
    Snapshots {
        /// The time between two snapshots. Default: 24h.
        "interval" interval: Field<Interval>,
        /// The number of snapshots that each host keeps. Default: 7.
        "keep" keep: Field<SnapshotCount>,
        /// The folder in which each host keeps its snapshots. Default: /var/lib/joinwright/snapshots.
        "dir" dir: Field<HostPath>,
    }

    /// The `etcd` section of a node.
    NodeEtcd {
        /// The etcd member's name. Default: the node's name.
        "name" name: Field<MemberName>,
        /// The etcd member's data directory. Default: etcd.dataDir.
        "dataDir" data_dir: Field<HostPath>,
    }
}

#[derive(Debug)]
pub struct InitialClusterToken(pub String);

#[derive(Debug)]
pub struct MemberName(pub String);

#[derive(Debug)]
pub struct SnapshotCount(pub u16);

impl_scalars! {
    InitialClusterToken: parse_initial_cluster_token => {"type": JSON_SCALAR_TYPES};
    MemberName: parse_member_name => {"type": JSON_SCALAR_TYPES};
    SnapshotCount: parse_snapshot_count => {"type": "integer", "minimum": 1, "maximum": 10000};
    TlsFile: parse_tls_file => {"type": "string"};
}

fn parse_initial_cluster_token(text: &str) -> Result<InitialClusterToken, InvalidValue> {
    check_environment_value(text)?;
    Ok(InitialClusterToken(text.to_owned()))
}

fn parse_member_name(text: &str) -> Result<MemberName, InvalidValue> {
    // etcd parses --initial-cluster as a URL query, in which most punctuation has a special meaning.
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if text.is_empty() || text.len() > 253 || !text.chars().all(is_allowed) {
        return Err(InvalidValue::new(
            "this is not a valid name for an etcd member",
            "Use up to 253 letters, digits, `.`, `_` and `-`.",
        ));
    }
    Ok(MemberName(text.to_owned()))
}

fn parse_snapshot_count(text: &str) -> Result<SnapshotCount, InvalidValue> {
    match parse_decimal(text) {
        Some(count @ 1..=10_000) => Ok(SnapshotCount(count)),
        _ => Err(InvalidValue::new(
            "this is not a number from 1 to 10000",
            "Write one such as 7.",
        )),
    }
}

fn parse_tls_file(text: &str) -> Result<TlsFile, InvalidValue> {
    if text.starts_with('/') {
        return text.parse().map(TlsFile::OnHosts);
    }
    if text.is_empty() || text.contains(char::is_control) {
        return Err(InvalidValue::new("this is not a path", "Write the path of a file."));
    }
    Ok(TlsFile::Bundled(text.into()))
}

/// Checks that systemd can pass `text` to etcd in an environment variable, and that etcd treats the variable as set.
pub fn check_environment_value(text: &str) -> Result<(), InvalidValue> {
    if text.is_empty() {
        return Err(InvalidValue::new(
            "etcd treats an empty value as unset",
            "Give a value, or remove the key.",
        ));
    }
    if let Some(character) = text.chars().find(|c| is_rejected_by_systemd(*c)) {
        return Err(InvalidValue::new(
            format!("systemd cannot pass {character:?} to etcd"),
            "Remove that character.",
        ));
    }
    if text.len() > 32 << 10 {
        return Err(InvalidValue::new("the value is longer than 32 KiB", "Shorten it."));
    }
    Ok(())
}

/// Whether this is a Unicode noncharacter, or a control character other than a newline or a tab.
fn is_rejected_by_systemd(character: char) -> bool {
    let code_point = u32::from(character);
    // The noncharacters are U+FDD0 to U+FDEF, and the last two code points of every plane.
    let is_noncharacter = (0xfdd0..=0xfdef).contains(&code_point) || code_point & 0xfffe == 0xfffe;
    is_noncharacter || (character.is_control() && !matches!(character, '\n' | '\t'))
}
