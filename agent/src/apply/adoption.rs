//! Refuses to take over an etcd member that was set up by hand, if it would not work with the files that
//! `joinwright render` made for this node (its bundle).
//!
//! `apply` replaces etcd's unit and config but does not restart it, so a mismatch would only show at the next restart.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use joinwright_common::files::read_if_present;
use joinwright_common::x509::Certificate;
use joinwright_model::names::Role;
use joinwright_model::net::EtcdUrl;
use joinwright_model::paths::{ETCD_CONF, ETCD_PKI, ETCD_USER};
use joinwright_model::plan::Plan;
use joinwright_model::ports::ETCD_CLIENT;
use joinwright_model::systemd::{self, parse_environment_file};
use joinwright_model::text_file::TextFile;
use nix::unistd::User;

use crate::bundle::Bundle;
use crate::etcd::local::{self, LocalMember};
use crate::host::systemd::Unit;
use crate::host::{exec, files};

/// The settings with which a drop-in would change how the bundle's unit runs etcd.
const OVERRIDING_SETTINGS: [&str; 4] = ["ExecStart", "Environment", "EnvironmentFile", "User"];

/// Returns the reasons why this host's existing etcd member may not work with the bundle. `--force` overrides them.
///
/// `installed` is the bundle that was last applied here. The member is checked only if the cluster was adopted (set up
/// without joinwright), and no bundle with the role `etcd` is installed.
pub fn find_refusals(bundle: &Bundle, installed: Option<&Bundle>) -> Result<Vec<String>> {
    // The plan is the bundle's description of its node and the cluster.
    let plan = &bundle.manifest.plan;
    // Only a cluster that joinwright initialises has a founder, the control plane that runs `kubeadm init`.
    let is_adopted_cluster = plan.kubernetes.founder.is_none();
    let is_managed_already = installed.is_some_and(|installed| installed.manifest.plan.node.roles.has(Role::Etcd));
    if !is_adopted_cluster || !plan.node.roles.has(Role::Etcd) || is_managed_already {
        return Ok(Vec::new());
    }
    let Some(unit) = local::find_unit()? else {
        return Ok(Vec::new());
    };

    let mut problems = match LocalMember::from_unit(&unit) {
        Ok(member) if has_no_data(&member) => return Ok(Vec::new()),
        Ok(member) => find_member_problems(bundle, &member)?,
        Err(error) => vec![format!("{error:#}")],
    };
    problems.extend(find_program_problem(&unit)?);
    problems.extend(find_drop_in_problems(&unit)?);

    Ok(problems
        .iter()
        .map(|problem| format!("the existing etcd may not work after a restart with the bundle's files: {problem}"))
        .collect())
}

/// Whether the member's data directory is known, can be read, and has no data.
fn has_no_data(member: &LocalMember) -> bool {
    member
        .data_dirs()
        .is_some_and(|dirs| matches!(dirs.read_stored_ids(), Ok(None)))
}

/// Compares the member's configuration with the bundle's, and returns the differences that would break it.
fn find_member_problems(bundle: &Bundle, member: &LocalMember) -> Result<Vec<String>> {
    let plan = &bundle.manifest.plan;
    let mut problems = find_name_and_dir_problems(bundle, member);
    problems.extend(find_peer_url_problem(plan, member));
    problems.extend(find_client_url_problem(plan, member));
    problems.extend(find_certificate_problems(bundle, member)?);
    problems.extend(find_owner_problem(member)?);
    Ok(problems)
}

/// Compares the member's name, data directory and WAL directory with those in the bundle's etcd.conf.
fn find_name_and_dir_problems(bundle: &Bundle, member: &LocalMember) -> Vec<String> {
    let conf_text = String::from_utf8_lossy(bundle.file_content(ETCD_CONF).unwrap_or_default());
    let bundle_variables = parse_environment_file(&TextFile::new(ETCD_CONF, conf_text));

    // An environment file has no sections.
    let no_section = "";

    let mut problems = Vec::new();
    let mut compare = |label: &str, variable: &str, current_value: Option<&str>| {
        let bundle_value =
            systemd::last_setting(&bundle_variables, no_section, variable).map(|setting| setting.value.as_str());
        if current_value != bundle_value {
            problems.push(format!(
                "its {label} is {}, but the bundle has {}",
                current_value.unwrap_or("not set"),
                bundle_value.unwrap_or("none")
            ));
        }
    };
    let data_dir = member.data_dirs().map(|dirs| dirs.data);
    compare("name", "ETCD_NAME", Some(member.config.name()));
    compare("data directory", "ETCD_DATA_DIR", data_dir.as_deref());
    compare("WAL directory", "ETCD_WAL_DIR", member.host_path("wal-dir").as_deref());
    problems
}

