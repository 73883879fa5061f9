//! Applies the manifests of the CNI plugin and of `addons`, from a control plane that has joined.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use joinwright_model::bundle::Manifest;
use joinwright_model::names::Role;
use joinwright_model::plan::Addon;
use serde_json::Value as Json;

use super::context::Bootstrap;
use super::result::Stage;
use crate::host::network::https::HttpClient;
use crate::host::network::request_error::RequestError;
use crate::kube::addons::apply::{ApplyOutcome, apply_object, describe};
use crate::kube::addons::record::AppliedAddons;
use crate::kube::kubeadm::parse_config_documents;
use crate::logs::Failure;
use crate::retry::RetryError;

/// How long an unknown kind is waited for. An operator that brings its own CRDs first has to pull its image.
const UNKNOWN_KIND_TIMEOUT: Duration = Duration::from_secs(3 * 60);
const HOW_TO_RESUME: &str =
    "Correct the manifest, render, and run this command with the new bundle, which resumes here";

/// Applies, in order, each manifest that the cluster has not had yet in its present form.
pub fn apply_missing(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    if !bootstrap.plan().node.roles.has(Role::ControlPlane) {
        return Ok(());
    }
    if bootstrap.plan().addons.is_empty() {
        // With nothing to apply, a record that cannot be updated is no reason to wait.
        let _ = find_next(bootstrap);
        return Ok(());
    }

    bootstrap.enter_stage(Stage::Addons)?;
    while let Some(addon) = bootstrap.retry(find_next)? {
        let content = bootstrap.bundle.file_content(addon.path.as_str());
        let content = content.with_context(|| format!("the bundle has no {}", addon.path))?;
        for object in parse_config_documents(addon.path.as_str(), content)? {
            let started_at = Instant::now();
            bootstrap.retry(|bootstrap| apply(bootstrap, &addon, &object, started_at))?;
        }
        bootstrap.retry(|bootstrap| {
            let manifest = &bootstrap.bundle.manifest;
            let mut record = call(bootstrap, AppliedAddons::get)?;
            if record.is_newer_than(manifest) {
                return Ok(());
            }
            record.add(&addon, manifest);
            call(bootstrap, async |client| record.save(client).await)
        })?;
        bootstrap.record_change(format!("applied {}", addon.name));
    }
    Ok(())
}

/// Lists what [`apply_missing`] would apply. If the cluster cannot be asked, that is every manifest.
pub fn list_missing(bootstrap: &Bootstrap<'_>) -> Vec<String> {
    let manifest = &bootstrap.bundle.manifest;
    if manifest.plan.addons.is_empty() {
        return Vec::new();
    }
    let record = call(bootstrap, AppliedAddons::get).unwrap_or_default();
    let missing = record
        .missing(manifest)
        .into_iter()
        .filter(|_| !record.is_newer_than(manifest));
    missing.map(|addon| format!("apply {}", addon.name)).collect()
}

/// Returns the next manifest to apply. It first writes the bundle's generation to the record, so that from then on a
/// control plane with an older bundle applies nothing.
fn find_next(bootstrap: &mut Bootstrap<'_>) -> Result<Option<Addon>, RetryError> {
    let manifest = bootstrap.bundle.manifest.clone();
    let mut record = call(bootstrap, AppliedAddons::get)?;
    let next = record.missing(&manifest).first().map(|addon| (*addon).clone());
    if record.is_newer_than(&manifest) {
        if next.is_some() {
            bootstrap.add_note(outdated_note(&record, &manifest));
        }
        return Ok(None);
    }

    let forgotten = record.forget_others(&manifest);
    if !forgotten.is_empty() || (next.is_some() && record.generation != manifest.generation) {
        record.generation = manifest.generation;
        call(bootstrap, async |client| record.save(client).await)?;
    }
    for name in forgotten {
        if manifest.plan.addons.iter().all(|addon| addon.name != name) {
            bootstrap.add_note(format!(
                "{name} is no longer in the cluster file. Its objects are not deleted."
            ));
        }
    }
    Ok(next)
}

fn outdated_note(record: &AppliedAddons, manifest: &Manifest) -> String {
    format!(
        "No manifest is applied from this bundle (generation {}), because the cluster has those of generation {}. \
         Deliver the latest bundle to this host.",
        manifest.generation, record.generation
    )
}

fn apply(bootstrap: &Bootstrap<'_>, addon: &Addon, object: &Json, started_at: Instant) -> Result<(), RetryError> {
    // With two field managers, an addon can add fields to one of the plugin's objects.
    let field_manager = if addon.is_cni { "joinwright-cni" } else { "joinwright" };
    let outcome = call(bootstrap, async |client| {
        apply_object(client, object, field_manager).await
    })?;

    let subject = format!("the {} in {}", describe(object), addon.name);
    let hide_secrets = |message: String| Failure::new(message.as_str(), &[]);
    match outcome {
        ApplyOutcome::Applied => Ok(()),
        ApplyOutcome::NotYet(message) => Err(RetryError::Transient(format!(
            "the API server cannot take {subject} yet: {}",
            hide_secrets(message)
        ))),
        ApplyOutcome::Rejected(message) => Err(RetryError::Fatal(anyhow!(
            "the API server rejects {subject}: {}\n{HOW_TO_RESUME}",
            hide_secrets(message)
        ))),
        ApplyOutcome::UnknownKind => {
            let api_version = object["apiVersion"].as_str().unwrap_or_default();
            let problem = format!("the API server has no such kind in {api_version}, for {subject}");
            // The group of a CRD always has a dot.
            if api_version.contains('.') && started_at.elapsed() < UNKNOWN_KIND_TIMEOUT {
                return Err(RetryError::Transient(problem));
            }
            Err(RetryError::Fatal(anyhow!(
                "{problem}. A CRD must come before its objects\n{HOW_TO_RESUME}"
            )))
        }
    }
}

/// Sends requests to this control plane's own API server, as the administrator.
fn call<T>(
    bootstrap: &Bootstrap<'_>,
    requests: impl AsyncFnOnce(&HttpClient) -> Result<T, RequestError>,
) -> Result<T, RetryError> {
    match bootstrap.post_join_facts().admin_client()?.call(requests)? {
        Ok(value) => Ok(value),
        Err(error @ (RequestError::Status(401, _) | RequestError::ClientCertificate(_))) => Err(RetryError::Fatal(
            anyhow!("the API server does not accept admin.conf, with which the manifests are applied: {error}"),
        )),
        Err(error) => Err(RetryError::Transient(format!(
            "this host's API server does not take the manifests: {error}"
        ))),
    }
}
