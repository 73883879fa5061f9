//! Everything that sets sysctls on a host, and the values that result after a boot or after `sysctl --system`.

use std::collections::BTreeSet;

use joinwright_model::text_file::{FileLocation, TextFile};

use super::line::SysctlLine;
use super::values::SysctlValues;

/// A file of sysctl settings.
#[derive(Debug, Clone, Default)]
pub struct SysctlFile {
    pub file: TextFile,
    /// The symlink in sysctl.d that points to the file, if there is one.
    pub symlink: Option<String>,
}

impl SysctlFile {
    /// Returns the name by which the files of sysctl.d are sorted. For a symlink, that is the link's name.
    pub fn file_name(&self) -> &str {
        let path = self.symlink.as_deref().unwrap_or(&self.file.path);
        path.rsplit('/').next().unwrap_or_default()
    }

    fn parse_lines(&self) -> Vec<SysctlLine> {
        let mut lines = Vec::new();
        for (location, text) in self.file.content_lines() {
            if let Some(mut line) = SysctlLine::parse(text, location) {
                line.symlink = self.symlink.clone();
                lines.push(line);
            }
        }
        lines
    }
}

/// Everything that sets sysctls on a host, in the order in which it takes effect.
#[derive(Debug, Clone, Default)]
pub struct SysctlConfig {
    /// The `sysctl.*` parameters on the kernel command line.
    pub command_line: Vec<SysctlLine>,
    /// The files of all the sysctl.d folders, merged and sorted by name.
    pub drop_ins: Vec<SysctlFile>,
    /// Whether systemd-sysctl.service, which loads sysctl.d at boot, is masked.
    pub systemd_sysctl_is_masked: bool,
    /// /etc/sysctl.conf. `sysctl --system` always reads it. At boot, it is read only if a symlink in sysctl.d points to
    /// it.
    pub sysctl_conf: Option<SysctlFile>,
    /// ufw's sysctl.conf, if ufw starts at boot.
    pub ufw: Option<SysctlFile>,
    /// The forwarding settings of systemd-networkd, converted to sysctl lines.
    pub networkd: Vec<SysctlLine>,
    /// Lines to treat as commented out, to predict what commenting them out would do.
    pub ignored_lines: BTreeSet<FileLocation>,
}

impl SysctlConfig {
    /// Predicts the values after a boot. `interface` is the node's interface, whose IPv4 forwarding is modelled too.
    pub fn values_after_boot(&self, interface: Option<&str>) -> SysctlValues {
        let systemd_lines = self.lines_written_by_systemd();
        let mut values = SysctlValues::kernel_defaults(interface);

        values.load_as_systemd(&self.command_line);
        if !self.systemd_sysctl_is_masked {
            values.load_as_systemd(&systemd_lines);
        }
        // udev runs systemd-sysctl again for each interface as it appears.
        if let Some(interface) = interface {
            values.load_prefix_as_systemd(&systemd_lines, &format!("net/ipv4/conf/{interface}/"));
        }
        values.load_as_procps(&self.lines_in(&self.ufw));
        values.load_as_systemd(&self.networkd);
        values
    }

    /// Predicts the values after a boot that is followed by `sysctl --system`.
    pub fn values_after_reload(&self, interface: Option<&str>) -> SysctlValues {
        let reloaded_files = self.drop_ins.iter().chain(&self.sysctl_conf);
        let mut values = self.values_after_boot(interface);
        values.load_as_procps(&self.lines_in(reloaded_files));
        values
    }

    /// Finds a line that sets one of `keys` to a value that the kernel rejects, if that key is then off after a boot.
    ///
    /// systemd-sysctl writes only the last value of each key, so such a line cancels an earlier, valid one.
    pub fn find_invalid_override(&self, keys: &[String], interface: Option<&str>) -> Option<SysctlLine> {
        let boot_values = self.values_after_boot(interface);
        self.lines_written_by_systemd()
            .into_iter()
            .find(|line| keys.contains(&line.key) && !boot_values.get(&line.key).is_on && line.number().is_none())
    }

    /// Finds the line of /etc/sysctl.conf that would turn `key` on, if that file were read at boot.
    pub fn find_enabling_line_in_sysctl_conf(&self, key: &str) -> Option<SysctlLine> {
        let no_interface = None;
        let mut values = SysctlValues::kernel_defaults(no_interface);
        values.load_as_systemd(&self.lines_in(&self.sysctl_conf));
        let value = values.get(key);
        if value.is_on { value.set_by } else { None }
    }

