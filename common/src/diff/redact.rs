//! Recognises passwords, tokens and keys in text, and hides them so that the text can be shown.
//!
//! Secrets are recognised by content rather than by the file's path, because the old side of a diff may be a file that
//! joinwright did not write.

use std::iter::Peekable;

const HIDDEN: &str = "(hidden)";

/// The endings of setting names whose values are secret, in lower case and without `-` or `_`.
#[rustfmt::skip]
const SECRET_NAME_SUFFIXES: &[&str] = &[
    "token", "password", "passwd", "secret", "certificatekey", "keydata", "accesskey", "apikey", "secretkey",
    "privatekey", "authorization",
];

/// Returns the text with each secret value and each URL's query replaced by `(hidden)`.
///
/// Returns `None` if nothing may be shown, because the content is binary or has a private key.
pub fn redact_secrets(content: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(content);
    if text.contains("PRIVATE KEY") || text.contains('\0') {
        return None;
    }

    let mut redacted = String::new();
    // Kubernetes and kubeadm write a setting on two lines, as `name: NAME` and then `value: VALUE`.
    let mut follows_secret_name = false;
    let mut lines = text.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        let (key, value) = split_after_separator(line);
        let bare_key = trim_punctuation(key);
        let is_secret = assigns_a_secret(line) || (bare_key == "value" && follows_secret_name) || has_password(line);
        follows_secret_name = bare_key == "name" && is_secret_name(trim_punctuation(value));

        // A key that only starts a nested map, such as `bootstrapToken:`, has no value to hide.
        let has_value = !value.trim().is_empty() || lines.peek().is_some_and(|next| is_list_item(next));
        if (is_secret && has_value) || has_bootstrap_token(line) {
            redacted += &key_with_hidden_value(key);
            skip_rest_of_value(line, value, &mut lines);
        } else {
            redacted.extend(line.split_inclusive(char::is_whitespace).map(hide_url_query));
        }
    }
    Some(redacted)
}

/// Splits a line into key and value after its first `:` or `=`. A line without either is all key.
fn split_after_separator(line: &str) -> (&str, &str) {
    match line.find([':', '=']) {
        Some(index) => line.split_at(index + 1),
        None => (line, ""),
    }
}

fn trim_punctuation(text: &str) -> &str {
    text.trim_matches(|c: char| !c.is_ascii_alphanumeric())
}

/// Returns what is shown instead of a line that has a secret. `key` includes its separator.
fn key_with_hidden_value(key: &str) -> String {
    if has_bootstrap_token(key) {
        format!("{HIDDEN}\n")
    } else if key.ends_with(':') {
        format!("{key} {HIDDEN}\n")
    } else {
        format!("{key}{HIDDEN}\n")
    }
}

/// Skips the remaining lines of a `value` that starts on `first_line`.
///
/// A value continues if it has an open quote, or if it is a YAML block scalar or list.
fn skip_rest_of_value<'a>(first_line: &str, value: &str, lines: &mut Peekable<impl Iterator<Item = &'a str>>) {
    if has_unpaired_quote(value) {
        // This skips up to and including the line with the closing quote.
        lines.find(|line| has_unpaired_quote(line));
    } else if value.trim().is_empty() || value.trim_start().starts_with(['|', '>']) {
        let key_indent = indentation(first_line);
        while lines.next_if(|line| is_nested_under_key(line, key_indent)).is_some() {}
    }
}

/// Whether a YAML line belongs to the value of a key with this indentation. A list's items need no extra indentation.
fn is_nested_under_key(line: &str, key_indent: usize) -> bool {
    let indent = indentation(line);
    indent > key_indent || (indent == key_indent && is_list_item(line))
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn is_list_item(line: &str) -> bool {
    line.trim_start().starts_with("- ")
}

/// Whether the text has an odd number of unescaped double quotes.
fn has_unpaired_quote(text: &str) -> bool {
    let without_escapes = text.replace("\\\\", "").replace("\\\"", "");
    without_escapes.matches('"').count() % 2 == 1
}

/// Whether a setting's name suggests that its value is secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    // etcd's initial cluster token only tells clusters apart, and is not a credential.
    if name.ends_with("clustertoken") {
        return false;
    }
    name == "auth" || name == "pass" || SECRET_NAME_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// Whether the line assigns to a secret's name anywhere, as in the mount options `username=u,password=p`.
fn assigns_a_secret(line: &str) -> bool {
    line.split_inclusive([':', '='])
        .filter_map(|part| part.strip_suffix([':', '=']))
        .any(|before_separator| is_secret_name(last_name_in(before_separator)))
}

/// Returns the last sequence of letters, digits, `-` and `_` in the text.
fn last_name_in(text: &str) -> &str {
    let is_delimiter = |c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_');
    let trimmed = text.trim_end_matches(is_delimiter);
    trimmed.rsplit(is_delimiter).next().unwrap_or_default()
}

/// Hides the query if `word` is a URL, because a query is often a signature. Trailing white space is kept.
fn hide_url_query(word: &str) -> String {
    match word.split_once('?') {
        Some((url, _)) if url.contains("://") => {
            let trailing_space = &word[word.trim_end().len()..];
            format!("{url}?{HIDDEN}{trailing_space}")
        }
        _ => word.to_owned(),
    }
}

/// Whether the line has `user:password@host`, with or without a scheme.
///
/// An image reference such as `image:tag@sha256:...` has the same form, but is not secret.
fn has_password(line: &str) -> bool {
    line.split_whitespace()
        .filter_map(|word| word.rsplit_once('@'))
        .any(|(login, host)| login.contains(':') && !host.starts_with("sha256:"))
}

/// Whether `word` has the form of a kubeadm bootstrap token: `[a-z0-9]{6}.[a-z0-9]{16}`.
pub fn is_bootstrap_token(word: &str) -> bool {
    let Some((id, secret)) = word.split_once('.') else {
        return false;
    };
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    id.len() == 6 && secret.len() == 16 && id.bytes().all(is_allowed) && secret.bytes().all(is_allowed)
}

/// Whether the line contains a kubeadm bootstrap token.
pub fn has_bootstrap_token(line: &str) -> bool {
    line.split(|c: char| !c.is_ascii_alphanumeric() && c != '.')
        .any(is_bootstrap_token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_only_mention_a_token_are_shown() {
        let text = "bootstrapToken:\n  apiServerEndpoint: a:6443\nETCD_INITIAL_CLUSTER_TOKEN=\"demo\"\n";
        assert_eq!(redact_secrets(text.as_bytes()).unwrap(), text);
    }
}
