//! Assembles a host's systemd services from the imported units, drop-ins and environment files, as systemd would.

use std::collections::BTreeMap;
use std::convert::Infallible;

use joinwright_model::report::Status::Unknown;
use joinwright_model::systemd::{self, Setting, UNKNOWN_VALUE};
use joinwright_model::text_file::{FileLocation, LocatedText};

use super::environment::close_open_quotes;
use super::lookup::FileLookup;
use crate::import::findings::{Findings, UNREADABLE};
use crate::import::input::{DetectedFile, FileKind, InputFile, files_of_kind};

/// A systemd service that may run etcd or the API server.
pub struct Service<'a> {
    /// The unit file, or the first drop-in if the unit file was not imported.
    pub input: &'a InputFile,
    /// The settings of the unit, followed by those of its drop-ins.
    pub settings: Vec<Setting>,
    /// The environment variables, from `Environment=` and `EnvironmentFile=`.
    pub variables: Vec<Setting>,
    /// The words of `ExecStart=`, with variables expanded. A variable expands to `UNKNOWN_VALUE` if its value may be in
    /// an environment file that was not imported.
    pub command: Vec<LocatedText>,
    /// The files that were not imported: environment files, or the unit itself if there are only drop-ins.
    pub missing_files: Vec<String>,
    /// `None` if it is not known.
    pub working_directory: Option<String>,
}

impl Service<'_> {
    /// Whether any word of the command is `program`, or a path to it.
    pub fn runs(&self, program: &str) -> bool {
        self.command
            .iter()
            .any(|word| word.text.rsplit('/').next() == Some(program))
    }

    /// Returns the line with `ExecStart=`, or else the file as a whole.
    pub fn command_location(&self) -> FileLocation {
        match systemd::last_setting(&self.settings, "Service", "ExecStart") {
            Some(exec_start) => exec_start.location.clone(),
            None => self.input.file.whole_file_location(),
        }
    }
}

/// The imported files of one unit, by the name of the drop-in. The unit file has the key `UNIT_FILE`.
type UnitFiles<'a> = BTreeMap<&'a str, &'a InputFile>;

/// The key of the unit file itself in `UnitFiles`. It is empty so that it sorts before the drop-ins.
const UNIT_FILE: &str = "";

/// Loads the services from one imported folder, keeping those whose name or command mentions etcd or the API server.
///
/// `lookup` finds their environment files among the imported files, and marks them as used. Problems go to `findings`.
pub fn load_services<'a>(
    folder_files: &[DetectedFile<'a>],
    lookup: &mut FileLookup<'_>,
    findings: &mut Findings,
) -> Vec<Service<'a>> {
    // Without a `hostname` file, `%H` expands to a placeholder, which is reported wherever it is used.
    let hostname_file = files_of_kind(folder_files, FileKind::Hostname).next();
    let hostname = hostname_file.map_or("<hostname>", |input| input.file.text.trim());

    group_by_unit(folder_files)
        .iter()
        .filter_map(|(unit_name, unit_files)| load_service(unit_name, unit_files, hostname, lookup, findings))
        .collect()
}

/// Groups unit files and drop-ins by the unit's name. Of two files with one name, keeps the one that systemd uses.
fn group_by_unit<'a>(folder_files: &[DetectedFile<'a>]) -> BTreeMap<&'a str, UnitFiles<'a>> {
    let mut units: BTreeMap<&str, UnitFiles<'_>> = BTreeMap::new();
    for input in files_of_kind(folder_files, FileKind::SystemdUnit) {
        let (unit_name, key) = match unit_of_drop_in(&input.file.path) {
            Some(unit_name) => (unit_name, input.file.file_name()),
            None => (input.file.file_name(), UNIT_FILE),
        };
        let kept = units.entry(unit_name).or_default().entry(key).or_insert(input);
        if precedence(input) > precedence(kept) {
            *kept = input;
        }
    }
    units
}

/// Returns `etcd.service` for a path such as `etcd.service.d/override.conf`, and `None` for any other file.
fn unit_of_drop_in(path: &str) -> Option<&str> {
    let parent_folder = path.rsplit('/').nth(1)?;
    parent_folder
        .strip_suffix(".d")
        .filter(|unit_name| unit_name.ends_with(".service"))
}

/// Ranks a file as systemd does: /etc overrides /run, which overrides the folders of packages.
fn precedence(input: &InputFile) -> u8 {
    match &input.path_on_host {
        Some(path) if path.starts_with("/etc/") => 2,
        Some(path) if path.starts_with("/run/") => 1,
        _ => 0,
    }
}

