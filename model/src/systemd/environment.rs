//! Collects a service's environment from `Environment=`, `EnvironmentFile=` and `UnsetEnvironment=`.

use super::env_file::parse_environment_file;
use super::quoting::split_words;
use super::unit::{Setting, assignments_to_list_key};
use crate::text_file::TextFile;

/// Returns a service's environment variables. If a name occurs twice, the later value is in effect.
///
/// `read_files` returns the files that one `EnvironmentFile=` line names.
pub fn service_environment<E>(
    settings: &[Setting],
    mut read_files: impl FnMut(&Setting) -> Result<Vec<TextFile>, E>,
) -> Result<Vec<Setting>, E> {
    let mut variables = inline_variables(settings);
    for line in assignments_to_list_key(settings, "Service", "EnvironmentFile") {
        for file in read_files(line)? {
            variables.extend(parse_environment_file(&file));
        }
    }

    // Each word of `UnsetEnvironment=` is either a name or an exact `NAME=value`.
    let mut unset = Vec::new();
    for line in assignments_to_list_key(settings, "Service", "UnsetEnvironment") {
        unset.extend(split_words(&line.value));
    }
    variables.retain(|variable| {
        let assignment = format!("{}={}", variable.key, variable.value);
        !unset.contains(&variable.key) && !unset.contains(&assignment)
    });
    Ok(variables)
}

/// Returns the variables that a service's `Environment=` lines set.
fn inline_variables(settings: &[Setting]) -> Vec<Setting> {
    let mut variables = Vec::new();
    for line in assignments_to_list_key(settings, "Service", "Environment") {
        for assignment in split_words(&line.value) {
            if let Some((name, value)) = assignment.split_once('=') {
                variables.push(Setting::variable(name, value.replace("%%", "%"), &line.location));
            }
        }
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::super::unit::{describe_settings, parse_ini_settings};
    use super::*;

    #[test]
    fn environment_lines_can_be_continued_quoted_and_cleared() {
        let text = "[Unit]\nEnvironment=U=1\n[Service]\nEnvironment=OLD=1\nEnvironment=\n\
                    Environment=\"A=x y\" \\\n# comment\n  B='50%%'\n;Environment=C=1\n";
        let variables = inline_variables(&parse_ini_settings(&TextFile::new("f", text)));
        // Each description starts with the line number.
        assert_eq!(describe_settings(&variables), ["6 A=x y", "6 B=50%"]);
    }
}
