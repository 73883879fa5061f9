//! Reads the HTTPS proxy settings that kubeadm, the container runtime and the kubelet get from their environment.

use joinwright_model::systemd::{self, Setting};
use joinwright_model::text_file::Place;

use super::{Fact, Facts};
use crate::host::files;

const SERVICES: [(&str, ProxyUser); 3] = [
    ("containerd.service", ProxyUser::Runtime),
    ("crio.service", ProxyUser::Runtime),
    ("kubelet.service", ProxyUser::Kubelet),
];

/// The program that a proxy setting applies to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProxyUser {
    /// The environment in which the agent runs. kubeadm inherits it, and copies the proxy variables into the control
    /// plane's pods.
    Environment,
    Runtime,
    Kubelet,
}

/// A proxy for HTTPS. Its URL is not kept, because it may hold a password.
pub struct Proxy {
    pub user: ProxyUser,
    /// Where `HTTPS_PROXY` is set.
    pub set_at: Place,
    /// The value of `NO_PROXY`, or an empty string.
    //@rename no_proxy
    pub exclusions: String,
    /// Where `NO_PROXY` is set.
    //@rename no_proxy_set_at
    pub exclusions_at: Option<Place>,
}

/// Finds the proxy of the agent's environment, and that of each service which is in use.
pub fn read_proxies(facts: &Facts) -> Fact<Vec<Proxy>> {
    let mut proxies = Vec::new();
    if let Some(proxy) = read_environment_proxy()? {
        proxies.push(proxy);
    }

    let default_environment = read_systemd_default_environment()?;
    for (name, user) in SERVICES {
        if let Some(unit) = facts.units()?.get(name)
            && unit.is_in_use()
        {
            let variables = [default_environment.clone(), unit.environment()?].concat();
            proxies.extend(proxy_in(user, &variables));
        }
    }
    Ok(proxies)
}

/// Returns the proxy that these environment variables configure, if any.
//@rename find_proxy
pub fn proxy_in(user: ProxyUser, variables: &[Setting]) -> Option<Proxy> {
    let https_proxy = find_variable(variables, "HTTPS_PROXY")?;
    let no_proxy = find_variable(variables, "NO_PROXY");
    Some(Proxy {
        user,
        set_at: https_proxy.place.clone(),
        exclusions: no_proxy.map(|variable| variable.value.clone()).unwrap_or_default(),
        exclusions_at: no_proxy.map(|variable| variable.place.clone()),
    })
}

/// Looks a variable up as Go does: the upper-case name comes first, and an empty value counts as not set.
fn find_variable<'a>(variables: &'a [Setting], upper_case_name: &str) -> Option<&'a Setting> {
    let non_empty = |name: &str| systemd::last(variables, "", name).filter(|variable| !variable.value.is_empty());
    non_empty(upper_case_name).or_else(|| non_empty(&upper_case_name.to_lowercase()))
}

/// Finds the proxy in this process's environment, or else in /etc/environment.
fn read_environment_proxy() -> Fact<Option<Proxy>> {
    let login_variables = systemd::environment_file(&files::text("/etc/environment")?.unwrap_or_default());

    let mut process_variables = Vec::new();
    for (key, value) in std::env::vars_os() {
        let place = Place::whole("this command's environment");
        process_variables.push(new_variable(&key.to_string_lossy(), &value.to_string_lossy(), place));
    }

    let process_proxy = proxy_in(ProxyUser::Environment, &process_variables);
    Ok(process_proxy.or_else(|| proxy_in(ProxyUser::Environment, &login_variables)))
}

/// Reads the variables of systemd's `DefaultEnvironment=`, which every service inherits.
fn read_systemd_default_environment() -> Fact<Vec<Setting>> {
    let configs = files::with_drop_ins("systemd/system.conf")?;
    let settings: Vec<_> = configs.iter().flat_map(systemd::settings).collect();

    let mut variables = Vec::new();
    for line in systemd::list(&settings, "Manager", "DefaultEnvironment") {
        for assignment in systemd::words(&line.value) {
            if let Some((key, value)) = assignment.split_once('=') {
                variables.push(new_variable(key, value, line.place.clone()));
            }
        }
    }
    Ok(variables)
}

fn new_variable(key: &str, value: &str, place: Place) -> Setting {
    Setting {
        section: String::new(),
        key: key.into(),
        value: value.into(),
        place,
    }
}
