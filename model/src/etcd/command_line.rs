//! Extracts etcd's arguments from a command line that may run it through `sh -c`, `exec` or `env`.

use crate::systemd::split_words;
use crate::text_file::LocatedText;

/// Returns the arguments that etcd receives.
///
/// Returns `None` if the command runs another program, or if the arguments depend on a shell's expansions.
pub(super) fn etcd_arguments(command: &[LocatedText]) -> Option<Vec<LocatedText>> {
    let command = match shell_script(command) {
        Some(script) => split_script(script)?,
        None => command.to_vec(),
    };

    let mut remaining_words = command.into_iter().skip_while(can_precede_program);
    let program = remaining_words.next()?;
    if program_name(&program) != "etcd" {
        return None;
    }
    Some(remaining_words.collect())
}

/// Returns the script of a command such as `sh -c SCRIPT` or `bash -ec SCRIPT`.
fn shell_script(command: &[LocatedText]) -> Option<&LocatedText> {
    if let [shell, option, script, ..] = command
        && matches!(program_name(shell), "sh" | "bash")
        && option.text.ends_with('c')
    {
        return Some(script);
    }
    None
}

/// Splits a script into words. Returns `None` if shell syntax follows `etcd`, since only a shell can evaluate that.
fn split_script(script: &LocatedText) -> Option<Vec<LocatedText>> {
    let script_words: Vec<_> = split_words(&script.text)
        .into_iter()
        .map(|text| LocatedText::new(text, &script.location))
        .collect();

    let mut etcd_words = script_words.iter().skip_while(|word| program_name(word) != "etcd");
    if etcd_words.any(|word| word.text.contains(['$', '`', ';', '|', '&', '>'])) {
        return None;
    }
    Some(script_words)
}

/// Whether a word before the program can be skipped. That is so for `exec`, `env` and assignments other than `ETCD_*`.
fn can_precede_program(word: &LocatedText) -> bool {
    let is_unrelated_variable = word.text.contains('=') && !word.text.starts_with("ETCD_");
    matches!(program_name(word), "exec" | "env") || is_unrelated_variable
}

/// Returns a program's name without its folder, and without the prefixes that `ExecStart=` allows.
fn program_name(word: &LocatedText) -> &str {
    let path = word.text.trim_start_matches(['-', '+', '!', ':']);
    path.rsplit('/').next().unwrap_or_default()
}