    /// Adds a file to sysctl.d, in place of any file of the same name.
    pub fn insert_drop_in(&mut self, file: TextFile) {
        self.drop_ins
            .retain(|existing| existing.file_name() != file.file_name());
        self.drop_ins.push(SysctlFile { file, symlink: None });
        self.drop_ins
            .sort_by(|first, second| first.file_name().cmp(second.file_name()));
    }

    /// Returns the lines of `files` in order, without the ignored ones.
    fn lines_in<'a>(&self, files: impl IntoIterator<Item = &'a SysctlFile>) -> Vec<SysctlLine> {
        files
            .into_iter()
            .flat_map(SysctlFile::parse_lines)
            .filter(|line| !self.ignored_lines.contains(&line.location))
            .collect()
    }

    /// Returns the lines of sysctl.d in the order in which systemd-sysctl writes them.
    ///
    /// It writes each key once, at the position where its value last changed. Repeating a value does not move it.
    fn lines_written_by_systemd(&self) -> Vec<SysctlLine> {
        let mut lines: Vec<SysctlLine> = Vec::new();
        for line in self.lines_in(&self.drop_ins) {
            match lines.iter().position(|earlier| earlier.key == line.key) {
                Some(index) if lines[index].value == line.value => lines[index] = line,
                Some(index) => {
                    lines.remove(index);
                    lines.push(line);
                }
                None => lines.push(line),
            }
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::sysctl::IP_FORWARD;

    /// Builds a configuration whose sysctl.d has files with these texts, named `a`, `b` and so on.
    fn config_with(texts: &[&str]) -> SysctlConfig {
        let mut config = SysctlConfig::default();
        for (text, name) in texts.iter().zip('a'..) {
            let file = TextFile::new(name, *text);
            config.drop_ins.push(SysctlFile { file, symlink: None });
        }
        config
    }

    /// Returns whether `key` is on after a boot, and the location of the line that set it (empty for the default).
    fn boot_value(texts: &[&str], key: &str) -> (bool, String) {
        let value = config_with(texts).values_after_boot(Some("eth0.7")).get(key);
        let location = value.set_by.map(|line| line.location.to_string());
        (value.is_on, location.unwrap_or_default())
    }

    #[test]
    fn every_way_to_spell_off_overrides_an_earlier_file() {
        for off in [
            "net.ipv4.ip_forward=0",
            " -net/ipv4/ip_forward\t= 0x0 # why\r",
            "/net//ipv4/./ip_forward = 00",
            "net.ipv4.conf.all.forwarding = 0",
            "net.ipv4.conf.*.forwarding = 0",
            "net.ipv4.conf.{all,lo}.forward* = -0",
        ] {
            let texts = ["net.ipv4.ip_forward = 1", off];
            assert_eq!(boot_value(&texts, IP_FORWARD), (false, "b:1".into()), "{off}");
        }
    }

    #[test]
    fn a_value_that_the_kernel_rejects_cancels_a_valid_one() {
        for invalid_value in ["true", "\"1\"", "1#on", "", "+1", "08"] {
            let invalid_line = format!("net.ipv4.ip_forward = {invalid_value}");
            let texts = ["net.ipv4.ip_forward = 1", &invalid_line];
            assert_eq!(boot_value(&texts, IP_FORWARD), (false, String::new()), "{invalid_line}");
        }
    }

    #[test]
    fn a_repeated_value_does_not_override_an_alias_at_boot() {
        let texts = [
            "net.ipv4.ip_forward = 1",
            "net.ipv4.conf.all.forwarding = 0",
            "net.ipv4.ip_forward = 1",
        ];
        assert_eq!(boot_value(&texts, IP_FORWARD), (false, "b:1".into()));
        assert!(config_with(&texts).values_after_reload(None).get(IP_FORWARD).is_on);
    }

    #[test]
    fn a_line_for_one_interface_overrides_a_later_global_line() {
        let texts = ["net.ipv4.conf.eth0/7.forwarding = 0", "net.ipv4.ip_forward = 1"];
        let value = boot_value(&texts, "net/ipv4/conf/eth0.7/forwarding");
        assert_eq!(value, (false, "a:1".into()));
    }

    #[test]
    fn a_pattern_skips_an_excluded_key() {
        let texts = [
            "net.ipv6.conf.all.forwarding = 1\n-net.ipv6.conf.default.forwarding",
            "net.ipv6.conf.*.forwarding=0",
        ];
        let value = boot_value(&texts, "net/ipv6/conf/default/forwarding");
        assert_eq!(value, (true, "a:1".into()));
    }
}
