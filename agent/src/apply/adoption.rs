//! An etcd member that someone built by hand must come back from its next restart on our files.

use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use joinwright_common::files::read_if_present;
use joinwright_common::x509::Certificate;
use joinwright_model::names::Role;
use joinwright_model::net::EtcdUrl;
use joinwright_model::paths::{ETCD_CONF, ETCD_PKI, ETCD_USER};
use joinwright_model::ports::ETCD_CLIENT;
use joinwright_model::systemd::{environment_file, last};
use joinwright_model::text_file::TextFile;
use nix::unistd::User;

use crate::bundle::Bundle;
use crate::etcd::local;
use crate::etcd::local::Local;
use crate::host::{files, program};

/// What the bundle would change of a member with data, where that would strand it.
fn differences(bundle: &Bundle, member: &Local) -> Result<Vec<String>> {
    let (plan, mut found) = (&bundle.manifest.plan, Vec::new());
    let ours = environment_file(&TextFile::new(
        ETCD_CONF,
        String::from_utf8_lossy(bundle.content(ETCD_CONF).unwrap_or_default()),
    ));
    let pairs = [
        ("name", Some(member.config.name().to_owned()), "ETCD_NAME"),
        ("data directory", member.folders().map(|it| it.data), "ETCD_DATA_DIR"),
        ("log directory", member.path("wal-dir"), "ETCD_WAL_DIR"),
    ];
    for (what, theirs, variable) in pairs {
        let planned = last(&ours, "", variable).map(|it| it.value.as_str());
        if theirs.as_deref() != planned {
            let [theirs, planned] = [theirs.as_deref(), planned].map(|it| it.unwrap_or("none"));
            found.push(format!("its {what} is {theirs}, and the bundle's is {planned}"));
        }
    }
    let planned = plan
        .etcd
        .members
        .iter()
        .find(|it| it.node == plan.node.name)
        .map(|it| it.peer_url.clone());
    if let Some(planned) = planned.filter(|planned| member.urls("initial-advertise-peer-urls") != [planned.clone()]) {
        found.push(format!(
            "its peer URL is not {planned}, which `etcdctl member update` changes"
        ));
    }
    let is_served = |url: &EtcdUrl| {
        let is_here = |it: IpAddr| it.is_loopback() || it.is_unspecified() || it == plan.node.addresses.primary();
        let name = url.endpoint.host.to_string();
        let is_here = url
            .endpoint
            .address()
            .map_or([plan.node.name.as_str(), "localhost"].contains(&&*name), is_here);
        is_here && url.tls && url.endpoint.port == ETCD_CLIENT
    };
    let for_clients = ["advertise-client-urls", "listen-client-urls"]
        .map(|flag| member.urls(flag))
        .concat();
    found.extend(
        for_clients
            .iter()
            .find(|url| !is_served(url))
            .map(|url| format!("it would no longer serve its clients at {url}")),
    );
    let ca = Certificate::from_pem(bundle.content(&format!("{ETCD_PKI}/ca.crt")).unwrap_or_default())?;
    for flag in ["cert-file", "peer-cert-file"] {
        let pem = member
            .path(flag)
            .map(|path| read_if_present(Path::new(&path)))
            .transpose()?
            .flatten();
        if !pem
            .and_then(|pem| Certificate::from_pem(&pem).ok())
            .is_some_and(|it| it.is_issued_by(&ca))
        {
            found.push(format!("it has no {flag} from the bundle's etcd CA"));
        }
    }
    if let Some(folders) = member.folders() {
        let owner = Path::new(&folders.log).metadata().ok().map(|it| it.uid());
        if owner != User::from_name(ETCD_USER)?.map(|user| user.uid.as_raw()) {
            found.push(format!(
                "{} does not belong to the user {ETCD_USER}, as which it would run",
                folders.data
            ));
        }
    }
    Ok(found)
}

pub fn refusals(bundle: &Bundle, installed: Option<&Bundle>) -> Result<Vec<String>> {
    let plan = &bundle.manifest.plan;
    let is_ours = installed.is_some_and(|old| old.manifest.plan.node.roles.has(Role::Etcd));
    if plan.kubernetes.founder.is_some() || !plan.node.roles.has(Role::Etcd) || is_ours {
        return Ok(Vec::new());
    }
    let Some(unit) = local::unit()? else {
        return Ok(Vec::new());
    };
    let mut found = match Local::of_unit(&unit) {
        Ok(member) if member.folders().is_some_and(|it| matches!(it.stored(), Ok(None))) => return Ok(Vec::new()),
        Ok(member) => differences(bundle, &member)?,
        Err(error) => vec![format!("{error:#}")],
    };
    let command = unit.command()?;
    if let Some(theirs) = command
        .iter()
        .flat_map(|word| word.split(' '))
        .find(|word| word.ends_with("/etcd"))
    {
        let ours = program::STANDARD_PATH
            .split(':')
            .find_map(|folder| Path::new(folder).join("etcd").canonicalize().ok());
        if ours != Path::new(theirs).canonicalize().ok() {
            found.push(format!(
                "it runs {theirs}, and the bundle's unit the first etcd in systemd's path"
            ));
        }
    }
    for path in unit.files.iter().skip(1) {
        let settings = joinwright_model::systemd::settings(&files::required(path)?);
        let overrides = settings
            .iter()
            .find(|it| ["ExecStart", "Environment", "EnvironmentFile", "User"].contains(&&*it.key));
        found.extend(overrides.map(|it| format!("{} would override the bundle's unit", it.place)));
    }
    Ok(found
        .iter()
        .map(|why| format!("etcd may not come back from a restart as it is: {why}"))
        .collect())
}
