//! The messages of k8s.io/cri-api's runtime.v1, with only the fields that the agent uses.

use std::collections::BTreeMap;

use prost::Message;

// Values of the enums `PodSandboxState`, `ContainerState` and `NamespaceMode`.
pub const SANDBOX_READY: i32 = 0;
pub const CONTAINER_RUNNING: i32 = 1;
const NAMESPACE_OF_NODE: i32 = 2;

#[derive(Message)]
pub struct VersionResponse {
    #[prost(string, tag = "2")]
    pub runtime_name: String,
    #[prost(string, tag = "3")]
    pub runtime_version: String,
}

#[derive(Message)]
pub struct StatusRequest {
    #[prost(bool, tag = "1")]
    pub verbose: bool,
}

#[derive(Message)]
pub struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    status: Option<RuntimeStatus>,
    #[prost(btree_map = "string, string", tag = "2")]
    info: BTreeMap<String, String>,
}

impl StatusResponse {
    pub fn not_ready_reason(&self) -> Option<String> {
        let conditions = &self.status.as_ref()?.conditions;
        let not_ready = conditions
            .iter()
            .find(|condition| condition.condition_type == "RuntimeReady" && !condition.status)?;
        Some(not_ready.message.clone())
    }

    pub fn cni_load_error(&self) -> Option<String> {
        self.info
            .get("lastCNILoadStatus")
            .filter(|status| *status != "OK")
            .cloned()
    }

    pub fn config(&self) -> Option<serde_json::Value> {
        serde_json::from_str(self.info.get("config")?).ok()
    }
}

#[derive(Message)]
pub struct RuntimeStatus {
    #[prost(message, repeated, tag = "1")]
    conditions: Vec<RuntimeCondition>,
}

#[derive(Message)]
pub struct RuntimeCondition {
    #[prost(string, tag = "1")]
    condition_type: String,
    #[prost(bool, tag = "2")]
    status: bool,
    #[prost(string, tag = "4")]
    message: String,
}

#[derive(Message)]
pub struct RuntimeConfigResponse {
    #[prost(message, optional, tag = "1")]
    linux: Option<LinuxConfiguration>,
}

impl RuntimeConfigResponse {
    pub fn cgroup_driver(&self) -> Option<&'static str> {
        match self.linux.as_ref()?.cgroup_driver {
            0 => Some("systemd"),
            _ => Some("cgroupfs"),
        }
    }
}

#[derive(Message)]
pub struct LinuxConfiguration {
    /// 0 is systemd, and 1 is cgroupfs.
    #[prost(int32, tag = "1")]
    cgroup_driver: i32,
}

#[derive(Message)]
pub struct ListImagesResponse {
    #[prost(message, repeated, tag = "1")]
    pub images: Vec<Image>,
}

#[derive(Message)]
pub struct Image {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, repeated, tag = "2")]
    pub repo_tags: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    pub repo_digests: Vec<String>,
}

/// A request for an image's status, or to pull it.
#[derive(Message)]
pub struct ImageRequest {
    #[prost(message, optional, tag = "1")]
    image: Option<Id>,
}

impl ImageRequest {
    pub fn new(image: &str) -> Self {
        let value = image.to_owned();
        Self {
            image: Some(Id { value }),
        }
    }
}

#[derive(Message)]
pub struct ImageStatusResponse {
    #[prost(message, optional, tag = "1")]
    pub image: Option<Image>,
}

#[derive(Message)]
pub struct ContainerStatusRequest {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(bool, tag = "2")]
    pub verbose: bool,
}

/// A message whose first field is a string, such as a request for one container's status.
#[derive(Message)]
pub struct Id {
    #[prost(string, tag = "1")]
    pub value: String,
}

#[derive(Message)]
pub struct SandboxList {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Sandbox>,
}

#[derive(Message)]
pub struct Sandbox {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub metadata: Option<SandboxMetadata>,
    #[prost(int32, tag = "3")]
    pub state: i32,
    #[prost(int64, tag = "4")]
    pub created_at: i64,
}

