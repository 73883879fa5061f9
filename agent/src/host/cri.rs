//! The container runtime, asked as the kubelet asks it.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use prost::Message;
use tokio::net::UnixStream;

use super::network::grpc::Channel;

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Default)]
pub struct Runtime {
    pub name: String,
    pub version: String,
    /// Why it calls itself not ready.
    pub not_ready: Option<String>,
    /// Its settings in force, as its verbose status shows them.
    pub config: serde_json::Value,
    /// What it would tell a kubelet; containerd 1 tells nothing.
    pub told_driver: Option<&'static str>,
    /// `None` if it did not list them in time.
    pub images: Option<Vec<String>>,
}

#[derive(Debug, Clone)]
pub enum Answer {
    Runtime(Box<Runtime>),
    /// Something speaks gRPC on the socket, and has no CRI service.
    NoCri,
    /// The socket is stale, or its owner does not answer.
    Dead(String),
}

// The parts of k8s.io/cri-api's runtime.v1 messages that are read.
#[derive(Message)]
struct VersionResponse {
    #[prost(string, tag = "2")]
    runtime_name: String,
    #[prost(string, tag = "3")]
    runtime_version: String,
}

#[derive(Message)]
struct StatusRequest {
    #[prost(bool, tag = "1")]
    verbose: bool,
}

#[derive(Message)]
struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    status: Option<RuntimeStatus>,
    #[prost(btree_map = "string, string", tag = "2")]
    info: std::collections::BTreeMap<String, String>,
}

#[derive(Message)]
struct RuntimeStatus {
    #[prost(message, repeated, tag = "1")]
    conditions: Vec<Condition>,
}

#[derive(Message)]
struct Condition {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(bool, tag = "2")]
    status: bool,
    #[prost(string, tag = "4")]
    message: String,
}

#[derive(Message)]
struct RuntimeConfigResponse {
    #[prost(message, optional, tag = "1")]
    linux: Option<LinuxConfiguration>,
}

#[derive(Message)]
struct LinuxConfiguration {
    /// 0 is systemd, 1 is cgroupfs.
    #[prost(int32, tag = "1")]
    cgroup_driver: i32,
}

#[derive(Message)]
struct ListImagesResponse {
    #[prost(message, repeated, tag = "1")]
    images: Vec<Image>,
}

#[derive(Message)]
struct Image {
    #[prost(string, repeated, tag = "2")]
    repo_tags: Vec<String>,
}

/// An error means that we could not ask; what the runtime does wrong is in the answer.
pub async fn ask(socket: &str) -> Result<Answer> {
    let stream = match UnixStream::connect(socket).await {
        Ok(stream) => stream,
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => bail!("cannot open {socket}: {error}"),
        Err(error) => return Ok(Answer::Dead(error.to_string())),
    };
    let answer = tokio::time::timeout(PATIENCE, converse(stream)).await;
    Ok(
        match answer.unwrap_or_else(|_| Err(anyhow!("no answer in {} s", PATIENCE.as_secs()))) {
            Ok(Some((connection, runtime))) => Answer::Runtime(Box::new(Runtime {
                images: images(&connection).await,
                ..runtime
            })),
            Ok(None) => Answer::NoCri,
            Err(error) => Answer::Dead(format!("{error:#}")),
        },
    )
}

/// Apart from the rest, since a live runtime with many images may be slow at it.
async fn images(runtime: &Channel) -> Option<Vec<String>> {
    let listed = tokio::time::timeout(
        PATIENCE,
        runtime.call::<ListImagesResponse>("ImageService/ListImages", ()),
    );
    Some(
        listed
            .await
            .ok()?
            .ok()?
            .unwrap_or_default()
            .images
            .into_iter()
            .flat_map(|image| image.repo_tags)
            .collect(),
    )
}

async fn converse(stream: UnixStream) -> Result<Option<(Channel, Runtime)>> {
    let runtime = Channel::open(stream, "http://localhost/runtime.v1").await?;
    let Some(version) = runtime.call::<VersionResponse>("RuntimeService/Version", ()).await? else {
        return Ok(None);
    };
    let status = runtime
        .call::<StatusResponse>("RuntimeService/Status", StatusRequest { verbose: true })
        .await?;
    let StatusResponse { status, info } = status.unwrap_or_default();
    let mut conditions = status.unwrap_or_default().conditions.into_iter();
    let config = runtime
        .call::<RuntimeConfigResponse>("RuntimeService/RuntimeConfig", ())
        .await?;
    let described = Runtime {
        name: version.runtime_name,
        version: version.runtime_version,
        not_ready: conditions
            .find(|one| one.kind == "RuntimeReady" && !one.status)
            .map(|one| one.message),
        config: info
            .get("config")
            .and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default(),
        told_driver: (config.and_then(|config| config.linux)).map(|linux| {
            if linux.cgroup_driver == 0 {
                "systemd"
            } else {
                "cgroupfs"
            }
        }),
        images: None,
    };
    Ok(Some((runtime, described)))
}
