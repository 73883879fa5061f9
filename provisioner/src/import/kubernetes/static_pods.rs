//! Reads the static pod manifests of a control plane: etcd, the API server and the controller manager.

use joinwright_model::etcd::EtcdConfig;
use joinwright_model::static_pod::StaticPod;
use joinwright_model::systemd::find_flag;
use joinwright_model::versions::Version;

use crate::import::api_server;
use crate::import::input::InputFile;
use crate::import::state::{DEFAULT_ETCD_MINOR, EtcdLauncher, EtcdMember, ImportState};
use crate::import::yaml_item::YamlItem;

/// Reads the Pod `document`, according to the program that it runs. The scheduler has nothing to import.
pub fn read(input: &InputFile, document: &YamlItem, state: &mut ImportState) {
    if let Some(pod) = pod_running(input, "etcd") {
        read_etcd(input, &pod, state);
    } else if let Some(pod) = pod_running(input, "kube-apiserver") {
        api_server::read_command(input, &pod.command, &document.location, state);
        if let Some(version) = image_version(&pod) {
            let location = input.file.location_of_text("image:");
            state.cluster.add("kubernetes.version", version.to_string(), &location);
        }
    } else if let Some(pod) = pod_running(input, "kube-controller-manager") {
        if let Some((subnets, word)) = find_flag(&pod.command, "cluster-cidr") {
            state.cluster.add_subnets("network.podSubnet", subnets, &word.location);
        }
    } else if pod_running(input, "kube-scheduler").is_none() {
        state
            .findings
            .add_skipped_file(input, "this pod is not a control plane component");
    }
}

/// Returns the pod in `input`, if its command runs `program`.
fn pod_running(input: &InputFile, program: &str) -> Option<StaticPod> {
    let pod = StaticPod::parse(&input.file, program).ok()?;
    let executable_name = pod.command.first()?.text.rsplit('/').next()?;
    if executable_name == program { Some(pod) } else { None }
}

/// Returns the version in the tag of the pod's image.
fn image_version(pod: &StaticPod) -> Option<Version> {
    let name_and_tag = pod.image.rsplit('/').next()?;
    Version::find_in(name_and_tag)
}

fn read_etcd(input: &InputFile, pod: &StaticPod, state: &mut ImportState) {
    let minor = image_version(pod).map_or(DEFAULT_ETCD_MINOR, |version| version.minor);
    let Some(config) = EtcdConfig::from_command(&pod.command, &pod.variables, Some(minor)) else {
        return;
    };

    let host_data_dir = pod.to_host_path(&config.data_dir());
    state.etcd_members.push(EtcdMember {
        config,
        input: input.clone(),
        launcher: EtcdLauncher::StaticPod { host_data_dir },
    });
}
