//! Makes a component's message fit to be shown: without secrets, on one line, and short.

use std::sync::LazyLock;

use joinwright_common::diff::is_secret_name;
use joinwright_model::text_file::TextFile;
use regex_lite::Regex;

pub const HIDDEN: &str = "(hidden)";
const MAX_CHARS: usize = 600;
/// A shorter value from a config file is not hidden, because it would match parts of ordinary words.
const MIN_CONFIGURED_SECRET_CHARS: usize = 4;

/// Everything from one of these on is hidden. They start a private key, and the kubelet's dump of a container's
/// environment.
pub const SECRET_BLOCK_STARTS: [&str; 2] = ["-----BEGIN", "EnvVar{"];
/// After `token:` or the like, these words begin an error and not a value.
const ERROR_WORDS: [&str; 12] = [
    "no",
    "not",
    "failed",
    "unable",
    "cannot",
    "invalid",
    "error",
    "open",
    "permission",
    "get",
    "post",
    "unexpected",
];

/// The secrets that have a form of their own. One group of each alternative is the secret.
static SECRET_FORMS: LazyLock<Regex> = LazyLock::new(|| {
    let alternatives = [
        r"\b([a-z0-9]{6}\.[a-z0-9]{16})\b", // A bootstrap token.
        r"\b(eyJ[\w-]+\.[\w.-]+)",          // A JSON web token.
        r"\b(?:Bearer|Basic) ([\w.~+/=-]{8,})",
        r#"://[^\s/:@"]*:([^\s"]+)@"#,                  // The password in a URL.
        r#"https?://([^\s/:@"]+)@"#,                    // A token in place of a user and a password.
        r#"(?:^|[\s="'])[\w.-]+:([^\s"/]+)@[\w.-]+\."#, // The same without a scheme.
        r#"://[^\s"?]+\?([^\s"]*(?i:sig|key|token|credential|secret|password|auth)[^\s"]*)"#, // A signed URL's query.
    ];
    Regex::new(&alternatives.join("|")).expect("the pattern is valid")
});
/// A name that is being given a value: `name=`, `name: `, `"name":` or `--name `.
static ASSIGNED_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"([\w-]+)["']?\s*[:=]\s*|(--[\w-]+)\s+"#).expect("the pattern is valid"));
/// A value, with or without quotes.
static VALUE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"^(?:"([^"]*)|'([^']*)|([^\s"]+))"#).expect("the pattern is valid"));

/// Returns `message` as it may be shown. The secrets in `config_files` are hidden wherever the message repeats them.
pub fn quote(message: &str, config_files: &[TextFile]) -> String {
    let mut text = remove_nested_escapes(message);
    if let Some(start) = SECRET_BLOCK_STARTS.iter().filter_map(|marker| text.find(marker)).min() {
        text.replace_range(start.., HIDDEN);
    }

    let mut secrets = find_secrets(&text);
    for line in config_files.iter().flat_map(|file| file.text.lines()) {
        let configured_secrets = find_secrets(line).into_iter();
        secrets.extend(configured_secrets.filter(|secret| secret.len() >= MIN_CONFIGURED_SECRET_CHARS));
    }
    // The longest goes first, since it may contain another.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    for secret in secrets {
        text = text.replace(&secret, HIDDEN);
    }

    let words = text.split(|character: char| character.is_whitespace() || character.is_control());
    shorten(&joinwright_model::join(words.filter(|word| !word.is_empty()), " "))
}

/// Whether `text` has a secret that [`quote`] would hide.
pub fn has_secret(text: &str) -> bool {
    !find_secrets(&remove_nested_escapes(text)).is_empty()
}

/// Removes the backslashes that pile up before quotation marks when one error quotes another.
pub fn remove_nested_escapes(message: &str) -> String {
    static ESCAPED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"\\+""#).expect("the pattern is valid"));
    ESCAPED.replace_all(message, "\"").into_owned()
}

