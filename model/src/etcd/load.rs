//! Builds etcd's effective settings from its flags, environment variables and config file, by etcd's own rules.
//!
//! Without a config file, a setting may be given as a flag or as a variable, but not as both. With a config file, etcd
//! ignores all other flags and variables.

use std::collections::BTreeMap;

use super::command_line::etcd_arguments;
use super::config::EtcdConfig;
use super::file::parse_config_file;
use super::flags::{is_boolean_flag, known_flags};
use super::problem::{ConfigProblem, ProblemTopic};
use crate::report::Status::{self, Fail, Warn};
use crate::systemd::{Setting, UNKNOWN_VALUE};
use crate::text_file::{FileLocation, LocatedText, TextFile};
use crate::versions::NEWEST_ETCD_MINOR;
use crate::{closest_match, did_you_mean_or};

impl EtcdConfig {
    /// Loads the settings from a command line and its environment. `etcd_minor` is 5 for etcd 3.5, if known.
    ///
    /// Returns `None` if the command starts etcd through another program, because the settings cannot be known then.
    /// If the result sets `config-file`, the caller must read that file and pass it to `with_config_file`.
    pub fn from_command(command: &[LocatedText], variables: &[Setting], etcd_minor: Option<u32>) -> Option<Self> {
        let mut config = Self::default();
        config.add_flags(etcd_arguments(command)?, etcd_minor);
        config.command_line_flags = config.values.keys().cloned().collect();
        config.add_variables(variables, etcd_minor);
        Some(config)
    }

    /// Replaces all settings with those in `file`, which is the file that `config-file` names.
    pub fn with_config_file(mut self, file: &TextFile) -> Result<Self, String> {
        let mut ignored_locations: Vec<_> = self
            .settings()
            .filter(|(flag, _)| *flag != "config-file")
            .map(|(_, value)| &value.location)
            .collect();
        ignored_locations.sort();
        ignored_locations.dedup();
        if !ignored_locations.is_empty() {
            let summary = format!("etcd reads only {}, and ignores its flags and variables", file.path);
            let advice = "Move those settings into the config file.";
            let problem = ConfigProblem::new(Warn, summary, &ignored_locations, advice);
            self.problems.push(problem);
        }

        self.values = parse_config_file(file, &mut self.problems)?;
        self.is_from_file = true;
        self.may_have_unread_settings = false;
        Ok(self)
    }

    /// Parses etcd's arguments as Go's `flag` package does.
    fn add_flags(&mut self, arguments: Vec<LocatedText>, etcd_minor: Option<u32>) {
        let valid_flags = known_flags(etcd_minor);
        let mut arguments = arguments.into_iter();
        while let Some(argument) = arguments.next() {
            let text = argument.text.as_str();
            let location = &argument.location;

            // A name that comes from an unreadable environment file cannot be checked.
            if text.split('=').next().is_some_and(|name| name.contains(UNKNOWN_VALUE)) {
                continue;
            }
            let Some(flag) = text.strip_prefix("--").or(text.strip_prefix('-')) else {
                let advice = "Remove the argument. A boolean flag takes its value only after `=`.";
                self.add_problem(Fail, "etcd refuses an argument that is not a flag", location, advice);
                continue;
            };

            let (name, value) = match flag.split_once('=') {
                Some((name, value)) => (name, Some(value.to_owned())),
                None if flag.is_empty() => continue,
                None if is_boolean_flag(flag) => (flag, Some("true".to_owned())),
                None => (flag, arguments.next().map(|next| next.text)),
            };

            if !valid_flags.contains(&name) && !may_have_unknown_flags(etcd_minor) {
                // If etcd's version is not known, the flag may belong to a release that joinwright does not know.
                let status = if etcd_minor.is_some() { Fail } else { Warn };
                let advice = advice_for_unknown_flag(name, &valid_flags);
                self.add_problem(status, &format!("etcd has no flag --{name}"), location, &advice);
                continue;
            }
            let Some(value) = value else {
                self.add_problem(Fail, &format!("--{name} has no value"), location, "Add it.");
                continue;
            };
            if !value.contains(UNKNOWN_VALUE) {
                self.set_flag(name, LocatedText::new(value, location));
            }
        }
    }

    /// Stores a flag's value, and records a problem if the flag was given before.
    fn set_flag(&mut self, name: &str, value: LocatedText) {
        let Some(earlier) = self.values.insert(name.to_owned(), value.clone()) else {
            return;
        };

        let summary = format!("--{name} is given twice, and etcd uses the last value");
        let locations = [&earlier.location, &value.location];
        let problem = ConfigProblem::new(Warn, summary, &locations, "Keep one.").with_topic(ProblemTopic::Duplicates);
        if earlier.text == value.text {
            self.harmless_problems.push(problem);
        } else {
            self.problems.push(problem);
        }
    }