/// Reports a member whose advertised peer URLs are not exactly the one in the bundle.
fn find_peer_url_problem(plan: &Plan, member: &LocalMember) -> Option<String> {
    let bundle_member = plan.etcd.members.iter().find(|listed| listed.node == plan.node.name)?;
    let peer_url = &bundle_member.peer_url;
    if member.urls("initial-advertise-peer-urls") == [peer_url.clone()] {
        return None;
    }
    Some(format!(
        "its peer URL is not the bundle's {peer_url}; change it with `etcdctl member update`"
    ))
}

/// Reports the first of the member's client URLs that the bundle's configuration does not serve.
fn find_client_url_problem(plan: &Plan, member: &LocalMember) -> Option<String> {
    let mut client_urls = member.urls("advertise-client-urls");
    client_urls.extend(member.urls("listen-client-urls"));
    let lost_url = client_urls.iter().find(|url| !is_served_with_bundle(url, plan))?;
    Some(format!("it would no longer serve its clients at {lost_url}"))
}

/// Whether etcd would still serve `url` with the bundle's configuration: it must use TLS and port 2379, and point at
/// this host.
fn is_served_with_bundle(url: &EtcdUrl, plan: &Plan) -> bool {
    let is_this_host = match url.endpoint.address() {
        Some(address) => address.is_loopback() || address.is_unspecified() || address == plan.node.addresses.primary(),
        None => {
            let host_name = url.endpoint.host.to_string();
            host_name == plan.node.name.as_str() || host_name == "localhost"
        }
    };
    is_this_host && url.tls && url.endpoint.port == ETCD_CLIENT
}

/// Reports a server or peer certificate that is missing, or that the bundle's etcd CA did not issue.
fn find_certificate_problems(bundle: &Bundle, member: &LocalMember) -> Result<Vec<String>> {
    let ca_pem = bundle.file_content(&format!("{ETCD_PKI}/ca.crt")).unwrap_or_default();
    let ca = Certificate::from_pem(ca_pem)?;

    let mut problems = Vec::new();
    for flag in ["cert-file", "peer-cert-file"] {
        let certificate = read_certificate(member, flag)?;
        if !certificate.is_some_and(|certificate| certificate.is_issued_by(&ca)) {
            problems.push(format!(
                "its {flag} is missing, or was not issued by the bundle's etcd CA"
            ));
        }
    }
    Ok(problems)
}

/// Reads the certificate that an etcd flag names. Returns `None` if there is no such flag, file or certificate.
fn read_certificate(member: &LocalMember, flag: &str) -> Result<Option<Certificate>> {
    let Some(path) = member.host_path(flag) else {
        return Ok(None);
    };
    let pem = read_if_present(Path::new(&path))?;
    Ok(pem.and_then(|pem| Certificate::from_pem(&pem).ok()))
}

/// Reports data that the user `etcd` does not own. Only the WAL directory's owner is checked.
fn find_owner_problem(member: &LocalMember) -> Result<Option<String>> {
    let Some(dirs) = member.data_dirs() else {
        return Ok(None);
    };
    let owner_uid = Path::new(&dirs.wal).metadata().ok().map(|metadata| metadata.uid());
    let etcd_uid = User::from_name(ETCD_USER)?.map(|user| user.uid.as_raw());
    if owner_uid == etcd_uid {
        return Ok(None);
    }
    let is_wal_in_data_dir = Path::new(&dirs.wal).starts_with(&dirs.data);
    let wrongly_owned = if is_wal_in_data_dir { &dirs.data } else { &dirs.wal };
    Ok(Some(format!(
        "{wrongly_owned} does not belong to the user {ETCD_USER}, which the bundle's unit runs as"
    )))
}

/// Reports the etcd program that the existing unit runs, if the bundle's unit would run another.
fn find_program_problem(unit: &Unit) -> Result<Option<String>> {
    let command = unit.command()?;
    let mut words = command.iter().flat_map(|argument| argument.split(' '));
    let Some(current_program) = words.find(|word| word.ends_with("/etcd")) else {
        return Ok(None);
    };

    let program_in_path = exec::STANDARD_PATH
        .split(':')
        .find_map(|folder| Path::new(folder).join("etcd").canonicalize().ok());
    if program_in_path == Path::new(current_program).canonicalize().ok() {
        return Ok(None);
    }
    Ok(Some(format!(
        "it runs {current_program}, but the bundle's unit runs the first etcd in systemd's search path"
    )))
}

/// Reports the first setting in each of the unit's drop-ins that would override the bundle's unit.
fn find_drop_in_problems(unit: &Unit) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    // The first file is the unit itself.
    for drop_in in unit.files.iter().skip(1) {
        let settings = systemd::parse_ini_settings(&files::read_required(drop_in)?);
        let overriding = settings
            .iter()
            .find(|setting| OVERRIDING_SETTINGS.contains(&setting.key.as_str()));
        if let Some(setting) = overriding {
            problems.push(format!(
                "the drop-in {} would override the bundle's unit",
                setting.location
            ));
        }
    }
    Ok(problems)
}
