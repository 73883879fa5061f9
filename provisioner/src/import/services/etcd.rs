//! Reads an etcd member that is not a static pod.
//!
//! The member is read from its systemd service. If no unit was imported, its environment file or YAML file is enough.

use joinwright_model::etcd::EtcdConfig;
use joinwright_model::paths::ETCD_USER;
use joinwright_model::report::Status::{Unknown, Warn};
use joinwright_model::systemd::{self, Setting};
use joinwright_model::text_file::LocatedText;

use super::environment;
use super::lookup::FileLookup;
use super::units::Service;
use crate::import::findings::{ETCD_MEMBER_INCOMPATIBLE, Findings, UNREADABLE};
use crate::import::input::InputFile;
use crate::import::state::{DEFAULT_ETCD_MINOR, EtcdLauncher, EtcdMember, ImportState};
use crate::import::yaml_item::parse_documents;

/// The variables that a distribution's etcd package sets even on a host where nobody has configured etcd.
const PACKAGE_VARIABLES: [&str; 2] = ["ETCD_NAME", "ETCD_DATA_DIR"];

/// Adds the member that `service` runs, if it runs one.
pub fn read_service(service: &Service<'_>, lookup: &mut FileLookup<'_>, state: &mut ImportState) {
    if !is_configured(service) {
        return;
    }
    let is_etcd_unit = service.input.file.path.contains("etcd.service");
    if is_etcd_unit {
        check_user(service, &mut state.findings);
    }

    let mut config = EtcdConfig::from_command(&service.command, &service.variables, Some(DEFAULT_ETCD_MINOR));
    if config.is_none() && is_etcd_unit {
        let message = if service.command.is_empty() {
            "no imported file has etcd's ExecStart=, so only its environment variables were read"
        } else {
            "etcd is started through another program, so only its environment variables were read"
        };
        state
            .findings
            .add(UNREADABLE, Unknown, service.command_location(), message);
        config = config_from_arguments_and_variables(service.input, &[], &service.variables);
    }

    if let Some(config) = config {
        let launcher = EtcdLauncher::SystemdUnit {
            working_directory: service.working_directory.clone(),
            missing_files: service.missing_files.clone(),
        };
        add_member(service.input, config, launcher, lookup, state);
    }
}

/// Adds the member that an environment file configures, when no imported unit reads that file.
pub fn read_environment_file(input: &InputFile, lookup: &mut FileLookup<'_>, state: &mut ImportState) {
    let variables = environment::read_variables(&input.file, &mut state.findings);
    if let Some(config) = config_from_arguments_and_variables(input, &[], &variables) {
        add_member(input, config, EtcdLauncher::Unknown, lookup, state);
    }
}

/// Adds the member that a YAML file configures, when no imported file names it as `--config-file`.
pub fn read_yaml_file(input: &InputFile, lookup: &mut FileLookup<'_>, state: &mut ImportState) {
    // This is the path by which `lookup` finds the file again. A path on a host is escaped, as it is read as a glob.
    let path = match &input.path_on_host {
        Some(path_on_host) => glob::Pattern::escape(path_on_host),
        None => input.file.file_name().to_owned(),
    };
    if let Some(config) = config_from_arguments_and_variables(input, &["--config-file", &path], &[]) {
        add_member(input, config, EtcdLauncher::Unknown, lookup, state);
    }
}

/// Whether the service has arguments or etcd settings. A package's unit that nobody has configured is not a member.
fn is_configured(service: &Service<'_>) -> bool {
    let has_arguments = service.command.len() > 1;
    let mut names = service.variables.iter().map(|variable| variable.key.as_str());
    has_arguments || names.any(|name| name.starts_with("ETCD_") && !PACKAGE_VARIABLES.contains(&name))
}

/// Warns if the service does not run as `ETCD_USER`, as the unit that joinwright renders does.
fn check_user(service: &Service<'_>, findings: &mut Findings) {
    let location = match systemd::last_setting(&service.settings, "Service", "User") {
        Some(user) if user.value == ETCD_USER => return,
        Some(user) => user.location.clone(),
        // An empty command means that only drop-ins were imported, and the unit itself may set the user.
        None if service.command.is_empty() => return,
        None => service.command_location(),
    };
    let message = format!("the service does not run as the user {ETCD_USER}, which must own the data directory");
    findings.add(ETCD_MEMBER_INCOMPATIBLE, Warn, location, message);
}

/// Returns the configuration that etcd would have if it were started directly, with `arguments` and `variables`.
fn config_from_arguments_and_variables(
    input: &InputFile,
    arguments: &[&str],
    variables: &[Setting],
) -> Option<EtcdConfig> {
    let word = |text: &str| LocatedText {
        text: text.to_owned(),
        location: input.file.whole_file_location(),
    };
    let mut command = vec![word("etcd")];
    command.extend(arguments.iter().map(|argument| word(argument)));
    EtcdConfig::from_command(&command, variables, Some(DEFAULT_ETCD_MINOR))
}

/// Adds a member to `state`. If its `--config-file` cannot be read, the error is reported and no member is added.
fn add_member(
    input: &InputFile,
    mut config: EtcdConfig,
    launcher: EtcdLauncher,
    lookup: &mut FileLookup<'_>,
    state: &mut ImportState,
) {
    config.may_have_unread_settings = match &launcher {
        EtcdLauncher::SystemdUnit { missing_files, .. } => !missing_files.is_empty(),
        // A file that does not even name the member is unlikely to hold all its settings.
        _ => config.get("name").is_none(),
    };

    if let Some(config) = apply_config_file(input, config, lookup, &mut state.findings) {
        state.etcd_members.push(EtcdMember {
            config,
            input: input.clone(),
            launcher,
        });
    }
}

/// If `config` has `--config-file`, replaces its settings with those in that file, as etcd does.
///
/// Returns `None`, and adds a finding, if the file was not imported or cannot be parsed.
fn apply_config_file(
    input: &InputFile,
    config: EtcdConfig,
    lookup: &mut FileLookup<'_>,
    findings: &mut Findings,
) -> Option<EtcdConfig> {
    let Some(path) = config.get("config-file") else {
        return Some(config);
    };
    let Some(config_file) = lookup.find(input, &path.text).pop() else {
        findings.add(
            UNREADABLE,
            Unknown,
            &path.location,
            lookup.explain_not_found(input, &path.text),
        );
        return None;
    };
    lookup.mark_used(config_file);

    match config.with_config_file(&config_file.file) {
        Ok(config) => Some(config),
        Err(error) => {
            // `parse_documents` explains a YAML syntax error better, so `error` is used only if the file parses.
            let documents = parse_documents(&config_file.file, findings);
            if !documents.is_empty() {
                findings.add_syntax_error(&config_file.file.whole_file_location(), error);
            }
            None
        }
    }
}
