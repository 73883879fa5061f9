//! Finds the secrets that this host holds. A log may repeat one without anything that shows what it is.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use joinwright_model::paths::{ADDONS, BOOTSTRAP_TOKEN};
use percent_encoding::percent_decode_str;
use serde_json::Value as Json;

use super::items::{Item, Source, find_files, list_private_bundle_files};
use super::redact::{find_secrets, find_unknown_variable, for_each_secret, for_each_string, looks_like_key};
use crate::host::systemd::flag_value;
use crate::kube::kubeadm::{parse_config_documents, read_static_pod};

const MAX_FILE_BYTES: u64 = 1 << 20;
/// Hiding a shorter one everywhere would also hide parts of ordinary words.
const MIN_CHARS: usize = 6;
/// Each costs a search of every line.
const MAX_SECRETS: usize = 5000;
/// These are values of variables in static pods such as kube-vip, and are needed to read any log.
const ORDINARY_NAMES: [&str; 3] = ["kube-system", "kubernetes", "default"];

/// Files that never go into a support bundle, and have secrets among their settings.
const PRIVATE_CONFIG_PATTERNS: [&str; 5] = [
    "/etc/kubernetes/*.conf",
    "/etc/kubernetes/manifests/*",
    "/etc/cni/net.d/*kubeconfig",
    "/var/lib/kubelet/config.json",
    BOOTSTRAP_TOKEN,
];
/// The API server's flags that name a file of secrets.
const SECRET_FILE_FLAGS: [&str; 5] = [
    "encryption-provider-config",
    "token-auth-file",
    "authentication-token-webhook-config-file",
    "authorization-webhook-config-file",
    "audit-webhook-config-file",
];

/// Fails if there are too many to search for. Private keys are not among the results, because they are recognised by
/// their form.
pub fn find(items: &[Item]) -> Result<BTreeSet<String>> {
    let mut configs: Vec<_> = PRIVATE_CONFIG_PATTERNS.into_iter().flat_map(find_files).collect();
    for item in items {
        // The agent's own records only repeat what other files have.
        if let Source::Config(path) = &item.source
            && !path.starts_with("/var/lib/joinwright")
        {
            configs.push(path.clone());
        }
    }

    let mut secrets = Vec::new();
    for path in configs {
        secrets.extend(find_in_config(&read(&path)));
    }
    for path in list_secret_files() {
        let text = read(&path);
        secrets.extend(find_in_secret_file(&text, path.starts_with(ADDONS)));
    }
    let mut secrets: BTreeSet<_> = secrets.iter().flat_map(|secret| encodings(secret)).collect();
    secrets.retain(|secret| is_worth_searching_for(secret));
    ensure!(
        secrets.len() <= MAX_SECRETS,
        "this host's files have more than {MAX_SECRETS} secrets"
    );
    Ok(secrets)
}

/// Returns the private items of the cluster file's `files`, the manifests with a Secret, and the API server's files.
fn list_secret_files() -> Vec<PathBuf> {
    let mut paths = Vec::new();
    if let Ok(Some(pod)) = read_static_pod("kube-apiserver") {
        let command = pod.command_words();
        let in_container = SECRET_FILE_FLAGS.iter().filter_map(|flag| flag_value(&command, flag));
        paths.extend(
            in_container
                .filter_map(|path| pod.to_host_path(path))
                .map(PathBuf::from),
        );
    }
    paths.extend(list_private_bundle_files());
    paths
}

/// A file that cannot be read counts as empty.
fn read(path: &Path) -> String {
    let mut content = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut content));
    }
    String::from_utf8_lossy(&content).into_owned()
}

/// Returns the file's mappings, if it is YAML or JSON.
fn parse_documents(text: &str) -> Vec<Json> {
    let mut documents = parse_config_documents("", text.as_bytes()).unwrap_or_default();
    documents.retain(Json::is_object);
    documents
}

