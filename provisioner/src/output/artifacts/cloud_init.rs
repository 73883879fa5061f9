//! Renders a node's cloud-init seed: its user-data, meta-data and vendor-data. The seed installs a script that runs
//! `joinwright-agent bootstrap` at boot.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use joinwright_common::sha256_hex;
use joinwright_model::paths::{BOOT_SCRIPT, BOOT_SCRIPT_DONE_MARKER};
use joinwright_model::plan::Plan;
use serde_json::json;
use serde_yaml::{Mapping, Value};

use crate::config::{CloudInit, Cluster};
use crate::output::layout::published_archive_path;
use crate::render::downloads::proxy_variables;
use crate::render::templates::{GENERATED_FILE_NOTICE, Templates};
use crate::yaml::write;

/// The files of a node's cloud-init seed.
pub struct Seed {
    pub user_data: String,
    pub meta_data: String,
    /// An alternative to `user_data`, for a host whose user-data is already used for something else.
    pub vendor_data: String,
}

/// Renders the seed for the node whose bundle is packed in `archive`.
pub fn render_seed(
    plan: &Plan,
    archive: &[u8],
    cluster: &Cluster,
    settings: &CloudInit,
    templates: &Templates,
) -> Result<Seed> {
    let script = render_boot_script(plan, archive, cluster, settings, templates)?;
    // With Ubuntu's Rust coreutils, `install /dev/stdin` fails if the target exists. So `cat` writes the text.
    let install_command =
        format!("install -D -m 700 /dev/null {BOOT_SCRIPT} && cat >{BOOT_SCRIPT} <<'JOINWRIGHT'\n{script}JOINWRIGHT\n");

    // The host name and the FQDN are the same, so it does not matter which of them a distribution prefers. Later,
    // `joinwright-agent apply` stops cloud-init from changing the host name when the metadata changes.
    let name = plan.node.name.as_str();
    let mut config = Mapping::new();
    if plan.own_pool.is_some() {
        // A pool's host gets its name when it enrols.
        config.insert("preserve_hostname".into(), true.into());
    } else {
        config.insert("hostname".into(), name.into());
        config.insert("fqdn".into(), name.into());
    }
    config.insert("manage_etc_hosts".into(), false.into());
    config.extend(settings.config.clone());

    Ok(Seed {
        vendor_data: render_vendor_data(config.clone(), &install_command, templates)?,
        user_data: render_user_data(config, &install_command),
        meta_data: render_meta_data(plan)?,
    })
}

/// Renders the script that runs at boot. It either embeds the bundle's archive, or downloads it from
/// `cloudInit.bundleUrl`.
fn render_boot_script(
    plan: &Plan,
    archive: &[u8],
    cluster: &Cluster,
    settings: &CloudInit,
    templates: &Templates,
) -> Result<String> {
    let mut bootstrap_flags = String::new();
    if let Some(seconds) = settings.timeout_seconds {
        bootstrap_flags += &format!(" --timeout {seconds}s");
    }
    if settings.repair {
        bootstrap_flags += " --repair";
    }
    let archive_url = settings
        .bundle_url
        .as_ref()
        .map(|folder| folder.join_file(&published_archive_path(&plan.node.name, archive)));

    let values = json!({
        "node": plan.node.name,
        "pool": plan.own_pool.as_ref().map(|pool| &pool.name),
        "repairs": settings.repair,
        "done": BOOT_SCRIPT_DONE_MARKER,
        "sources": cluster.agent_sources,
        "proxy": proxy_variables(plan, cluster),
        "bundle": BASE64_STANDARD.encode(archive),
        "bundle_url": archive_url,
        "bundle_sha256": sha256_hex(archive),
        "flags": bootstrap_flags,
    });
    templates.render("first-boot.sh.tera", &values)
}

/// Renders the user-data: `config`, with `install_command` in `bootcmd` before the user's own commands.
///
/// `write_files` runs only at an instance's first boot, so it would ignore a corrected seed. A new instance id would
/// make it run again, but would also replace the SSH host keys of nodes that have joined.
fn render_user_data(mut config: Mapping, install_command: &str) -> String {
    let mut commands = vec![install_command.into()];
    if let Some(Value::Sequence(own_commands)) = config.shift_remove("bootcmd") {
        commands.extend(own_commands);
    }
    config.insert("bootcmd".into(), commands.into());
    cloud_config_text(config)
}

/// Renders the vendor-data, in which a cloud-init boothook runs `install_command`.
///
/// `bootcmd` cannot be used, because the same key in the user-data would replace it. A per-boot script cannot be
/// used either, because cloud-init never runs those from vendor-data.
fn render_vendor_data(config: Mapping, install_command: &str, templates: &Templates) -> Result<String> {
    let values = json!({
        "boundary": "==joinwright==",
        "config": BASE64_STANDARD.encode(cloud_config_text(config)),
        "install_command": install_command,
    });
    templates.render("vendor-data.mime", &values)
}

fn render_meta_data(plan: &Plan) -> Result<String> {
    let name = &plan.node.name;
    let mut fields = json!({"instance-id": format!("{}-{name}", plan.cluster)});
    if plan.own_pool.is_none() {
        fields["local-hostname"] = json!(name);
    }
    Ok(format!(
        "# {GENERATED_FILE_NOTICE}\n{}",
        write::format_document(&serde_yaml::to_value(fields)?)
    ))
}

fn cloud_config_text(config: Mapping) -> String {
    format!(
        "#cloud-config\n# {GENERATED_FILE_NOTICE}\n{}",
        write::format_document(&config.into())
    )
}
