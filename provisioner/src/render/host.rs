//! The host's name, its neighbours' names, and its kernel settings.

use anyhow::Result;
use joinwright_model::bundle::{Kind, Mode, Owner};
use joinwright_model::plan::Plan;
use joinwright_model::{hosts, kernel, paths};
use serde_json::json;

use super::{Files, Templates};

pub fn render(plan: &Plan, templates: &Templates, files: &mut Files) -> Result<()> {
    files.config(
        paths::HOSTNAME,
        templates.render("hostname", &json!({"name": plan.node.name}))?,
    )?;
    let known: Vec<_> = [&plan.node].into_iter().chain(&plan.peers).collect();
    let block = templates.render(
        "hosts",
        &json!({"begin": hosts::BEGIN, "end": hosts::END, "hosts": known}),
    )?;
    files.add(paths::HOSTS, Kind::Block, Mode::PUBLIC, Owner::Root, block)?;
    if plan.node.roles.runs_kubelet() {
        let keys = kernel::sysctls(plan.network.cni, &plan.network.pod_subnets.families());
        files.config(paths::SYSCTL, templates.render("sysctl.conf", &json!({"keys": keys}))?)?;
        let modules = kernel::modules(plan.network.cni);
        files.config(
            paths::MODULES,
            templates.render("modules.conf", &json!({"modules": modules}))?,
        )?;
    }
    Ok(())
}
