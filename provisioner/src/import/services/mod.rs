//! Reads the configuration of programs that run directly on a host: etcd and the API server under systemd, Calico, and
//! CNI plugins.

/// Reads CNI configurations and Calico's environment file.
mod cni;
/// Reads environment files, and repairs unclosed quotes in them.
mod environment;
/// Reads an etcd member from its service, its environment file or its YAML file.
mod etcd;
/// Finds the imported file that a path on a host refers to.
mod lookup;
/// Assembles systemd services from units, drop-ins and environment files.
mod units;

use std::collections::{BTreeMap, BTreeSet};

use joinwright_model::report::Status::Fail;
use joinwright_model::systemd;
use joinwright_model::text_file::LocatedText;

use super::api_server;
use super::findings::{API_SERVER_REQUIRES_LOCAL_ETCD, Findings};
use super::input::{DetectedFile, FileKind, InputFile};
use super::state::ImportState;
use lookup::{FileLookup, owning_folder};
use units::Service;

/// The settings by which a systemd unit stops, or fails to start, together with another unit.
const HARD_DEPENDENCIES: [&str; 4] = ["Requires", "BindsTo", "Requisite", "PartOf"];

/// Reads the units and configuration files among `files`. Returns the paths of the files that were read as part of a
/// service's configuration.
pub fn read(files: &[DetectedFile<'_>], state: &mut ImportState) -> BTreeSet<String> {
    let mut lookup = FileLookup::new(files);

    // All units are read before any file is read on its own, because a unit may use a file in another folder.
    let mut files_by_folder: BTreeMap<&str, Vec<DetectedFile<'_>>> = BTreeMap::new();
    for &file in files {
        files_by_folder.entry(owning_folder(file.input)).or_default().push(file);
    }
    for folder_files in files_by_folder.values() {
        for service in units::load_services(folder_files, &mut lookup, &mut state.findings) {
            read_service(&service, &mut lookup, state);
        }
    }

    // etcd's YAML files come last, because an environment file may refer to one.
    let mut files = files.to_vec();
    files.sort_by_key(|file| file.kind == FileKind::EtcdYaml);
    for file in files {
        read_standalone_file(file, &mut lookup, state);
    }
    lookup.into_used_paths()
}

/// Reads a service that runs the API server or etcd.
fn read_service(service: &Service<'_>, lookup: &mut FileLookup<'_>, state: &mut ImportState) {
    if service.runs("kube-apiserver") {
        api_server::read_command(service.input, &service.command, &service.command_location(), state);
        check_dependency_on_etcd(service, &mut state.findings);
    } else {
        etcd::read_service(service, lookup, state);
    }
}

/// Reports each setting that makes the API server's service stop when the local etcd does.
fn check_dependency_on_etcd(service: &Service<'_>, findings: &mut Findings) {
    for setting in &service.settings {
        let is_hard_dependency = HARD_DEPENDENCIES.contains(&setting.key.as_str());
        if is_hard_dependency && setting.value.split(' ').any(|unit| unit.starts_with("etcd")) {
            let line = format!("{}={}", setting.key, setting.value);
            findings.add(API_SERVER_REQUIRES_LOCAL_ETCD, Fail, &setting.location, line);
        }
    }
}

/// Reads a configuration file without its unit. Skips etcd's and the API server's files if a unit has used them.
fn read_standalone_file(file: DetectedFile<'_>, lookup: &mut FileLookup<'_>, state: &mut ImportState) {
    let input = file.input;
    match file.kind {
        FileKind::CniConfig => cni::read_config(&input.file, state),
        FileKind::CalicoEnvironment => cni::read_calico_environment(&input.file, state),
        _ if lookup.is_used(input) => {}
        FileKind::EtcdEnvironment => etcd::read_environment_file(input, lookup, state),
        FileKind::EtcdYaml => etcd::read_yaml_file(input, lookup, state),
        FileKind::OtherEnvironment if input.file.text.contains("--etcd-servers") => {
            lookup.mark_used(input);
            read_api_server_environment(input, state);
        }
        _ => {}
    }
}

/// Reads an environment file whose values are flags of the API server, as in `KUBE_ARGS="--etcd-servers=..."`.
fn read_api_server_environment(input: &InputFile, state: &mut ImportState) {
    let mut command = Vec::new();
    for variable in environment::read_variables(&input.file, &mut state.findings) {
        for text in systemd::split_words(&variable.value) {
            command.push(LocatedText::new(text, &variable.location));
        }
    }
    api_server::read_command(input, &command, &input.file.location_of_text("--etcd-servers"), state);
}
