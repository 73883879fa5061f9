//! Differences between two versions of a file, with secrets hidden.

use std::time::Duration;

use joinwright_model::bundle::Kind;
use similar::TextDiff;

const HIDDEN: &str = "(hidden)";

/// A unified diff. `None` is a file that does not exist.
pub fn unified(label: &str, kind: Kind, old: Option<&[u8]>, new: Option<&[u8]>) -> String {
    with_context(2, label, kind, old, new)
}

/// For other people's files, whose unchanged lines may hold secrets in any form.
pub fn changed_lines(label: &str, kind: Kind, old: Option<&[u8]>, new: Option<&[u8]>) -> String {
    with_context(0, label, kind, old, new)
}

fn with_context(lines: usize, label: &str, kind: Kind, old: Option<&[u8]>, new: Option<&[u8]>) -> String {
    let name = |side: Option<&[u8]>| if side.is_some() { label } else { "/dev/null" };
    let header = format!("--- {}\n+++ {}\n", name(old), name(new));
    let shown = |side: Option<&[u8]>| showable(side.unwrap_or_default()).filter(|_| !kind.is_credential());
    match (shown(old), shown(new)) {
        (Some(old), Some(new)) if old != new => {
            let diff = TextDiff::configure()
                .timeout(Duration::from_secs(2))
                .diff_lines(&old, &new);
            header + &diff.unified_diff().context_radius(lines).to_string()
        }
        (Some(_), Some(_)) => header + "(only hidden values differ)\n",
        _ => header + "(contents hidden)\n",
    }
}

/// The text with its secret values blanked; `None` if all of it is to stay hidden.
///
/// This goes by content, because the old side of a diff may be a file that someone else wrote.
pub fn showable(content: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(content);
    if text.contains("PRIVATE KEY") || text.contains('\0') {
        return None;
    }
    let (mut shown, mut previous_names_a_secret) = (String::new(), false);
    let mut lines = text.split_inclusive('\n').peekable();
    let indent = |line: &str| line.len() - line.trim_start().len();
    while let Some(line) = lines.next() {
        let (key, value) = line.split_at(line.find([':', '=']).map_or(line.len(), |at| at + 1));
        let word = key.trim_matches(|c: char| !c.is_ascii_alphanumeric());
        let is_secret = assigns_a_secret(line) || (word == "value" && previous_names_a_secret) || has_password(line);
        previous_names_a_secret =
            word == "name" && sounds_secret(value.trim_matches(|c: char| !c.is_ascii_alphanumeric()));
        let list_follows = lines.peek().is_some_and(|next| next.trim_start().starts_with("- "));
        if !(is_secret && (list_follows || !value.trim().is_empty()) || has_bootstrap_token(line)) {
            shown.extend(line.split_inclusive(char::is_whitespace).map(without_query));
            continue;
        }
        let key = if has_bootstrap_token(key) { "" } else { key };
        shown.push_str(&format!("{key}{}{HIDDEN}\n", if key.ends_with(':') { " " } else { "" }));
        let flips_quote = |text: &str| text.replace("\\\\", "").replace("\\\"", "").matches('"').count() % 2 == 1;
        if flips_quote(value) {
            lines.find(|next| flips_quote(next));
        } else if value.trim().is_empty() || value.trim_start().starts_with(['|', '>']) {
            let is_item = |next: &str| indent(next) == indent(line) && next.trim_start().starts_with("- ");
            while lines
                .next_if(|next| indent(next) > indent(line) || is_item(next))
                .is_some()
            {}
        }
    }
    Some(shown)
}

pub fn sounds_secret(name: &str) -> bool {
    #[rustfmt::skip]
    const ENDINGS: &[&str] = &[
        "token", "password", "passwd", "secret", "certificatekey", "keydata", "accesskey", "apikey", "secretkey",
        "privatekey", "authorization",
    ];
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    // etcd's cluster token is a label, not a credential.
    ["auth", "pass"].contains(&name.as_str())
        || !name.ends_with("clustertoken") && ENDINGS.iter().any(|word| name.ends_with(word))
}

/// Anywhere in the line, as among the options of a mount.
fn assigns_a_secret(line: &str) -> bool {
    let names = line
        .split_inclusive([':', '='])
        .filter_map(|part| part.strip_suffix([':', '=']));
    let is_outside_name = |c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c);
    let mut names = names.filter_map(|part| part.trim_end_matches(is_outside_name).rsplit(is_outside_name).next());
    names.any(sounds_secret)
}

/// A URL's query is often a signature.
fn without_query(word: &str) -> String {
    match word.split_once('?').filter(|(url, _)| url.contains("://")) {
        Some((url, _)) => format!("{url}?{HIDDEN}{}", &word[word.trim_end().len()..]),
        None => word.to_owned(),
    }
}

/// `user:password@host`, with or without a scheme. An image's digest looks the same, and is no secret.
fn has_password(line: &str) -> bool {
    line.split_whitespace()
        .filter_map(|word| word.rsplit_once('@'))
        .any(|(user, host)| user.contains(':') && !host.starts_with("sha256:"))
}

pub fn is_bootstrap_token(word: &str) -> bool {
    let fits =
        |part: &str, length| part.len() == length && part.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9'));
    word.split_once('.')
        .is_some_and(|(id, secret)| fits(id, 6) && fits(secret, 16))
}

pub fn has_bootstrap_token(line: &str) -> bool {
    line.split(|c: char| !c.is_ascii_alphanumeric() && c != '.')
        .any(is_bootstrap_token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_wherever_they_stand() {
        for text in [
            "  - token: \"abcdef.hunter2hunter2hu\"\n",
            "bootstrapTokens: [{token: abcdef.hunter2hunter2hu}]\n",
            "# kubeadm join --token abcdef.hunter2hunter2hu a:6443\n",
            "certificateKey: hunter2\n",
            "url: \"https://files.example/agent?sig=hunter2\"\n",
            "    client-key-data: hunter2\n",
            "- name: oidc-client-secret\n  value: hunter2\n",
            "//srv/share /mnt cifs username=u,password=hunter2 0 0\n",
            "  auth = \"hunter2\"\n",
            "Authorization:\n- \"Bearer hunter2\"\n",
            "- name: AWS_SECRET_KEY\n  value: hunter2\n",
            "value: me:hunter2@proxy:3128\n",
            "value: http://me:a/hunter2@proxy\n",
            "A_PASSWORD=\"one\nhunter2\"\n",
            "password: |\n  hunter2\n",
            "Environment=HTTPS_PROXY=http://me:hunter2@proxy:3128\n",
        ] {
            let diff = unified(
                "f",
                Kind::Config,
                None,
                Some(format!("before\n{text}after\n").as_bytes()),
            );
            assert!(
                !diff.contains("hunter2") && diff.contains("+before\n") && diff.contains("+after\n"),
                "{diff}"
            );
        }
        assert!(!unified("f", Kind::Key, Some(b"hunter2"), None).contains("hunter2"));
        assert!(
            !unified(
                "f",
                Kind::Config,
                Some(b"-----BEGIN EC PRIVATE KEY-----\nhunter2"),
                None
            )
            .contains("hunter2")
        );
    }

    #[test]
    fn other_lines_are_shown() {
        let text = "bootstrapToken:\n  apiServerEndpoint: a:6443\nETCD_INITIAL_CLUSTER_TOKEN=\"demo\"\n";
        assert_eq!(showable(text.as_bytes()).unwrap(), text);
    }
}
