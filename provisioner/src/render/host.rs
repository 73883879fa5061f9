//! Renders the host name, the cluster's block of /etc/hosts, the sysctls and the list of kernel modules.

use anyhow::Result;
use joinwright_model::bundle::FileKind;
use joinwright_model::plan::Plan;
use joinwright_model::{hosts, kernel, paths};
use serde_json::json;

use super::bundle::BundleFiles;
use super::templates::Templates;

/// Adds the host's files. Only a Kubernetes node gets sysctls and kernel modules.
pub fn render(plan: &Plan, templates: &Templates, files: &mut BundleFiles) -> Result<()> {
    let hostname = templates.render("hostname", &json!({"name": plan.node.name}))?;
    files.add_config(paths::HOSTNAME, hostname)?;

    let mut nodes = vec![&plan.node];
    nodes.extend(&plan.peers);
    let values = json!({"begin": hosts::BEGIN, "end": hosts::END, "hosts": nodes});
    // A `Block` replaces only the lines between the two markers, and keeps the rest of the host's file.
    files.add_public(paths::HOSTS, FileKind::Block, templates.render("hosts", &values)?)?;

    if plan.node.roles.runs_kubelet() {
        let sysctls = kernel::required_sysctls(plan.network.cni, &plan.network.pod_subnets.families());
        let sysctl_conf = templates.render("sysctl.conf", &json!({"keys": sysctls}))?;
        files.add_config(paths::SYSCTL_CONF, sysctl_conf)?;

        let modules = kernel::required_modules(plan.network.cni);
        let modules_conf = templates.render("modules.conf", &json!({"modules": modules}))?;
        files.add_config(paths::MODULES_CONF, modules_conf)?;
    }
    Ok(())
}