/// Assembles one service. Returns `None` if it has nothing to do with etcd or the API server.
fn load_service<'a>(
    unit_name: &str,
    unit_files: &UnitFiles<'a>,
    hostname: &str,
    lookup: &mut FileLookup<'_>,
    findings: &mut Findings,
) -> Option<Service<'a>> {
    let input = *unit_files.values().next()?;
    let settings = read_settings(unit_name, unit_files, hostname);
    let exec_start = systemd::last_setting(&settings, "Service", "ExecStart").map_or("", |setting| &setting.value);
    if !mentions_etcd_or_api_server(unit_name) && !mentions_etcd_or_api_server(exec_start) {
        return None;
    }

    let environment = load_environment(input, &settings, lookup, findings);
    let command = if environment.missing.is_empty() {
        systemd::service_command(&settings, &environment.variables)
    } else {
        systemd::service_command_with_unknown_values(&settings, &environment.variables)
    };
    report_missing_files(input, &environment.missing, &command, lookup, findings);

    let has_unit_file = unit_files.contains_key(UNIT_FILE);
    let mut missing_files: Vec<_> = environment
        .missing
        .iter()
        .map(|line| path_in_setting(line).to_owned())
        .collect();
    if !has_unit_file && command.is_empty() {
        missing_files.push(unit_name.to_owned());
    }

    Some(Service {
        input,
        working_directory: working_directory(&settings, has_unit_file),
        settings,
        variables: environment.variables,
        command,
        missing_files,
    })
}

/// Returns the settings of a unit and its drop-ins, with specifiers such as `%H` expanded.
fn read_settings(unit_name: &str, unit_files: &UnitFiles<'_>, hostname: &str) -> Vec<Setting> {
    let mut settings: Vec<_> = unit_files
        .values()
        .flat_map(|input| systemd::parse_ini_settings(&input.file))
        .collect();
    for setting in &mut settings {
        setting.value = systemd::expand_specifiers(&setting.value, unit_name, hostname);
    }
    settings
}

fn mentions_etcd_or_api_server(text: &str) -> bool {
    text.contains("etcd") || text.contains("kube-apiserver")
}

/// A service's environment, as far as the imported files give it.
struct ServiceEnvironment {
    variables: Vec<Setting>,
    /// The `EnvironmentFile=` lines whose file was not imported.
    missing: Vec<Setting>,
}

fn load_environment(
    unit: &InputFile,
    settings: &[Setting],
    lookup: &mut FileLookup<'_>,
    findings: &mut Findings,
) -> ServiceEnvironment {
    let mut missing = Vec::new();
    let Ok(variables) = systemd::service_environment(settings, |line| {
        let mut files = Vec::new();
        for input in lookup.find(unit, path_in_setting(line)) {
            lookup.mark_used(input);
            files.push(close_open_quotes(&input.file, findings));
        }
        if files.is_empty() {
            missing.push(line.clone());
        }
        Ok::<_, Infallible>(files)
    });
    ServiceEnvironment { variables, missing }
}

/// Reports the files of the `EnvironmentFile=` lines in `missing`, which were not imported.
///
/// An optional file may not exist on the host either, so it is reported only if the command seems to need it.
fn report_missing_files(
    unit: &InputFile,
    missing: &[Setting],
    command: &[LocatedText],
    lookup: &FileLookup<'_>,
    findings: &mut Findings,
) {
    let has_no_arguments = command.len() < 2;
    let has_unknown_variable = command.iter().any(|word| word.text.contains(UNKNOWN_VALUE));
    // `is_named_by_user`: the user passed this unit file to `import` directly, rather than a folder that contains it.
    let needs_optional_files = (has_no_arguments && unit.is_named_by_user) || has_unknown_variable;

    for line in missing {
        let is_optional = line.value.starts_with('-');
        if needs_optional_files || !is_optional {
            findings.add(
                UNREADABLE,
                Unknown,
                &line.location,
                lookup.explain_not_found(unit, path_in_setting(line)),
            );
        }
    }
}

/// Returns the service's working directory, if it is known.
fn working_directory(settings: &[Setting], has_unit_file: bool) -> Option<String> {
    let directory = match systemd::last_setting(settings, "Service", "WorkingDirectory") {
        Some(setting) if !setting.value.is_empty() => path_in_setting(setting),
        // This is systemd's default. It can be assumed only if the unit file was imported.
        _ if has_unit_file => "/",
        _ => return None,
    };
    // The value may also be `~`, the user's home, whose path is not known.
    if directory.starts_with('/') {
        Some(directory.to_owned())
    } else {
        None
    }
}

/// Returns the path in a setting, without the leading `-` that marks it as optional.
fn path_in_setting(setting: &Setting) -> &str {
    setting.value.trim_start_matches('-')
}