#[derive(Message)]
pub struct SandboxMetadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub uid: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
}

#[derive(Message)]
pub struct SandboxStatusResponse {
    #[prost(message, optional, tag = "1")]
    pub status: Option<SandboxStatus>,
}

#[derive(Message)]
pub struct SandboxStatus {
    #[prost(message, optional, tag = "5")]
    pub network: Option<SandboxNetwork>,
}

#[derive(Message)]
pub struct SandboxNetwork {
    #[prost(string, tag = "1")]
    pub ip: String,
    #[prost(message, repeated, tag = "2")]
    pub additional_ips: Vec<Id>,
}

#[derive(Message)]
pub struct ContainerList {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Container>,
}

#[derive(Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub sandbox_id: String,
    #[prost(message, optional, tag = "3")]
    pub metadata: Option<ContainerMetadata>,
    #[prost(int32, tag = "6")]
    pub state: i32,
    #[prost(int64, tag = "7")]
    pub created_at: i64,
}

#[derive(Message)]
pub struct ContainerMetadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint32, tag = "2")]
    pub attempt: u32,
}

#[derive(Message)]
pub struct ContainerStatusResponse {
    #[prost(message, optional, tag = "1")]
    pub status: Option<ContainerStatus>,
    #[prost(btree_map = "string, string", tag = "2")]
    info: BTreeMap<String, String>,
}

impl ContainerStatusResponse {
    /// Returns the command line from the verbose status. containerd and CRI-O both report it.
    pub fn command(&self) -> Option<Vec<String>> {
        let mut info: serde_json::Value = serde_json::from_str(self.info.get("info")?).ok()?;
        serde_json::from_value(info.pointer_mut("/runtimeSpec/process/args")?.take()).ok()
    }
}

#[derive(Message)]
pub struct ContainerStatus {
    #[prost(int64, tag = "5")]
    pub started_at: i64,
    #[prost(int64, tag = "6")]
    pub finished_at: i64,
    #[prost(int32, tag = "7")]
    pub exit_code: i32,
    #[prost(message, optional, tag = "8")]
    pub image: Option<Id>,
    #[prost(string, tag = "10")]
    pub reason: String,
    #[prost(string, tag = "11")]
    pub message: String,
    #[prost(string, tag = "15")]
    pub log_path: String,
}

#[derive(Message)]
pub struct RunSandboxRequest {
    #[prost(message, optional, tag = "1")]
    config: Option<SandboxConfig>,
}

impl RunSandboxRequest {
    pub fn on_host_network(name: &str, cgroup_parent: &str) -> Self {
        let metadata = SandboxMetadata {
            name: name.to_owned(),
            uid: name.to_owned(),
            namespace: name.to_owned(),
        };
        let namespaces = Namespaces {
            network: NAMESPACE_OF_NODE,
        };
        let linux = LinuxSandboxConfig {
            cgroup_parent: cgroup_parent.to_owned(),
            security_context: Some(SecurityContext {
                namespaces: Some(namespaces),
            }),
        };
        Self {
            config: Some(SandboxConfig {
                metadata: Some(metadata),
                linux: Some(linux),
            }),
        }
    }
}

#[derive(Message)]
struct SandboxConfig {
    #[prost(message, optional, tag = "1")]
    metadata: Option<SandboxMetadata>,
    #[prost(message, optional, tag = "8")]
    linux: Option<LinuxSandboxConfig>,
}

#[derive(Message)]
struct LinuxSandboxConfig {
    #[prost(string, tag = "1")]
    cgroup_parent: String,
    #[prost(message, optional, tag = "2")]
    security_context: Option<SecurityContext>,
}

#[derive(Message)]
struct SecurityContext {
    #[prost(message, optional, tag = "1")]
    namespaces: Option<Namespaces>,
}

#[derive(Message)]
struct Namespaces {
    #[prost(int32, tag = "1")]
    network: i32,
}
