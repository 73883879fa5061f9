//! Creates and removes the namespace that holds everything that one run of `verify` makes.

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use joinwright_common::output::print_stderr;
use joinwright_common::pki::random_bytes;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::api::{ApiServer, RequestError, call};
use super::probe::RETRY_PAUSE;

/// The value of `NAME_LABEL` on these namespaces, and the start of their names.
const NAME: &str = "joinwright-verify";
const NAME_LABEL: &str = "app.kubernetes.io/name";
/// Says which process made the namespace, as `HOST PID`.
const PROCESS_ANNOTATION: &str = "joinwright-verify/process";
/// After this time the pods stop by themselves, and any run may remove the namespace.
pub const LIFETIME: Duration = Duration::from_secs(3600);
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);

/// The namespace of this run, which need not exist yet.
pub struct TestNamespace<'a> {
    api: &'a ApiServer,
    pub name: String,
    may_exist: Cell<bool>,
}

impl<'a> TestNamespace<'a> {
    /// Chooses the name. It is known before the namespace is created, so that an interrupted request is undone too.
    pub fn new(api: &'a ApiServer) -> Result<Self> {
        let name = format!("{NAME}-{:08x}", u32::from_be_bytes(random_bytes()?));
        Ok(Self {
            api,
            name,
            may_exist: Cell::new(false),
        })
    }

    /// Whether it has been asked for, and was not refused.
    pub fn may_exist(&self) -> bool {
        self.may_exist.get()
    }

    fn namespaces(&self) -> Api<Namespace> {
        Api::all(self.api.client.clone())
    }

    pub async fn create(&self) -> Result<()> {
        let process = format!("{} {}", host_name().unwrap_or_default(), std::process::id());
        let namespace = serde_json::from_value(json!({"metadata": {
            "name": self.name,
            // The other levels do not allow NET_RAW, which ping needs.
            "labels": {NAME_LABEL: NAME, "pod-security.kubernetes.io/enforce": "privileged"},
            "annotations": {PROCESS_ANNOTATION: process},
        }}))?;
        self.may_exist.set(true);
        let created = call(self.namespaces().create(&PostParams::default(), &namespace)).await;
        if let Err(RequestError {
            status: Some(400..=499),
            ..
        }) = created
        {
            self.may_exist.set(false);
        }
        created.with_context(|| format!("cannot create the namespace {}", self.name))?;
        Ok(())
    }

    /// Deletes the namespace, and waits until it is gone.
    pub async fn remove(&self) -> Result<()> {
        let deadline = Instant::now() + REMOVAL_TIMEOUT;
        loop {
            let reason = match self.delete(&self.name).await {
                Err(error) if error.status == Some(404) => return Ok(()),
                Err(error) => error.to_string(),
                Ok(()) => "it is still terminating".to_owned(),
            };
            if Instant::now() > deadline {
                bail!("{reason}");
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Deletes the namespaces of earlier runs that were killed.
    pub async fn remove_abandoned(&self) -> Result<()> {
        let selector = ListParams::default().labels(&format!("{NAME_LABEL}={NAME}"));
        let namespaces = call(self.namespaces().list(&selector)).await;
        for namespace in namespaces.context("cannot list the namespaces")? {
            let name = namespace.name_any();
            if name.starts_with(&format!("{NAME}-")) && is_abandoned(&namespace) && self.delete(&name).await.is_ok() {
                print_stderr(&format!(
                    "note: deleted the namespace {name}, which an earlier run left."
                ));
            }
        }
        Ok(())
    }

    async fn delete(&self, name: &str) -> Result<(), RequestError> {
        call(self.namespaces().delete(name, &DeleteParams::default())).await?;
        // Without this, a pod on a node that is down would keep the namespace from going away.
        let at_once = DeleteParams::default().grace_period(0);
        call(self.api.pods(name).delete_collection(&at_once, &ListParams::default())).await?;
        Ok(())
    }
}

/// Whether the namespace is too old to be in use, or was made on this machine by a process that has ended.
fn is_abandoned(namespace: &Namespace) -> bool {
    let Some(process) = namespace.annotations().get(PROCESS_ANNOTATION) else {
        return false;
    };
    let has_process_ended = process.split_once(' ').is_some_and(|(host, pid)| {
        host_name().is_some_and(|own| own == host) && !Path::new("/proc").join(pid).exists()
    });
    let now = time::OffsetDateTime::now_utc().unix_timestamp();
    let age = namespace
        .creation_timestamp()
        .map(|created| now - created.0.as_second());
    has_process_ended || age.is_some_and(|seconds| seconds > LIFETIME.as_secs() as i64)
}

fn host_name() -> Option<String> {
    let text = std::fs::read_to_string("/proc/sys/kernel/hostname").ok()?;
    Some(text.trim().to_owned())
}
