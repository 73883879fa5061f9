//! Checks the new cluster file as `joinwright validate` would. Optional settings that are refused are removed, and any
//! other problem is reported.

use joinwright_model::report::Status::{self, Fail, Warn};

use super::settings::{Draft, Setting, Settings};
use super::text::{ClusterFileText, LineKey};
use crate::config::Cluster;
use crate::import::findings::{Findings, INVALID, KUBEADM_CONFIG};
use crate::import::state::keys::Key;
use crate::yaml::Problem;

/// A setting whose key has one of these segments is optional: the cluster works without it.
const OPTIONAL_KEY_SEGMENTS: [&str; 8] = [
    "kubeadm",
    "settings",
    "labels",
    "taints",
    "ssh",
    "encapsulation",
    "extraSANs",
    "imageRepository",
];

/// The maximum number of rounds of removing refused settings and validating again. One error can hide another.
const MAX_RETRIES: usize = 8;

/// A validation error that contains one of these texts means that kubeadm itself has no such field.
const UNKNOWN_FIELD_ERRORS: [&str; 2] = ["unknown key", "no longer has"];

/// Returns the text of the cluster file, without the optional settings that validation refuses.
pub fn write_and_validate(mut draft: Draft, findings: &mut Findings) -> String {
    let mut retries = 0;
    loop {
        let output = ClusterFileText::write(&draft);
        let (_, problems) = Cluster::read(output.text.as_bytes());
        if retries < MAX_RETRIES && remove_refused_settings(&mut draft, &output, &problems.errors, findings) {
            retries += 1;
            continue;
        }

        for error in &problems.errors {
            report_problem(error, Fail, &draft, &output, findings);
        }
        for warning in &problems.warnings {
            report_problem(warning, Warn, &draft, &output, findings);
        }
        return output.text;
    }
}

/// Removes and reports the optional settings that `errors` are about. Returns whether it removed any.
fn remove_refused_settings(
    draft: &mut Draft,
    output: &ClusterFileText,
    errors: &[Problem],
    findings: &mut Findings,
) -> bool {
    let mut has_removed = false;
    for error in errors {
        let Some(LineKey { part, key }) = output.key_in_line(error.location.line) else {
            continue;
        };
        if !key.iter().any(|name| OPTIONAL_KEY_SEGMENTS.contains(&name.as_str())) {
            continue;
        }

        // `part` selects either the cluster-wide settings or those of one node.
        let settings = draft.part_mut(*part);
        // The error may be about a whole map, and then every setting in that map is removed.
        for refused_key in keys_starting_with(settings, key) {
            if let Some(Setting {
                location: Some(location),
                ..
            }) = settings.by_key.remove(&refused_key)
            {
                let description = format!(
                    "{}, because `validate` refuses it: {}. {}",
                    refused_key.join("."),
                    error.message,
                    error.advice
                );
                if is_unknown_kubeadm_field(key, error) {
                    findings.add(KUBEADM_CONFIG, Warn, &location, description);
                } else {
                    findings.warn_not_imported(&location, description);
                }
                has_removed = true;
            }
        }
    }
    has_removed
}

fn keys_starting_with(settings: &Settings, prefix: &Key) -> Vec<Key> {
    let keys_from_prefix = settings.by_key.range(prefix.clone()..).map(|(key, _)| key);
    keys_from_prefix
        .take_while(|key| key.starts_with(prefix))
        .cloned()
        .collect()
}

fn is_unknown_kubeadm_field(key: &Key, error: &Problem) -> bool {
    key[0] == "kubeadm" && UNKNOWN_FIELD_ERRORS.iter().any(|text| error.message.contains(text))
}

/// Reports a problem at the input line that its setting came from, or else at its line in the cluster file.
fn report_problem(problem: &Problem, status: Status, draft: &Draft, output: &ClusterFileText, findings: &mut Findings) {
    let line_key = output.key_in_line(problem.location.line);
    let setting = line_key.and_then(|LineKey { part, key }| draft.part(*part).by_key.get(key));
    // `import` writes `<missing>` where it found no value, and has reported that already.
    if setting.is_some_and(Setting::is_missing) {
        return;
    }

    let location = match setting {
        Some(Setting {
            location: Some(location),
            ..
        }) => location.to_string(),
        _ => format!("line {} of the cluster file", problem.location.line),
    };
    let message = format!("for {}, {}. {}", problem.location.key, problem.message, problem.advice);
    findings.add(INVALID, status, location, message);
}