    /// Adds the settings from the `ETCD_*` variables. The flags must have been added already.
    fn add_variables(&mut self, variables: &[Setting], etcd_minor: Option<u32>) {
        let valid_flags = known_flags(etcd_minor);
        // If a variable is set twice, the map keeps the later value.
        let variables_by_key: BTreeMap<_, _> = variables
            .iter()
            .map(|variable| (variable.key.as_str(), variable))
            .collect();
        let config_file_variable = variables_by_key.get("ETCD_CONFIG_FILE");
        let has_config_file = self.get("config-file").is_some()
            || config_file_variable.is_some_and(|variable| !variable.value.is_empty());

        for (key, variable) in variables_by_key {
            let Some(name) = key.strip_prefix("ETCD_") else {
                continue;
            };
            let flag = name.to_ascii_lowercase().replace('_', "-");
            let is_recognised = valid_flags.contains(&flag.as_str()) && name == name.to_ascii_uppercase();

            if !is_recognised {
                // etcd reads ETCD_UNSUPPORTED_ARCH, although it has no such flag.
                if !may_have_unknown_flags(etcd_minor) && name != "UNSUPPORTED_ARCH" && !variable.value.is_empty() {
                    let advice = advice_for_unknown_flag(&flag, &valid_flags);
                    self.add_problem(Warn, &format!("etcd ignores {key}"), &variable.location, &advice);
                }
            } else if let Some(flag_value) = self.values.get(&flag) {
                if !has_config_file {
                    let summary = format!("etcd exits because {key} is also given as --{flag}");
                    let locations = [&variable.location, &flag_value.location];
                    let problem = ConfigProblem::new(Fail, summary, &locations, "Keep one of the two.");
                    self.problems.push(problem.with_topic(ProblemTopic::Duplicates));
                }
            } else if !variable.value.is_empty() {
                self.values
                    .insert(flag, LocatedText::new(&variable.value, &variable.location));
            }
        }
    }

    fn add_problem(&mut self, status: Status, summary: &str, location: &FileLocation, advice: &str) {
        self.problems
            .push(ConfigProblem::new(status, summary, &[location], advice));
    }
}

/// Whether this version of etcd may have flags that joinwright does not know.
fn may_have_unknown_flags(etcd_minor: Option<u32>) -> bool {
    etcd_minor.is_some_and(|etcd_minor| etcd_minor > NEWEST_ETCD_MINOR)
}

fn advice_for_unknown_flag(flag: &str, valid_flags: &[&str]) -> String {
    did_you_mean_or(closest_match(flag, valid_flags), "Remove it.")
}

#[cfg(test)]
mod tests {
    use super::super::testing::{describe_problems, load_config};
    use super::*;

    #[test]
    fn a_setting_given_as_flag_and_variable_fails_even_behind_a_shell() {
        let rhel_command = r#"/bin/bash -c "GOMAXPROCS=$(nproc) /usr/bin/etcd --name=\"${ETCD_NAME}\"""#;
        let config = load_config(rhel_command, "\nETCD_NAME=m0\nETCD_DATA_DIR=/d").unwrap();
        assert_eq!(
            describe_problems(&config.problems),
            ["fail etcd exits because ETCD_NAME is also given as --name @ env:2 unit:2"]
        );
        assert_eq!(config.get("data-dir").unwrap().location.to_string(), "env:3");
    }

    #[test]
    fn flags_are_parsed_as_go_does() {
        let config = load_config("etcd -name m0 --client-cert-auth --data-dir=/d", "ETCD_WAL_DIR=").unwrap();
        assert_eq!(config.name(), "m0");
        assert_eq!(config.data_dir(), "/d");
        assert_eq!(config.text("wal-dir"), None);
        assert_eq!(config.problems, []);
    }

    #[test]
    fn mistakes_are_reported_without_quoting_values() {
        let config = load_config("etcd --auto-tls secret --debug --name a --name b", "ETCD_NAMES=secret").unwrap();
        let expected = [
            "fail etcd refuses an argument that is not a flag @ unit:2",
            "fail etcd has no flag --debug @ unit:2",
            "warn --name is given twice, and etcd uses the last value @ unit:2 unit:2",
            "warn etcd ignores ETCD_NAMES @ env:1",
        ];
        assert_eq!(describe_problems(&config.problems), expected);
    }

    #[test]
    fn a_config_file_replaces_all_flags_and_variables() {
        let config = load_config("etcd --name a", "ETCD_NAME=b\nETCD_CONFIG_FILE=/c").unwrap();
        let file = TextFile::new("/c", "name: c\nwal-dir:\npeer-transport-security:\n  cert-file: /p");
        let config = config.with_config_file(&file).unwrap();
        assert_eq!(config.data_dir(), "c.etcd");
        assert_eq!(config.text("wal-dir"), None);
        assert_eq!(config.get("peer-cert-file").unwrap().location.line, 4);
        assert_eq!(
            describe_problems(&config.problems),
            ["warn etcd reads only /c, and ignores its flags and variables @ unit:2"]
        );
    }

    #[test]
    fn a_wrapper_command_gives_no_settings() {
        for command in [
            "/usr/local/bin/run-etcd",
            "docker run etcd --name a",
            "sh -c 'etcd --name $(hostname)'",
            "",
        ] {
            assert!(load_config(command, "").is_none(), "{command}");
        }
    }
}
