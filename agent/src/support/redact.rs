//! Hides secrets in what goes into a support bundle.
//!
//! The bundle leaves the host, so this hides more than a diff or a quote in a finding does.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use joinwright_common::diff::{is_secret_name, redact_secrets};
use joinwright_common::output::escape_control_characters;
use regex_lite::Regex;
use serde_json::{Value as Json, json};

use crate::logs::quote::{HIDDEN, SECRET_BLOCK_STARTS, find_secrets_by, remove_nested_escapes};

const MAX_LINE_BYTES: usize = 4000;
/// A key of 24 bytes is this long in base64.
const MIN_BASE64_KEY_CHARS: usize = 32;

/// The kubelet dumps a container that cannot start between these two, and then says why.
const CONTAINER_DUMP_START: &str = "&Container{";
const CONTAINER_DUMP_END: &str = "} start failed in pod";

/// What follows one of these is hidden, with the indented lines below it. They start the dump of a whole object, as in
/// an audit log or a verbose log.
const DUMP_STARTS: [&str; 18] = [
    "\"kind\":\"Secret",
    "kind: Secret",
    "Secret{",
    "\"data\":",
    "\"stringData\":",
    "Data:map[",
    "\"requestObject\"",
    "\"responseObject\"",
    "Request Body",
    "Response Body",
    "\"env\":",
    "Env:",
    "Envs:",
    // The kubelet logs the command of a probe that times out.
    "cmd=[",
    "Command:[",
    "Args:[",
    CONTAINER_DUMP_START,
    "auth_pass",
];

/// The values of all other environment variables are hidden.
const HARMLESS_VARIABLE_PREFIXES: [&str; 9] = [
    "ETCD_",
    "KUBELET_",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "GOMAXPROCS",
    "GOGC",
    "MALLOC_",
    "GLIBC_",
];

#[derive(Default)]
pub struct Redactor {
    pub known_secrets: BTreeSet<String>,
}

impl Redactor {
    /// Hides the secrets in one line, and shortens it if it is very long.
    pub fn line(&self, line: &str) -> String {
        let line = without_container_dump(line);
        let mut text = line.clone();
        if text.len() > MAX_LINE_BYTES {
            let whole_words = text[..text.floor_char_boundary(MAX_LINE_BYTES)].rsplit_once(' ');
            text = format!("{} ...", whole_words.map_or("", |(start, _)| start));
        }
        text = remove_nested_escapes(&text);
        if let Some(start) = find_dump(&text) {
            text.replace_range(start.., HIDDEN);
        }

        // All are found before any is replaced, because one may be the word that shows the next, such as `password`.
        let mut secrets = find_secrets(&text);
        for secret in self
            .known_secrets
            .iter()
            .filter(|secret| line.contains(*secret) || text.contains(*secret))
        {
            secrets.push(remove_nested_escapes(secret));
        }
        // The longest goes first, since it may contain another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        for secret in secrets {
            text = text.replace(&secret, HIDDEN);
        }
        escape_control_characters(&text)
    }

    /// Joins the lines of a log, each given as a prefix such as its time, and its text.
    pub fn log<'a>(&self, lines: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
        let mut log = String::new();
        let mut is_in_dump = false;
        for (prefix, line) in lines {
            let is_pem_line = !line.contains(' ') || line.starts_with("-----END");
            if is_in_dump && (line.starts_with(char::is_whitespace) || is_pem_line) {
                continue;
            }
            is_in_dump = find_dump(&remove_nested_escapes(line)).is_some();
            log.extend([prefix, &self.line(line), "\n"]);
        }
        log
    }

    /// Returns a config in a format other than YAML or JSON, or `None` if nothing of it may be shown.
    pub fn config(&self, content: &[u8]) -> Option<String> {
        let mut text = String::new();
        let mut is_continued = false;
        for line in redact_secrets(content)?.lines() {
            let hidden_from = if is_continued {
                Some(0)
            } else {
                find_unknown_variable(line)
            };
            is_continued = hidden_from.is_some() && line.ends_with('\\');
            text += &self.line(&line[..hidden_from.unwrap_or(line.len())]);
            text += if hidden_from.is_some() { "(hidden)\n" } else { "\n" };
        }
        Some(text)
    }

    /// Hides the secrets in parsed YAML or JSON.
    pub fn document(&self, document: &mut Json) {
        for_each_secret(document, &mut |value| *value = json!(HIDDEN));
        for_each_string(document, &mut |text| {
            *text = self
                .log(text.lines().map(|line| ("", line)))
                .trim_end_matches('\n')
                .to_owned();
        });
    }
}

fn without_container_dump(line: &str) -> String {
    match line.find(CONTAINER_DUMP_START).zip(line.rfind(CONTAINER_DUMP_END)) {
        Some((start, end)) if start < end => format!("{}{HIDDEN}{}", &line[..start], &line[end + 1..]),
        _ => line.to_owned(),
    }
}

