//! Reads the HTTPS proxy settings that kubeadm, the container runtime and the kubelet get from their environment.

use joinwright_model::systemd::{self, Setting};
use joinwright_model::text_file::FileLocation;

use super::{FactResult, Facts};
use crate::host::files;

const SERVICES: [(&str, ProxiedProgram); 3] = [
    ("containerd.service", ProxiedProgram::Runtime),
    ("crio.service", ProxiedProgram::Runtime),
    ("kubelet.service", ProxiedProgram::Kubelet),
];

/// The program that a proxy setting applies to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProxiedProgram {
    /// The environment in which the agent runs. kubeadm inherits it, and copies the proxy variables into the control
    /// plane's pods.
    Kubeadm,
    Runtime,
    Kubelet,
}

/// A proxy for HTTPS. Its URL is not kept, because it may hold a password.
pub struct Proxy {
    pub program: ProxiedProgram,
    /// Where `HTTPS_PROXY` is set.
    pub set_at: FileLocation,
    /// The value of `NO_PROXY`, or an empty string.
    pub no_proxy: String,
    /// Where `NO_PROXY` is set.
    pub no_proxy_set_at: Option<FileLocation>,
}

/// Finds the proxy settings in the agent's environment, and in each of [`SERVICES`] that is active or enabled.
pub fn read_proxies(facts: &Facts) -> FactResult<Vec<Proxy>> {
    let mut proxies = Vec::new();
    if let Some(proxy) = read_environment_proxy()? {
        proxies.push(proxy);
    }

    let default_environment = read_systemd_default_environment()?;
    for (name, program) in SERVICES {
        if let Some(unit) = facts.units()?.get(name)
            && unit.is_active_or_enabled()
        {
            let variables = [default_environment.clone(), unit.environment()?].concat();
            proxies.extend(find_proxy(program, &variables));
        }
    }
    Ok(proxies)
}

/// Returns the proxy that these environment variables configure, if any.
pub fn find_proxy(program: ProxiedProgram, variables: &[Setting]) -> Option<Proxy> {
    let https_proxy = find_variable(variables, "HTTPS_PROXY")?;
    let no_proxy = find_variable(variables, "NO_PROXY");
    Some(Proxy {
        program,
        set_at: https_proxy.location.clone(),
        no_proxy: no_proxy.map(|variable| variable.value.clone()).unwrap_or_default(),
        no_proxy_set_at: no_proxy.map(|variable| variable.location.clone()),
    })
}

/// Looks a variable up as Go does: the upper-case name comes first, and an empty value counts as not set.
fn find_variable<'a>(variables: &'a [Setting], upper_case_name: &str) -> Option<&'a Setting> {
    let non_empty = |name: &str| systemd::last_variable(variables, name).filter(|variable| !variable.value.is_empty());
    non_empty(upper_case_name).or_else(|| non_empty(&upper_case_name.to_lowercase()))
}

/// Finds the proxy in this process's environment, or else in /etc/environment.
fn read_environment_proxy() -> FactResult<Option<Proxy>> {
    let login_variables = systemd::parse_environment_file(&files::read_text("/etc/environment")?.unwrap_or_default());

    let mut process_variables = Vec::new();
    for (key, value) in std::env::vars_os() {
        let location = FileLocation::whole_file("this command's environment");
        process_variables.push(new_variable(&key.to_string_lossy(), &value.to_string_lossy(), location));
    }

    let process_proxy = find_proxy(ProxiedProgram::Kubeadm, &process_variables);
    Ok(process_proxy.or_else(|| find_proxy(ProxiedProgram::Kubeadm, &login_variables)))
}

/// Reads the variables of systemd's `DefaultEnvironment=`, which every service inherits.
fn read_systemd_default_environment() -> FactResult<Vec<Setting>> {
    let configs = files::read_with_drop_ins("systemd/system.conf")?;
    let settings: Vec<_> = configs.iter().flat_map(systemd::parse_ini_settings).collect();

    let mut variables = Vec::new();
    for line in systemd::assignments_to_list_key(&settings, "Manager", "DefaultEnvironment") {
        for assignment in systemd::split_words(&line.value) {
            if let Some((key, value)) = assignment.split_once('=') {
                variables.push(new_variable(key, value, line.location.clone()));
            }
        }
    }
    Ok(variables)
}

fn new_variable(key: &str, value: &str, location: FileLocation) -> Setting {
    Setting {
        section: String::new(),
        key: key.into(),
        value: value.into(),
        location,
    }
}
