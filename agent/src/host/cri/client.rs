//! Lists the runtime's pods and containers over CRI, and starts and removes a sandbox.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use prost::Message;
use tokio::net::UnixStream;

use super::messages::{self, Id};
use crate::host::block_on;
use crate::host::network::grpc::Channel;
use crate::host::progress::report_progress;
use crate::host::time_limit::TimeLimit;

const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
const PULL_TIMEOUT: Duration = Duration::from_secs(20 * 60);
/// The kubelet's own limit for starting or stopping a sandbox, which may include pulling the pause image.
const SANDBOX_TIMEOUT: Duration = Duration::from_secs(4 * 60);

/// A pod for which the runtime has at least one sandbox.
#[derive(Debug, Clone, Default)]
pub struct Pod {
    pub uid: String,
    /// `NAMESPACE/NAME`.
    pub name: String,
    pub sandbox_ids: Vec<String>,
    /// `None` if all its sandboxes have stopped, or failed to start.
    pub ready_sandbox_id: Option<String>,
    /// The containers in the ready sandbox, newest first. A restart makes a new container with the same name.
    pub containers: Vec<Container>,
    /// When the runtime last created a container, or the ready sandbox.
    pub last_progress: Option<SystemTime>,
}

#[derive(Debug, Clone, Default)]
pub struct Container {
    pub id: String,
    pub name: String,
    pub restarts: u32,
    pub is_running: bool,
}

/// How one container has run.
#[derive(Debug, Clone)]
pub struct ContainerStatus {
    /// `None` if it never started.
    pub started: Option<SystemTime>,
    /// `None` if it has not ended.
    pub finished: Option<SystemTime>,
    pub exit_code: i32,
    /// Such as `Error`, `OOMKilled` or `StartError`.
    pub reason: String,
    /// The runtime's own error, if it could not start the container.
    pub message: String,
    pub log_path: String,
}

/// What a running container was started with.
#[derive(Debug, Clone)]
pub struct RunningContainer {
    pub started: SystemTime,
    /// One of the names that the runtime has for its image.
    pub image: String,
    /// `None` if the runtime does not report it.
    pub command: Option<Vec<String>>,
}

/// A connection to a container runtime.
pub struct CriClient {
    channel: Channel,
}

impl CriClient {
    pub fn connect(socket: &str) -> Result<Self> {
        let open = async { Channel::open(UnixStream::connect(socket).await?, super::PACKAGE_URL).await };
        let channel = run_with_timeout(QUERY_TIMEOUT, open).with_context(|| format!("cannot open {socket}"))?;
        Ok(Self { channel })
    }

    fn call<T: Message + Default>(&self, method: &str, request: impl Message, timeout: Duration) -> Result<T> {
        let method = format!("RuntimeService/{method}");
        run_with_timeout(timeout, self.channel.call(&method, request))?.context("the runtime has no CRI service")
    }

    pub fn list_pods(&self) -> Result<Vec<Pod>> {
        let sandboxes: messages::SandboxList = self.call("ListPodSandbox", (), QUERY_TIMEOUT)?;
        let mut containers: messages::ContainerList = self.call("ListContainers", (), QUERY_TIMEOUT)?;
        containers
            .items
            .sort_by_key(|container| std::cmp::Reverse(container.created_at));

        let mut pods_by_uid: BTreeMap<String, Pod> = BTreeMap::new();
        let mut uids_by_sandbox_id = BTreeMap::new();
        for sandbox in sandboxes.items {
            let metadata = sandbox.metadata.unwrap_or_default();
            let pod = pods_by_uid.entry(metadata.uid.clone()).or_default();
            pod.uid.clone_from(&metadata.uid);
            pod.name = format!("{}/{}", metadata.namespace, metadata.name);
            pod.sandbox_ids.push(sandbox.id.clone());
            if sandbox.state == messages::SANDBOX_READY {
                pod.ready_sandbox_id = Some(sandbox.id.clone());
                pod.last_progress = to_time(sandbox.created_at);
            }
            uids_by_sandbox_id.insert(sandbox.id, metadata.uid);
        }

        for container in containers.items {
            let uid = uids_by_sandbox_id.get(&container.sandbox_id);
            let Some(pod) = uid.and_then(|uid| pods_by_uid.get_mut(uid)) else {
                continue;
            };
            pod.last_progress = pod.last_progress.max(to_time(container.created_at));
            if pod.ready_sandbox_id.as_ref() == Some(&container.sandbox_id) {
                let metadata = container.metadata.unwrap_or_default();
                pod.containers.push(Container {
                    id: container.id,
                    name: metadata.name,
                    restarts: metadata.attempt,
                    is_running: container.state == messages::CONTAINER_RUNNING,
                });
            }
        }
        Ok(pods_by_uid.into_values().collect())
    }

