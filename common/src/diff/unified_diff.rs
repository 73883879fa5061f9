//! Formats a unified diff of a file, after hiding the secrets in both versions.

use std::time::Duration;

use joinwright_model::bundle::FileKind;
use similar::TextDiff;

use super::redact::redact_secrets;

/// After this time, the diff algorithm settles for a longer diff.
const DIFF_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns a unified diff with two lines of context. `label` names the file in the diff's header.
///
/// `old` or `new` is `None` if the file does not exist on that side.
pub fn unified(label: &str, kind: FileKind, old: Option<&[u8]>, new: Option<&[u8]>) -> String {
    let context_lines = 2;
    format_diff(context_lines, label, kind, old, new)
}

/// Returns a unified diff without context lines.
///
/// This is for files that joinwright did not write, whose unchanged lines may have secrets that are not recognised.
pub fn unified_without_context(label: &str, kind: FileKind, old: Option<&[u8]>, new: Option<&[u8]>) -> String {
    let context_lines = 0;
    format_diff(context_lines, label, kind, old, new)
}

fn format_diff(context_lines: usize, label: &str, kind: FileKind, old: Option<&[u8]>, new: Option<&[u8]>) -> String {
    let old_label = if old.is_some() { label } else { "/dev/null" };
    let new_label = if new.is_some() { label } else { "/dev/null" };
    let header = format!("--- {old_label}\n+++ {new_label}\n");

    if !kind.is_credential()
        && let Some(old_text) = redact_secrets(old.unwrap_or_default())
        && let Some(new_text) = redact_secrets(new.unwrap_or_default())
    {
        if old_text == new_text {
            return header + "(only hidden values differ)\n";
        }
        let diff = TextDiff::configure()
            .timeout(DIFF_TIMEOUT)
            .diff_lines(&old_text, &new_text);
        return header + &diff.unified_diff().context_radius(context_lines).to_string();
    }
    header + "(contents hidden)\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secret_values_are_hidden_and_other_lines_are_shown() {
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
            let content = format!("before\n{text}after\n");
            let diff = unified("f", FileKind::Config, None, Some(content.as_bytes()));
            assert!(!diff.contains("hunter2"), "{diff}");
            assert!(diff.contains("+before\n") && diff.contains("+after\n"), "{diff}");
        }
    }

    #[test]
    fn private_keys_are_hidden_entirely() {
        assert!(!unified("f", FileKind::Key, Some(b"hunter2"), None).contains("hunter2"));

        let pem = b"-----BEGIN EC PRIVATE KEY-----\nhunter2";
        assert!(!unified("f", FileKind::Config, Some(pem), None).contains("hunter2"));
    }
}
