//! Helpers for the unit tests of etcd's settings.

use super::config::Config;
use super::problem::Remark;
use crate::join;
use crate::systemd::{command, environment_file, settings};
use crate::text_file::TextFile;

/// Loads the settings of etcd 3.5 from a unit file called `unit` and an environment file called `env`.
pub fn load_config(exec_start: &str, environment: &str) -> Option<Config> {
    let variables = environment_file(&TextFile::new("env", environment));
    let unit = settings(&TextFile::new("unit", format!("[Service]\nExecStart={exec_start}")));
    Config::read(&command(&unit, &variables), &variables, Some(5))
}

/// Formats each problem as `STATUS SUMMARY @ LOCATIONS`.
pub fn describe_problems(problems: &[Remark]) -> Vec<String> {
    problems
        .iter()
        .map(|problem| {
            format!(
                "{} {} @ {}",
                problem.status,
                problem.summary,
                join(&problem.places, " ")
            )
        })
        .collect()
}
