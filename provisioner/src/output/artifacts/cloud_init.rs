//! A node's user-data, meta-data and vendor-data.

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use joinwright_common::sha256_hex;
use joinwright_model::paths::{BOOT_SCRIPT, BOOT_SCRIPT_DONE};
use joinwright_model::plan::Plan;
use serde_json::json;
use serde_yaml::{Mapping, Value};

use crate::config::{CloudInit, Cluster};
use crate::render::downloads::proxy_variables;
use crate::render::templates::{NOTICE, Templates};
use crate::yaml::write;

fn script(
    plan: &Plan,
    archive: &[u8],
    cluster: &Cluster,
    settings: &CloudInit,
    templates: &Templates,
) -> Result<String> {
    let timeout = settings.timeout_seconds.map(|seconds| format!(" --timeout {seconds}s"));
    let values = json!({
        "node": plan.node.name,
        "done": BOOT_SCRIPT_DONE,
        "sources": cluster.agent_sources,
        "proxy": proxy_variables(plan, cluster),
        "bundle": STANDARD.encode(archive),
        "bundle_url": settings.bundle_url.as_ref().map(|folder| folder.of_file(&super::published_name(&plan.node.name, archive))),
        "bundle_sha256": sha256_hex(archive),
        "flags": timeout.unwrap_or_default() + if settings.repair { " --repair" } else { "" },
    });
    templates.render("first-boot.sh.tera", &values)
}

fn cloud_config(config: Mapping) -> String {
    format!("#cloud-config\n# {NOTICE}\n{}", write::document(&config.into()))
}

/// In the order of `SEED_FILES`.
pub fn seed(
    plan: &Plan,
    archive: &[u8],
    cluster: &Cluster,
    settings: &CloudInit,
    templates: &Templates,
) -> Result<[String; 3]> {
    let (name, script) = (
        plan.node.name.as_str(),
        script(plan, archive, cluster, settings, templates)?,
    );
    // With both names alike, no distribution's preference matters. `apply` pins it against later metadata.
    let own = [
        ("hostname", name.into()),
        ("fqdn", name.into()),
        ("manage_etc_hosts", Value::from(false)),
    ];
    let mut config: Mapping = own.into_iter().map(|(key, value)| (key.into(), value)).collect();
    config.extend(settings.config.clone());

    // The user-data's keys replace the vendor-data's, and cloud-init never runs a vendor's per-boot part.
    // So there a boothook writes the script.
    let parts = json!({"boundary": "==joinwright==", "config": STANDARD.encode(cloud_config(config.clone())), "script": script, "path": BOOT_SCRIPT});
    let vendor_data = templates.render("vendor-data.mime", &parts)?;

    let mut files = config
        .shift_remove("write_files")
        .and_then(|it| it.as_sequence().cloned())
        .unwrap_or_default();
    let file = [("path", BOOT_SCRIPT), ("permissions", "0700"), ("content", &script)];
    files.push(Value::Mapping(
        file.into_iter()
            .map(|(key, value)| (key.into(), value.into()))
            .collect(),
    ));
    config.insert("write_files".into(), files.into());

    let meta_data = json!({"instance-id": format!("{}-{name}", plan.cluster), "local-hostname": name});
    let meta_data = format!("# {NOTICE}\n{}", write::document(&serde_yaml::to_value(meta_data)?));
    Ok([cloud_config(config), meta_data, vendor_data])
}