    /// Returns why the runtime could not load a CNI config at its last try. Only containerd reports this.
    pub fn cni_load_error(&self) -> Result<Option<String>> {
        let request = messages::StatusRequest { verbose: true };
        Ok(self
            .call::<messages::StatusResponse>("Status", request, QUERY_TIMEOUT)?
            .cni_load_error())
    }

    /// Returns `None` if the container has been removed since it was listed.
    pub fn container_status(&self, id: &str) -> Result<Option<ContainerStatus>> {
        let response = self.query_by_id::<messages::ContainerStatusResponse>("ContainerStatus", id)?;
        Ok(response.status.map(|status| ContainerStatus {
            started: to_time(status.started_at),
            finished: to_time(status.finished_at),
            exit_code: status.exit_code,
            reason: status.reason,
            message: status.message,
            log_path: status.log_path,
        }))
    }

    /// Returns `None` if the container does not run.
    pub fn running_container(&self, id: &str) -> Result<Option<RunningContainer>> {
        let request = messages::ContainerStatusRequest {
            id: id.to_owned(),
            verbose: true,
        };
        let response: messages::ContainerStatusResponse = self.call("ContainerStatus", request, QUERY_TIMEOUT)?;
        let command = response.command();
        let status = response.status.unwrap_or_default();
        let started = to_time(status.started_at).filter(|_| status.finished_at == 0);
        Ok(started.map(|started| RunningContainer {
            started,
            image: status.image.unwrap_or_default().value,
            command,
        }))
    }

    /// Returns the id, the tags and the digests of an image. There are none if the host does not have it.
    pub fn image_names(&self, image: &str) -> Result<Vec<String>> {
        let request = self
            .channel
            .call("ImageService/ImageStatus", messages::ImageRequest::new(image));
        let response: Option<messages::ImageStatusResponse> = run_with_timeout(QUERY_TIMEOUT, request)?;
        Ok(match response.and_then(|response| response.image) {
            Some(image) => [vec![image.id], image.repo_tags, image.repo_digests].concat(),
            None => Vec::new(),
        })
    }

    pub fn pull_missing_image(&self, image: &str) -> Result<()> {
        if !self.image_names(image)?.is_empty() {
            return Ok(());
        }
        report_progress(&format!("pulling {image}"));
        let request = self
            .channel
            .call::<()>("ImageService/PullImage", messages::ImageRequest::new(image));
        let response = run_with_timeout(PULL_TIMEOUT, request).with_context(|| format!("cannot pull {image}"))?;
        response.context("the runtime has no CRI service")
    }

    /// Returns a sandbox's IP addresses. There are none if it uses the host's network, or has been removed.
    pub fn sandbox_addresses(&self, id: &str) -> Result<Vec<String>> {
        let response = self.query_by_id::<messages::SandboxStatusResponse>("PodSandboxStatus", id)?;
        let network = response.status.and_then(|status| status.network).unwrap_or_default();
        let further_addresses = network.additional_ips.into_iter().map(|address| address.value);
        let addresses = [network.ip].into_iter().chain(further_addresses);
        Ok(addresses.filter(|address| !address.is_empty()).collect())
    }

    /// Returns an empty response if the runtime does not know `id`.
    fn query_by_id<T: Message + Default>(&self, method: &str, id: &str) -> Result<T> {
        match self.call(method, Id { value: id.to_owned() }, QUERY_TIMEOUT) {
            Err(error)
                if ["not found", "not exist"]
                    .iter()
                    .any(|words| error.to_string().contains(words)) =>
            {
                Ok(T::default())
            }
            result => result,
        }
    }

    /// Starts a sandbox on the host's network, for a pod with `name` as its name, namespace and UID.
    pub fn run_sandbox(&self, name: &str, cgroup_parent: &str, time_left: Duration) -> Result<()> {
        let request = messages::RunSandboxRequest::on_host_network(name, cgroup_parent);
        self.call("RunPodSandbox", request, SANDBOX_TIMEOUT.min(time_left))
    }

    pub fn remove_sandbox(&self, id: &str) -> Result<()> {
        self.call::<()>("StopPodSandbox", Id { value: id.to_owned() }, SANDBOX_TIMEOUT)?;
        self.call("RemovePodSandbox", Id { value: id.to_owned() }, SANDBOX_TIMEOUT)
    }
}

fn run_with_timeout<T>(timeout: Duration, request: impl Future<Output = Result<T>>) -> Result<T> {
    block_on(TimeLimit::for_request(timeout).wait_for(request))?
        .map_err(|_| anyhow!("no answer in {} s", timeout.as_secs()))?
}

/// Converts nanoseconds since 1970. CRI gives 0 for a time that has not come.
fn to_time(nanoseconds: i64) -> Option<SystemTime> {
    let nanoseconds = u64::try_from(nanoseconds).ok().filter(|nanoseconds| *nanoseconds > 0)?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_nanos(nanoseconds))
}
