//! What there is to see only after the join.

use std::path::Path;

use joinwright_common::files::folder_of;
use joinwright_common::x509::Certificate;
use joinwright_model::text_file::TextFile;
use time::OffsetDateTime;

use super::{Fact, FactError, Facts};
use crate::host::network::cni;
use crate::host::network::https::{Client, Credentials, RequestError};
use crate::host::{block_on, files, program};
use crate::kube::api;
use crate::kube::api::nodes;
use crate::kube::api::nodes::Lease;
use crate::kube::api::services;
use crate::kube::api::services::Services;
use crate::kube::kubeadm::KUBELET_CLIENT;

pub const CONFLICT: &str = "Operation cannot be fulfilled on leases.coordination.k8s.io";

pub fn lease(facts: &Facts) -> Fact<Option<Lease>> {
    facts.running_api()?;
    let lease = facts.ask_as_kubelet(async |client| nodes::lease(client, &facts.expected.name).await)?;
    lease.map_err(|trouble| FactError::after("identity.unique", format!("the lease cannot be read: {trouble}")))
}

/// How often, in the last two minutes, the kubelet found that another had renewed its lease.
pub fn lease_conflicts(facts: &Facts) -> Fact<usize> {
    // To anyone else, journalctl shows an empty log.
    if !*facts.is_root()? {
        return Err(FactError::new("cannot read the kubelet's journal: Permission denied"));
    }
    let arguments = [
        "--unit=kubelet.service",
        "--since=-2min",
        "--lines=2000",
        "--output=cat",
        "--quiet",
    ];
    Ok(program::ask("journalctl", &arguments)?
        .lines()
        .filter(|line| line.contains(CONFLICT))
        .count())
}

pub fn kubelet_health(facts: &Facts) -> Fact<Option<Result<(), RequestError>>> {
    let Some(endpoint) = &facts.kubelet()?.health else {
        return Ok(None);
    };
    Ok(Some(block_on(async {
        let reply = Client::connect(endpoint, false, &Credentials::default())
            .await?
            .get("/healthz")
            .await?;
        let text = reply.text();
        match (reply.status, text.lines().find(|line| line.starts_with("[-]"))) {
            (200, _) => Ok(()),
            (status, Some(part)) => Err(RequestError::Status(status, part.to_owned())),
            _ => reply.json(),
        }
    })?))
}

/// The kubelet's certificate is for a server that turns away anonymous callers.
pub fn own_api(facts: &Facts) -> Fact<Result<Vec<String>, RequestError>> {
    facts.ask_own_api(facts.as_kubelet(), api::unready_parts)
}

#[derive(Default)]
pub struct CniFiles {
    pub config: Option<TextFile>,
    pub has_flannel_subnet: bool,
}

pub fn cni_files(_: &Facts) -> Fact<CniFiles> {
    Ok(CniFiles {
        config: cni::config()?,
        has_flannel_subnet: files::exists(cni::FLANNEL_SUBNET)?,
    })
}

pub fn services(facts: &Facts) -> Fact<Services> {
    facts.administer("the Services cannot be read", services::survey)
}

/// When the kubelet got its first certificate. It keeps the old ones until `kubeadm reset`.
pub fn join_time(_: &Facts) -> Fact<Option<OffsetDateTime>> {
    /// The controller manager dates a certificate back by this much.
    const BACKDATING: time::Duration = time::Duration::minutes(5);
    let folder = folder_of(Path::new(KUBELET_CLIENT));
    let is_dated = |name: &&String| name.starts_with("kubelet-client-2") && name.ends_with(".pem");
    let names = files::names(&folder.to_string_lossy())?;
    let Some(path) = names.iter().filter(is_dated).min().map(|name| folder.join(name)) else {
        return Ok(None);
    };
    let certificate = Certificate::from_pem(files::required(&path.to_string_lossy())?.text.as_bytes())?;
    // The later of two clocks, so that one that was behind raises no alarm.
    let written = OffsetDateTime::from(path.metadata()?.modified()?);
    Ok(Some(written.max(certificate.not_before + BACKDATING)))
}

pub fn creation_times(facts: &Facts) -> Fact<api::CreationTimes> {
    facts.running_api()?;
    let times = facts.ask_as_kubelet(async |client| api::creation_times(client, &facts.expected.name).await)?;
    times.map_err(|trouble| {
        FactError::after(
            "identity.unique",
            format!("the cluster's age cannot be read: {trouble}"),
        )
    })
}
