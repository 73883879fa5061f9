//! Reads whether cloud-init will change the host name or /etc/hosts at the next boot.

use joinwright_model::text_file::{FileLocation, TextFile};
use serde_yaml::Value as Yaml;

use super::{FactResult, Facts};
use crate::host::{exec, files};

/// cloud-init's copy of the cloud-config in the instance's user data.
pub const CLOUD_USER_DATA: &str = "/var/lib/cloud/instance/cloud-config.txt";
const CLOUD_VENDOR_DATA: &str = "/var/lib/cloud/instance/vendor-cloud-config.txt";

/// The values that turn a setting on. `template` is only used with `manage_etc_hosts`.
const ENABLING_VALUES: [&str; 5] = ["true", "yes", "on", "1", "template"];

/// cloud-init's settings for the host name and /etc/hosts.
#[derive(Default)]
pub struct CloudInit {
    /// Whether `preserve_hostname` is on.
    pub preserves_hostname: bool,
    /// The line that decides `preserve_hostname`, if it is set.
    pub preserve_hostname_line: Option<FileLocation>,
    /// The host name that cloud-init set last time.
    pub previous_name: Option<String>,
    /// The line that turns on `manage_etc_hosts`, if it is on.
    pub manage_etc_hosts_line: Option<FileLocation>,
}

impl CloudInit {
    /// Takes the settings from cloud-init's config files. A later file overrides an earlier one.
    pub fn from_configs(configs: &[TextFile]) -> Self {
        let preserve_hostname = find_switch(configs, "preserve_hostname");
        let manage_etc_hosts = find_switch(configs, "manage_etc_hosts").filter(|switch| switch.is_on);
        Self {
            preserves_hostname: preserve_hostname.as_ref().is_some_and(|switch| switch.is_on),
            preserve_hostname_line: preserve_hostname.map(|switch| switch.location),
            previous_name: None,
            manage_etc_hosts_line: manage_etc_hosts.map(|switch| switch.location),
        }
    }

    /// Whether cloud-init may rename the host, whose name is `name`. If cloud-init set that name itself, it is assumed
    /// to keep it.
    pub fn may_rename(&self, name: &str) -> bool {
        let previous_name = self.previous_name.as_ref();
        let has_set_this_name = previous_name.is_some_and(|previous| previous.eq_ignore_ascii_case(name));
        !self.preserves_hostname && !has_set_this_name
    }
}

/// Reads cloud-init's settings. Returns `None` if cloud-init is disabled or not installed.
pub fn read_cloud_init(facts: &Facts) -> FactResult<Option<CloudInit>> {
    let is_disabled_by_kernel = facts
        .kernel_command_line()?
        .iter()
        .any(|word| word == "cloud-init=disabled");
    if is_disabled_by_kernel
        || exec::find_executable("cloud-init").is_none()
        || files::exists("/etc/cloud/cloud-init.disabled")?
    {
        return Ok(None);
    }

    let mut configs = Vec::new();
    configs.extend(files::read_text("/etc/cloud/cloud.cfg")?);
    configs.extend(files::read_drop_ins(&["/etc/cloud/cloud.cfg.d".to_owned()], ".cfg")?);
    configs.extend(files::read_text(CLOUD_VENDOR_DATA)?);
    configs.extend(files::read_text(CLOUD_USER_DATA)?);

    Ok(Some(CloudInit {
        previous_name: files::read_value("/var/lib/cloud/data/previous-hostname")?,
        ..CloudInit::from_configs(&configs)
    }))
}

/// A setting that is on or off, and the line that sets it.
struct Switch {
    location: FileLocation,
    is_on: bool,
}

/// Finds the setting `key` in the last of the files that has it.
fn find_switch(configs: &[TextFile], key: &str) -> Option<Switch> {
    configs.iter().rev().find_map(|file| parse_switch(file, key))
}

fn parse_switch(file: &TextFile, key: &str) -> Option<Switch> {
    let config: Yaml = serde_yaml::from_str(&file.text).ok()?;
    let value = match config.get(key)? {
        Yaml::String(text) => text.to_lowercase(),
        other => serde_yaml::to_string(other).ok()?.trim().to_owned(),
    };
    Some(Switch {
        location: file.location_of_text(key),
        is_on: ENABLING_VALUES.contains(&value.as_str()),
    })
}
