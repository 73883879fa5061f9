//! kubeadm and the kubelet, as installed and configured.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::Context;
use joinwright_model::names::EtcdMode;
use joinwright_model::net::Endpoint;
use joinwright_model::plan::Kubelet;
use joinwright_model::text_file::TextFile;
use joinwright_model::versions::{HostNeeds, NEWEST_KUBERNETES_MINOR, Version};
use serde_yaml::{Mapping, Value as Yaml};

use super::{Fact, FactError, Facts};
use crate::host::systemd::flag;
use crate::host::{answers, files, program};
use crate::kube::kubeadm::{KUBELET_CONFIG, kubelet_command};

/// How the kubelet runs, or will once the node has joined.
#[derive(Default)]
pub struct Setup {
    pub settings: Kubelet,
    /// Where the settings come from.
    pub source: String,
    /// The config file with its drop-ins; null before the join.
    pub config: Yaml,
    pub command: Vec<String>,
    pub runtime_socket: Option<String>,
    pub root: String,
    /// `None` if it serves no /healthz.
    pub health: Option<Endpoint>,
}

pub fn setup(facts: &Facts) -> Fact<Setup> {
    let command = kubelet_command(facts.units()?.get("kubelet.service"))?;
    let path = flag(&command, "config").unwrap_or(KUBELET_CONFIG);
    let own = if facts.expected.has_joined() {
        files::text(path)?
    } else {
        None
    };
    let (mut socket, mut health_port, mut health_address) = (None, None, None);
    let mut config = Yaml::Null;
    let (mut settings, source) = match (own, facts.expected.plan()) {
        (Some(file), _) => {
            let folders: Vec<_> = flag(&command, "config-dir").map(str::to_owned).into_iter().collect();
            config = merged_config(&[vec![file], files::merged(&folders, ".conf")?].concat())?;
            let unreadable = || format!("the kubelet cannot read {path}");
            socket = config["containerRuntimeEndpoint"].as_str().map(str::to_owned);
            health_port = config["healthzPort"].as_u64().and_then(|port| port.try_into().ok());
            health_address = config["healthzBindAddress"].as_str().map(str::to_owned);
            (serde_yaml::from_value(config.clone()).with_context(unreadable)?, path)
        }
        (None, Some(plan)) => (plan.kubernetes.kubelet.clone(), "the cluster file"),
        (None, None) => (Kubelet::default(), "kubeadm's default"),
    };
    let text_flag = |name| flag(&command, name).map(str::to_owned);
    settings.cgroup_driver = text_flag("cgroup-driver").unwrap_or(settings.cgroup_driver);
    settings.resolv_conf = text_flag("resolv-conf").or(settings.resolv_conf);
    settings.fail_swap_on &= flag(&command, "fail-swap-on") != Some("false");
    let socket = text_flag("container-runtime-endpoint")
        .or(socket)
        .filter(|_| facts.expected.has_joined());
    let port = flag(&command, "healthz-port")
        .and_then(|port| port.parse().ok())
        .or(health_port)
        .unwrap_or(10248);
    let address = text_flag("healthz-bind-address")
        .or(health_address)
        .and_then(|text| text.parse::<IpAddr>().ok());
    let address = address
        .filter(|address| !address.is_unspecified())
        .unwrap_or(Ipv4Addr::LOCALHOST.into());
    Ok(Setup {
        health: (port != 0).then(|| Endpoint::at(address, port)),
        settings,
        source: source.to_owned(),
        runtime_socket: socket
            .map(|url| url.trim_start_matches("unix://").to_owned())
            .filter(|path| !path.is_empty()),
        root: text_flag("root-dir").unwrap_or("/var/lib/kubelet".to_owned()),
        config,
        command,
    })
}

/// A drop-in replaces a field, and adds to a map.
fn merged_config(configs: &[TextFile]) -> anyhow::Result<Yaml> {
    let mut merged = Yaml::Mapping(Mapping::new());
    for file in configs {
        let fields: Option<Mapping> =
            serde_yaml::from_str(&file.text).with_context(|| format!("the kubelet cannot read {}", file.path))?;
        for (key, value) in fields.unwrap_or_default() {
            match (&mut merged[&key], value) {
                (Yaml::Mapping(old), Yaml::Mapping(new)) => old.extend(new),
                (old, new) => *old = new,
            }
        }
    }
    Ok(merged)
}

fn version_of(name: &str, arguments: &[&str]) -> Fact<Option<Version>> {
    if program::find(name).is_none() {
        return Ok(None);
    }
    let said = answers::ask(name, arguments, &[])?;
    Ok(Some(
        Version::find_in(&said).with_context(|| format!("{name} does not say its version"))?,
    ))
}

pub fn kubeadm_version(_: &Facts) -> Fact<Option<Version>> {
    version_of("kubeadm", &["version", "--output=short"])
}

pub fn kubelet_version(_: &Facts) -> Fact<Option<Version>> {
    version_of("kubelet", &["--version"])
}

impl Facts {
    /// The release whose rules apply. A cluster may have been upgraded since its plan was made.
    pub fn release(&self) -> Version {
        let installed = || self.kubelet_version().ok().copied().flatten();
        let planned = self.expected.version;
        let known = if self.expected.has_joined() {
            installed().or(planned)
        } else {
            planned.or_else(installed)
        };
        known.unwrap_or(Version::new(1, NEWEST_KUBERNETES_MINOR, 0))
    }

    pub fn host_needs(&self) -> HostNeeds {
        HostNeeds::of(self.release())
    }
}

/// The last part of an image's name, without its tag.
pub fn short_name(image: &str) -> &str {
    image
        .rsplit('/')
        .next()
        .unwrap_or_default()
        .split([':', '@'])
        .next()
        .unwrap_or_default()
}

/// The images that kubeadm will ask for on this node.
pub fn wanted_images(facts: &Facts) -> Fact<Vec<String>> {
    let expected = &facts.expected;
    let kubeadm = facts
        .kubeadm_version()?
        .ok_or(FactError::after("runtime.kubernetes", "kubeadm is not installed"))?;
    // With a version, kubeadm does not ask the internet for the latest one.
    let version = format!("--kubernetes-version=v{}", expected.version.unwrap_or(kubeadm));
    let repository = expected
        .plan()
        .map(|plan| format!("--image-repository={}", plan.kubernetes.image_repository));
    let arguments: Vec<_> = ["config", "images", "list", &version]
        .into_iter()
        .chain(repository.as_deref())
        .collect();
    let listed =
        answers::ask("kubeadm", &arguments, &[]).map_err(|error| FactError::after("runtime.version-skew", error))?;
    let is_wanted = |image: &&str| match short_name(image) {
        "pause" => true,
        "kube-proxy" => expected.plan().is_none_or(|plan| plan.kubernetes.kube_proxy),
        "etcd" => expected.is_control_plane() && expected.etcd.mode == EtcdMode::Stacked,
        _ => expected.is_control_plane(),
    };
    Ok(listed.lines().filter(is_wanted).map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drop_ins_win_over_the_config() {
        let files = [
            "failSwapOn: true\nevictionHard: {a: '1'}",
            "",
            "failSwapOn: false\nevictionHard: {b: '2'}",
        ];
        let merged = merged_config(&files.map(|text| TextFile::new("f", text))).unwrap();
        let settings: Kubelet = serde_yaml::from_value(merged).unwrap();
        assert_eq!(
            (settings.fail_swap_on, settings.eviction_hard.unwrap().len()),
            (false, 2)
        );
    }
}