fn find_in_documents(documents: Vec<Json>) -> Vec<String> {
    let mut secrets = Vec::new();
    for mut document in documents {
        for_each_secret(&mut document, &mut |value| {
            for_each_string(value, &mut |text| secrets.push(text.clone()));
        });
    }
    secrets
}

fn find_in_config(text: &str) -> Vec<String> {
    let mut secrets = find_in_documents(parse_documents(text));
    for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
        secrets.extend(find_secrets(line));
        if let Some(start) = find_unknown_variable(line) {
            secrets.push(line[start..].trim_matches(['"', '\'', '\\', ' ']).to_owned());
        }
    }
    secrets
}

fn find_in_secret_file(text: &str, is_manifest: bool) -> Vec<String> {
    let mut documents = parse_documents(text);
    if is_manifest {
        documents.retain(|document| document["kind"] == "Secret");
        return find_in_documents(documents);
    }
    let mut secrets = find_in_config(text);
    if documents.is_empty() {
        // In a file of unknown format, any line may be a secret, and so may its first field or its value.
        for line in text.lines().map(str::trim).filter(|line| !line.starts_with(['#', '['])) {
            let first_field = line.split(',').next().unwrap_or_default();
            let value = line
                .split_once(['=', ':'])
                .map_or("", |(_, value)| value.trim_matches(['"', '\'', ' ']));
            secrets.extend([line, first_field, value].map(str::to_owned));
        }
    }
    secrets
}

/// Returns the lines of a secret as it is stored, and as it reads once it is decoded from a URL or from base64.
fn encodings(secret: &str) -> Vec<String> {
    let mut texts = vec![
        secret.to_owned(),
        percent_decode_str(secret).decode_utf8_lossy().into_owned(),
    ];
    texts.extend(
        BASE64_STANDARD
            .decode(secret)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok()),
    );
    texts
        .iter()
        .flat_map(|text| text.lines())
        .map(|line| line.trim().to_owned())
        .collect()
}

fn is_worth_searching_for(secret: &str) -> bool {
    let is_pem = secret.starts_with("-----") || (secret.len() >= 64 && looks_like_key(secret));
    let is_path_or_address =
        (secret.starts_with('/') && Path::new(secret).exists()) || secret.parse::<IpAddr>().is_ok();
    let url_host = secret.strip_prefix("https://").or(secret.strip_prefix("http://"));
    let is_bare_url = url_host.is_some_and(|host| !host.trim_end_matches('/').contains(['/', '@', '?']));
    let is_interface = !secret.contains('/') && Path::new("/sys/class/net").join(secret).exists();
    let is_host_name = nix::unistd::gethostname().is_ok_and(|name| name == secret);
    let is_name = ORDINARY_NAMES.contains(&secret) || is_interface || is_host_name;
    secret.len() >= MIN_CHARS && !is_pem && !is_path_or_address && !is_bare_url && !is_name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_gives_only_the_values_of_its_secrets() {
        let manifest = "{kind: Secret, data: {a: aHVudGVyMg==}}\n---\n{kind: Pod, env: [{name: A, value: kubernetes}]}";
        let secrets = find_in_secret_file(manifest, true);
        assert_eq!(secrets, ["aHVudGVyMg=="]);
        assert!(encodings(&secrets[0]).contains(&"hunter2".to_owned()));
    }

    #[test]
    fn the_names_in_a_static_pods_variables_are_not_hidden_elsewhere() {
        for ordinary in ["kube-system", "192.0.2.10", "https://registry.k8s.io", "true"] {
            assert!(!is_worth_searching_for(ordinary), "{ordinary}");
        }
        assert!(is_worth_searching_for("https://hooks.example/T0KEN"));
    }

    #[test]
    fn a_token_file_and_a_proxy_give_their_bare_secrets() {
        assert!(find_in_secret_file("tok3n,alice,1\n", false).contains(&"tok3n".to_owned()));
        let secrets = find_in_config("HTTP_PROXY=http://ops:pass%40word@proxy.example:3128");
        assert!(
            secrets
                .iter()
                .flat_map(|secret| encodings(secret))
                .any(|secret| secret == "pass@word")
        );
    }
}
