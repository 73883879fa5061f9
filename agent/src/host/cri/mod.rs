//! Queries a container runtime over CRI, the gRPC API that the kubelet uses.

/// Lists pods, and starts and removes a sandbox.
mod client;
/// The protobuf messages.
mod messages;
/// Asks containerd why its CRI plugin did not load.
mod plugins;

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::net::UnixStream;

use super::exec;
use super::network::grpc::Channel;
use super::time_limit::TimeLimit;
pub use client::{Container, ContainerStatus, CriClient, Pod, RunningContainer};
use messages::{ListImagesResponse, RuntimeConfigResponse, StatusRequest, StatusResponse, VersionResponse};

const PACKAGE_URL: &str = "http://localhost/runtime.v1";

/// The time limit for reading the runtime's status. Listing its images gets the same time again.
const TIMEOUT: Duration = Duration::from_secs(5);

/// What a container runtime reports about itself.
#[derive(Debug, Clone, Default)]
pub struct RuntimeInfo {
    /// Such as `containerd` or `cri-o`.
    pub name: String,
    pub version: String,
    /// The message of its `RuntimeReady` condition, if that is false.
    pub not_ready_reason: Option<String>,
    /// The settings that it runs with, from its verbose status.
    pub config: serde_json::Value,
    /// The cgroup driver that it reports to a kubelet. containerd 1 reports none.
    pub reported_cgroup_driver: Option<&'static str>,
    /// The tags of its images, or `None` if listing them failed or timed out.
    pub images: Option<Vec<String>>,
}

/// The result of querying a CRI socket.
#[derive(Debug, Clone)]
pub enum CriReply {
    Runtime(Box<RuntimeInfo>),
    /// The server on the socket speaks gRPC, but has no CRI service. It holds the error of containerd's CRI plugin, if
    /// that has failed.
    NoCri(Option<String>),
    /// The socket is stale, or its server does not answer. The text says why.
    Unresponsive(String),
}

/// Whether CRI-O or cri-dockerd is installed.
pub fn has_runtime_besides_containerd() -> bool {
    let programs = ["crio", "cri-dockerd"];
    programs.iter().any(|name| exec::find_executable(name).is_some())
}

/// Queries the runtime on the Unix socket `socket`.
///
/// An error means that the agent has no permission to open the socket. A fault of the runtime is part of the reply.
pub async fn query(socket: &str) -> Result<CriReply> {
    let stream = match UnixStream::connect(socket).await {
        Ok(stream) => stream,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!("cannot open {socket}: {error}"),
        Err(error) => return Ok(CriReply::Unresponsive(error.to_string())),
    };
    let Ok(result) = time_limit().wait_for(read_runtime_info(stream)).await else {
        return Ok(CriReply::Unresponsive(format!("no answer in {} s", TIMEOUT.as_secs())));
    };
    match result {
        Ok(Some((channel, mut runtime))) => {
            runtime.images = list_images(&channel).await;
            Ok(CriReply::Runtime(Box::new(runtime)))
        }
        Ok(None) => {
            let plugin_error = time_limit().wait_for(plugins::find_cri_plugin_error(socket)).await;
            Ok(CriReply::NoCri(plugin_error.ok().and_then(Result::ok).flatten()))
        }
        Err(error) => Ok(CriReply::Unresponsive(format!("{error:#}"))),
    }
}

fn time_limit() -> TimeLimit {
    TimeLimit::for_request(TIMEOUT)
}

/// Opens a gRPC channel, and reads everything but the images. Returns `None` if the server has no CRI service.
async fn read_runtime_info(stream: UnixStream) -> Result<Option<(Channel, RuntimeInfo)>> {
    let channel = Channel::open(stream, PACKAGE_URL).await?;
    let Some(version) = channel.call::<VersionResponse>("RuntimeService/Version", ()).await? else {
        return Ok(None);
    };
    let status = channel
        .call::<StatusResponse>("RuntimeService/Status", StatusRequest { verbose: true })
        .await?
        .unwrap_or_default();
    let runtime_config = channel
        .call::<RuntimeConfigResponse>("RuntimeService/RuntimeConfig", ())
        .await?
        .unwrap_or_default();

    let runtime = RuntimeInfo {
        name: version.runtime_name,
        version: version.runtime_version,
        not_ready_reason: status.not_ready_reason(),
        config: status.config().unwrap_or_default(),
        reported_cgroup_driver: runtime_config.cgroup_driver(),
        images: None,
    };
    Ok(Some((channel, runtime)))
}

/// Lists the tags of all images. This has its own timeout, because a healthy runtime with many images may be slow.
async fn list_images(channel: &Channel) -> Option<Vec<String>> {
    let request = channel.call::<ListImagesResponse>("ImageService/ListImages", ());
    let Ok(Ok(response)) = time_limit().wait_for(request).await else {
        return None;
    };
    let images = response.unwrap_or_default().images;
    Some(images.into_iter().flat_map(|image| image.repo_tags).collect())
}
