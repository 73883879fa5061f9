//! Detects values that must not be copied into the cluster file: placeholders, and anything that may be a secret.

use joinwright_common::diff::{is_secret_name, redact_secrets};
use serde_yaml::Value as Yaml;

use super::keys::Key;

/// Settings that hold environment variables or HTTP headers, any of which may be a credential.
const SECRET_SETTINGS: [&str; 2] = ["extraEnvs", "staticPodURLHeader"];

/// Whether `text` has something that was meant to be replaced, such as `<name>`, `${NAME}`, `{{ name }}` or `CHANGEME`.
pub fn is_placeholder(text: &str) -> bool {
    has_name_in_angle_brackets(text)
        || has_shell_expansion(text)
        || text.contains("{{")
        || text.contains("{%")
        || text.to_ascii_uppercase().contains("CHANGEME")
}

fn has_name_in_angle_brackets(text: &str) -> bool {
    let mut after_brackets = text.split('<').skip(1);
    after_brackets.any(|rest| rest.starts_with(char::is_alphabetic) && rest.contains('>'))
}

/// Whether `text` has `$NAME`, `${...}` or `$(...)`.
fn has_shell_expansion(text: &str) -> bool {
    let mut after_dollars = text.split('$').skip(1);
    after_dollars.any(|rest| matches!(rest.chars().next(), Some('A'..='Z' | '{' | '(')))
}

/// Whether any string in `value`, at any depth, is a placeholder.
pub fn contains_placeholder(value: &Yaml) -> bool {
    any_string(value, is_placeholder)
}

/// Whether a setting may be a secret, judging by its key or its value.
pub fn may_be_secret(key: &Key, value: &Yaml) -> bool {
    lists_secret_argument(value)
        || (has_secret_name(key) && !is_boolean(value))
        || key.iter().any(|part| SECRET_SETTINGS.contains(&part.as_str()))
        || any_string(value, looks_like_secret)
}

/// Whether `value` is a list of `{name, value}` pairs, like kubeadm's `extraArgs`, in which a name suggests a secret.
fn lists_secret_argument(value: &Yaml) -> bool {
    let Some(arguments) = value.as_sequence() else {
        return false;
    };
    let mut names = arguments.iter().filter_map(|argument| argument["name"].as_str());
    names.any(is_secret_name)
}

fn has_secret_name(key: &Key) -> bool {
    // etcd's cluster token is a label, not a credential.
    *key != ["etcd", "token"] && key.last().is_some_and(|name| is_secret_name(name))
}

fn is_boolean(value: &Yaml) -> bool {
    value.is_bool() || value == "true" || value == "false"
}

/// Whether `text` would be redacted in a diff, or is a URL with a query, which often holds a signature.
fn looks_like_secret(text: &str) -> bool {
    let is_redacted = redact_secrets(text.as_bytes()).as_deref() != Some(text);
    is_redacted || (text.contains("://") && text.contains('?'))
}

/// Whether any string in `value`, at any depth, satisfies `matches`. The keys of maps are not tested.
fn any_string(value: &Yaml, matches: fn(&str) -> bool) -> bool {
    match value {
        Yaml::String(text) => matches(text),
        Yaml::Sequence(list) => list.iter().any(|item| any_string(item, matches)),
        Yaml::Mapping(map) => map.values().any(|item| any_string(item, matches)),
        _ => false,
    }
}
