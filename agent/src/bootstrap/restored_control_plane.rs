//! Starts a control plane on the data of a restored etcd, when no API server is left that it could join.
//!
//! That takes `kubeadm init`, on any control plane, without the phases that would overwrite what the snapshot holds.

use anyhow::{Context, Result, bail};
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::preflight::folder_is_empty;
use joinwright_model::text_file::TextFile;
use serde_json::{Value as Json, json};

use super::context::Bootstrap;
use super::result::Stage;
use super::{init, join, kubeadm, kubeadm_files};
use crate::etcd::local::LocalMember;
use crate::host::block_on;
use crate::kube::kubeadm::Component;
use crate::kube::kubeadm_workspace::{KubeadmSettings, KubeadmWorkspace};
use crate::peer::membership_query;
use crate::peer::protocol::Membership;
use crate::retry::RetryError;
use crate::state::bootstrap::Operation;

const PHASES_THAT_CHANGE_THE_CLUSTER: [&str; 5] = [
    "upload-config",
    "upload-certs",
    "bootstrap-token",
    "addon",
    "show-join-command",
];

/// Whether this control plane has to start that way although the restore ran on a host that only runs etcd.
///
/// Several control planes may do so at once. They share one etcd, so no second cluster can come of it.
pub fn is_needed(bootstrap: &mut Bootstrap<'_>) -> Result<bool> {
    let plan = bootstrap.plan();
    if !bootstrap.options.may_repair || plan.etcd.mode != EtcdMode::Systemd || !plan.node.roles.has(Role::ControlPlane)
    {
        return Ok(false);
    }
    bootstrap.retry(|bootstrap| {
        let facts = bootstrap.pre_join_facts();
        if facts.api_server()?.is_ok() || !matches!(facts.etcd_restore(), Ok(Some(_))) {
            return Ok(false);
        }
        let plan = bootstrap.plan();
        for reply in block_on(membership_query::ask_all(&facts.expected.agent_tls()?, plan))? {
            let is_control_plane = plan
                .find_node(&reply.node)
                .is_some_and(|node| node.roles.has(Role::ControlPlane));
            if is_control_plane
                && reply
                    .membership
                    .is_ok_and(|state| state.kubernetes == Membership::Member)
            {
                let reason = format!("the API server of {} does not answer at the endpoint yet", reply.node);
                return Err(RetryError::Transient(reason));
            }
        }
        Ok(true)
    })
}

/// Runs `kubeadm init` on the restored data, or resumes that.
pub fn start(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    bootstrap.enter_stage(Stage::Kubeadm)?;
    init::wait_for_load_balancer(bootstrap)?;
    let mut skipped_phases = PHASES_THAT_CHANGE_THE_CLUSTER.to_vec();
    if bootstrap.unfinished_operations.kubeadm.is_some() {
        kubeadm_files::delete_incomplete(bootstrap)?;
        // The preflight checks would fail on the files that the first run wrote.
        skipped_phases.push("preflight");
    }
    let settings = read_settings(bootstrap)?;
    let workspace = KubeadmWorkspace::new(&settings)?.with_patches(&bootstrap.bundle)?;
    let arguments = [
        "init",
        &workspace.config_flag(),
        "--skip-token-print",
        &kubeadm::skip_phases_flag(&settings.init, &skipped_phases),
    ];

    bootstrap.unfinished_operations.is_on_restored_etcd = true;
    bootstrap.set_kubeadm_in_progress(Some(Operation::Init))?;
    if let Err(failure) = kubeadm::run(bootstrap, &arguments)? {
        if failure.is_in_preflight && !skipped_phases.contains(&"preflight") {
            bootstrap.set_kubeadm_in_progress(None)?;
        }
        bail!("{failure}\nRun this command again to resume");
    }
    bootstrap.retry(join::annotate_cri_socket)?;
    bootstrap.record_change("started the control plane on the restored etcd, with `kubeadm init`");
    bootstrap.set_kubeadm_in_progress(None)
}

/// Returns the stacked member that `kubeadm init` is going to set up.
pub fn future_etcd_member(bootstrap: &Bootstrap<'_>) -> Result<LocalMember> {
    let workspace = KubeadmWorkspace::new(&read_settings(bootstrap)?)?.with_patches(&bootstrap.bundle)?;
    workspace.generate(&["etcd", "local"])?;
    let manifest = workspace.read_generated("etcd.yaml")?;
    LocalMember::from_manifest(&TextFile::new(Component::Etcd.manifest_path(), manifest))
}

/// Returns the cluster's settings with an InitConfiguration for this node, which only the founder's bundle has.
fn read_settings(bootstrap: &Bootstrap<'_>) -> Result<KubeadmSettings> {
    let plan = bootstrap.plan();
    let mut settings = KubeadmSettings::read(&bootstrap.bundle)?.context("the bundle has no settings for kubeadm")?;
    let join_path = plan
        .kubernetes
        .join_config
        .as_ref()
        .context("the bundle has no config for `kubeadm join`")?;
    let join_config = kubeadm::read_config(&bootstrap.bundle, join_path.as_str())?;
    settings.init["nodeRegistration"] = join_config["nodeRegistration"].clone();
    settings.init["localAPIEndpoint"] = join_config["controlPlane"]["localAPIEndpoint"].clone();
    if let Some(timeouts) = join_config.get("timeouts") {
        settings.init["timeouts"] = timeouts.clone();
    }

    // The data directory is not empty, and the other members are gone.
    let expected_error = match &plan.etcd.data_dir {
        Some(data_dir) if plan.etcd.mode == EtcdMode::Stacked => folder_is_empty(data_dir.as_str()),
        _ => "ExternalEtcdVersion".to_owned(),
    };
    let ignored = &mut settings.init["nodeRegistration"]["ignorePreflightErrors"];
    match ignored {
        Json::Array(names) => names.push(json!(expected_error)),
        _ => *ignored = json!([expected_error]),
    }
    Ok(settings)
}