fn find_secrets(text: &str) -> Vec<String> {
    find_secrets_by(text, |name, _| is_secret_name(name))
}

/// Finds the secrets that have a form of their own, and each value for which `is_secret(name, value)` holds.
pub fn find_secrets_by(text: &str, is_secret: impl Fn(&str, &str) -> bool) -> Vec<String> {
    let mut secrets: Vec<_> = SECRET_FORMS
        .captures_iter(text)
        .filter_map(|found| first_group(&found))
        .collect();
    for assignment in ASSIGNED_NAME.captures_iter(text) {
        if let Some(name) = first_group(&assignment)
            && let Some(whole) = assignment.get(0)
            && let Some(value) = VALUE.captures(&text[whole.end()..]).as_ref().and_then(first_group)
            && is_secret(&name, &value)
            && !ERROR_WORDS.iter().any(|word| word.eq_ignore_ascii_case(&value))
        {
            secrets.push(value);
        }
    }
    secrets.retain(|secret| !secret.is_empty() && secret != HIDDEN);
    secrets
}

/// Returns the first of a pattern's groups that has matched.
fn first_group(captures: &regex_lite::Captures<'_>) -> Option<String> {
    Some(captures.iter().skip(1).flatten().next()?.as_str().to_owned())
}

/// Cuts out the middle of a long text. A Go error starts with what failed, and ends with why.
fn shorten(text: &str) -> String {
    let length = text.chars().count();
    if length <= MAX_CHARS {
        return text.to_owned();
    }
    let start: String = text.chars().take(MAX_CHARS / 2).collect();
    let end: String = text.chars().skip(length - MAX_CHARS / 2).collect();
    format!("{start} ... {end}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_secret_is_hidden_and_the_rest_of_the_message_stays() {
        for secret in [
            "abcdef.0123456789hunter",
            "http://me:hunter2@proxy:3128",
            "HTTPS_PROXY=me:hunter2@proxy.test:3128",
            "https://mirror.test/blob?X-Amz-Signature=hunter2",
            "password=hunter2",
            "password = 'a hunter2'",
            "err: token: hunter2",
            "--certificate-key hunter2",
            r#"{\"token\":\"hunter2\"}"#,
            "Authorization: Bearer hunter2hunter2",
            "eyJhunter2.hunter2.hunter2",
        ] {
            let quoted = quote(&format!("before {secret} after"), &[]);
            assert!(!quoted.contains("hunter"), "{quoted}");
            assert!(quoted.starts_with("before ") && quoted.ends_with(" after"), "{quoted}");
        }
        assert_eq!(quote("x EnvVar{Name:A,Value:hunter2}", &[]), "x (hidden)");
        assert_eq!(quote("x -----BEGIN PRIVATE KEY-----\nhunter2", &[]), "x (hidden)");
    }

    #[test]
    fn a_configured_secret_is_hidden_even_without_its_name() {
        let config = TextFile::new("f", "ARGS=--oidc-client-secret=hunter2 --v=2");
        assert_eq!(
            quote("cannot parse \"hunter2\"", &[config]),
            "cannot parse \"(hidden)\""
        );
    }

    #[test]
    fn what_only_looks_like_a_secret_stays() {
        for message in [
            "open /var/run/secrets/kubernetes.io/serviceaccount/token: no such file or directory",
            "cannot pull registry.k8s.io/pause:3.10@sha256:0123 or pause:3@sha256:0123",
            "Get \"https://10.0.0.1:6443/api/v1/nodes/w1?timeout=10s\": EOF",
        ] {
            assert_eq!(quote(message, &[]), message);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(15), cases: 64, ..Default::default() })]

        #[test]
        fn any_text_becomes_one_short_line_without_control_characters(text in "(.|\n|\x1b|token=|\"){0,900}") {
            let quoted = quote(&text, &[]);
            prop_assert!(!quoted.contains(char::is_control));
            prop_assert!(quoted.chars().count() <= MAX_CHARS + " ... ".len());
        }
    }
}
