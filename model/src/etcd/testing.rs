//! Helpers for the unit tests of etcd's settings.

use super::config::EtcdConfig;
use super::problem::ConfigProblem;
use crate::join;
use crate::systemd::{parse_environment_file, parse_ini_settings, service_command};
use crate::text_file::TextFile;

/// Loads the settings of etcd 3.5 from a unit file called `unit` and an environment file called `env`.
pub fn load_config(exec_start: &str, environment: &str) -> Option<EtcdConfig> {
    let variables = parse_environment_file(&TextFile::new("env", environment));
    let unit = parse_ini_settings(&TextFile::new("unit", format!("[Service]\nExecStart={exec_start}")));
    let etcd_minor_version = Some(5);
    EtcdConfig::from_command(&service_command(&unit, &variables), &variables, etcd_minor_version)
}

/// Formats each problem as `STATUS SUMMARY @ LOCATIONS`.
pub fn describe_problems(problems: &[ConfigProblem]) -> Vec<String> {
    problems
        .iter()
        .map(|problem| {
            format!(
                "{} {} @ {}",
                problem.status,
                problem.summary,
                join(&problem.locations, " ")
            )
        })
        .collect()
}