fn find_dump(line: &str) -> Option<usize> {
    let starts = SECRET_BLOCK_STARTS.iter().chain(&DUMP_STARTS);
    starts.filter_map(|start| line.find(start)).min()
}

/// Returns where the value of the first variable that is not known to be harmless starts.
pub fn find_unknown_variable(line: &str) -> Option<usize> {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\b[A-Z][A-Z0-9_]{2,}=").expect("the pattern is valid"));
    // In /etc/fstab, these name a disk.
    let is_disk = |name: &str| ["UUID=", "PARTUUID=", "LABEL="].contains(&name);
    // In a unit, a variable may be in lower case too. A flag such as `--v=2` in a value is no variable.
    static UNIT_VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?:Environment=["']?|[ "'])([A-Za-z_]\w*=)"#).expect("the pattern is valid"));
    if line.trim_start().starts_with("Environment=") {
        let start = line.find("Environment=")?;
        let mut names = UNIT_VARIABLE
            .captures_iter(&line[start..])
            .filter_map(|found| found.get(1));
        return Some(
            start
                + names
                    .find(|name| !is_harmless_variable(&name.as_str().to_ascii_uppercase()))?
                    .end(),
        );
    }
    let mut names = VARIABLE.find_iter(line);
    Some(
        names
            .find(|name| !is_harmless_variable(name.as_str()) && !is_disk(name.as_str()))?
            .end(),
    )
}

fn is_harmless_variable(name: &str) -> bool {
    HARMLESS_VARIABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Finds the secrets in a line, by their form or by the name that they are assigned to.
pub fn find_secrets(line: &str) -> Vec<String> {
    let mut secrets = find_secrets_by(line, is_secret_setting);
    let words = line.split(|c: char| !c.is_ascii_alphanumeric() && c != '+' && c != '/');
    secrets.extend(words.filter(|word| looks_like_key(word)).map(str::to_owned));
    secrets
}

/// Whether a word is long base64. In that, unlike in a path or a name, many letters are capitals and many are not.
pub fn looks_like_key(word: &str) -> bool {
    let percentage = |is_counted: fn(&u8) -> bool| word.bytes().filter(is_counted).count() * 100 / word.len();
    word.len() >= MIN_BASE64_KEY_CHARS
        && percentage(u8::is_ascii_uppercase) >= 20
        && percentage(u8::is_ascii_lowercase) >= 10
}

fn is_secret_setting(name: &str, value: &str) -> bool {
    if is_secret_name(name) {
        return true;
    }
    let name = name.trim_start_matches('-').to_ascii_lowercase();
    let suffixes = ["key", "pass", "pwd", "passphrase", "credential", "credentials"];
    // A bare `key` is a label's or a taint's.
    let is_suspect = name != "key" && suffixes.iter().any(|suffix| name.ends_with(suffix));
    is_suspect && !value.starts_with('/') && ![",", "true", "false"].contains(&value)
}

/// Calls `on_secret` for each value that is secret because of where it stands.
pub fn for_each_secret(json: &mut Json, on_secret: &mut impl FnMut(&mut Json)) {
    match json {
        Json::Object(fields) => {
            let text_of = |key: &str| fields.get(key).and_then(Json::as_str).unwrap_or_default().to_owned();
            let is_secret_object = text_of("kind") == "Secret";
            // The hash of a file with a short password would give that away.
            let is_secret_file = text_of("kind") == "custom-secret" || text_of("mode") == "0600";
            let name = text_of("name");
            let is_variable = name.starts_with(|c: char| c.is_ascii_uppercase()) && !is_harmless_variable(&name);
            for (key, value) in fields {
                let text = value.as_str().unwrap_or_default();
                let is_secret = match key.as_str() {
                    "data" | "stringData" => is_secret_object,
                    "sha256" => is_secret_file,
                    "value" => is_variable || is_secret_setting(&name, text),
                    "staticPodURLHeader" => true,
                    "env" | "extraEnvs" => !value.is_array(),
                    _ => !value.is_object() && !value.is_boolean() && is_secret_setting(key, text),
                };
                if is_secret && !value.is_null() {
                    on_secret(value);
                } else if key == "env" || key == "extraEnvs" {
                    let variables = value.as_array_mut().into_iter().flatten();
                    for variable in variables {
                        for_variable(variable, on_secret);
                    }
                } else {
                    for_each_secret(value, on_secret);
                }
            }
        }
        Json::Array(elements) => {
            let mut follows_secret_flag = false;
            for element in elements {
                let text = element.as_str().unwrap_or_default().to_owned();
                if follows_secret_flag && !text.starts_with("--") {
                    on_secret(element);
                } else {
                    for_each_secret(element, on_secret);
                }
                follows_secret_flag = text.starts_with("--") && !text.contains('=') && is_secret_setting(&text, "");
            }
        }
        _ => {}
    }
}

/// A container's variable may have a name in lower case too.
fn for_variable(variable: &mut Json, on_secret: &mut impl FnMut(&mut Json)) {
    let name = variable["name"].as_str().unwrap_or_default();
    let is_harmless = is_harmless_variable(&name.to_ascii_uppercase()) && !is_secret_setting(name, "");
    if !is_harmless && let Some(value) = variable.get_mut("value") {
        on_secret(value);
    }
}

pub fn for_each_string(json: &mut Json, on_string: &mut impl FnMut(&mut String)) {
    match json {
        Json::String(text) => on_string(text),
        Json::Array(elements) => elements
            .iter_mut()
            .for_each(|element| for_each_string(element, on_string)),
        Json::Object(fields) => fields.values_mut().for_each(|value| for_each_string(value, on_string)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redactor() -> Redactor {
        Redactor {
            known_secrets: ["s3cr3t-from-a-file", "password"].map(str::to_owned).into(),
        }
    }

    fn redact_log(log: &str) -> String {
        redactor().log(log.lines().map(|line| ("", line)))
    }

    #[test]
    fn each_form_of_secret_is_hidden_in_a_log() {
        for (log, redacted) in [
            ("password=x1y2", "(hidden)=(hidden)"),
            ("proxy http://t0ken@proxy:3128", "proxy http://(hidden)@proxy:3128"),
            (r#"failed" cmd=["redis-cli","-a","x1y2"]"#, "failed\" (hidden)"),
            (
                "container &Container{Args:[-px1y2],Env:[]EnvVar{}} start failed in pod a: no ConfigMap",
                "container (hidden) start failed in pod a: no ConfigMap",
            ),
            ("cannot use s3cr3t-from-a-file here", "cannot use (hidden) here"),
            (
                "DB_PASS=x1y2 --tls-key=/etc/a.key",
                "DB_PASS=(hidden) --tls-key=/etc/a.key",
            ),
            (
                "bad dGhpcyBpcyBhIGtleSBvZiB0aGlydHktdHdvIGJ5dGU= bytes",
                "bad (hidden)= bytes",
            ),
            (r#"got {\"kind\":\"Secret\",\"x\":1}"#, "got {(hidden)"),
            (
                "\"Response Body\" body=<\n\t00 6b 38 73\n >\nnext line",
                "\"(hidden)\nnext line",
            ),
            (
                "a -----BEGIN X-----\nabc==\n-----END X-----\nnext line",
                "a (hidden)\nnext line",
            ),
        ] {
            assert_eq!(redact_log(log).trim_end(), redacted);
        }
    }

    #[test]
    fn what_a_helper_needs_stays() {
        for line in [
            "--authorization-mode=Node,RBAC --service-account-key-file=/etc/kubernetes/pki/sa.pub",
            "containerID=0a1b2c3d4e5f60718293a4b5c6d7e8f90a1b2c3d4e5f60718293a4b5c6d7e8f9 key=kube-system/coredns",
            "client-key=, --use-service-account-credentials=true",
            "ValidatingAdmissionPolicyBindingList /var/lib/joinwright/snapshots/etcd-cp1-20300102T030405.678Z.db",
        ] {
            assert_eq!(redact_log(line).trim_end(), line);
        }
    }

    #[test]
    fn only_known_variables_keep_their_values() {
        let unit =
            "ETCD_NAME=cp1\nEnvironment=\"KUBELET_A=--v=2\" \"vault=a\" \\\n  \"b\"\nUser=etcd\n    auth_pass abc\n";
        assert_eq!(
            redactor().config(unit.as_bytes()).unwrap(),
            "ETCD_NAME=cp1\nEnvironment=\"KUBELET_A=--v=2\" \"vault=(hidden)\n(hidden)\nUser=etcd\n    (hidden)\n"
        );
    }

    #[test]
    fn a_document_is_hidden_by_its_structure() {
        let document = |secret: &str| {
            json!({
                "env": [{"name": "anything", "value": secret}, {"name": "NO_PROXY", "value": "10.0.0.0/8"}],
                "extraArgs": [{"name": "oidc-client-secret", "value": secret}, {"name": "v", "value": "2"}],
                "command": ["--api-key", secret, format!("--token={secret}"), "--port", "1"],
                "taints": [{"key": "dedicated", "value": "db"}],
                "files": [{"mode": "0600", "sha256": secret}],
            })
        };
        let mut redacted = document("abc");
        redactor().document(&mut redacted);
        assert_eq!(redacted, document(HIDDEN));
    }
}
