//! Finds the settings that load a kernel module at boot or block it, and looks a module up in the kernel's indexes.

use joinwright_model::text_file::{FileLocation, TextFile};

/// The location that is shown for a setting on the kernel command line, in place of a file's path.
pub const KERNEL_COMMAND_LINE: &str = "the kernel command line";

/// Whether two names of modules or kernel parameters are the same. The kernel treats `-` and `_` in them alike.
pub fn is_same_name(first: &str, second: &str) -> bool {
    first.replace('-', "_") == second.replace('-', "_")
}

/// Finds the setting that loads `module` at boot, in the modules-load.d `files` or on the kernel command line.
pub fn find_loading_setting(module: &str, files: &[TextFile], command_line: &[String]) -> Option<FileLocation> {
    for (location, line) in files.iter().flat_map(TextFile::content_lines) {
        if is_same_name(line, module) {
            return Some(location);
        }
    }
    find_on_command_line(command_line, &["modules_load"], module)
}

/// Finds the setting that keeps `module` from loading, both at boot and on demand.
///
/// It searches the modprobe.d `files`, and then the kernel command line.
pub fn find_blocking_setting(module: &str, files: &[TextFile], command_line: &[String]) -> Option<FileLocation> {
    for (location, line) in files.iter().flat_map(TextFile::content_lines) {
        if is_blocking_line(line, module) {
            return Some(location);
        }
    }
    find_on_command_line(command_line, &["module_blacklist", "modprobe.blacklist"], module)
}

/// Whether a line of modprobe.d blocks `module`.
fn is_blocking_line(line: &str, module: &str) -> bool {
    let words: Vec<_> = line.split_whitespace().collect();
    match words.as_slice() {
        ["blacklist", name, ..] => is_same_name(name, module),
        // `install` runs a command instead of loading the module. That blocks it, unless the command itself loads it.
        ["install", name, ..] => is_same_name(name, module) && !line.contains("modprobe") && !line.contains("insmod"),
        ["alias", name, "off" | "null"] => is_same_name(name, module),
        _ => false,
    }
}

/// Looks for `module` in the comma-separated values of the kernel parameters `parameter_names`.
fn find_on_command_line(command_line: &[String], parameter_names: &[&str], module: &str) -> Option<FileLocation> {
    for (parameter, modules) in command_line.iter().filter_map(|word| word.split_once('=')) {
        let is_relevant = parameter_names.iter().any(|name| is_same_name(parameter, name));
        if is_relevant && modules.split(',').any(|name| is_same_name(name, module)) {
            return Some(FileLocation::whole_file(KERNEL_COMMAND_LINE));
        }
    }
    None
}

/// Whether `index`, which is the text of modules.dep or modules.builtin, has a line for `module`.
pub fn is_listed_in_index(module: &str, index: &str) -> bool {
    index
        .lines()
        .filter_map(module_name_in_index_line)
        .any(|name| is_same_name(name, module))
}

/// Returns `br_netfilter` for the line `kernel/net/bridge/br_netfilter.ko.xz: DEPENDENCIES`.
fn module_name_in_index_line(line: &str) -> Option<&str> {
    let path = line.split(':').next()?;
    let file_name = path.rsplit('/').next()?;
    let (name, _) = file_name.split_once(".ko")?;
    Some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns where br_netfilter is blocked, given the modprobe.d file `f` and one kernel parameter.
    fn blocking_location(modprobe_conf: &str, kernel_parameter: &str) -> Option<String> {
        let files = [TextFile::new("f", modprobe_conf)];
        let location = find_blocking_setting("br_netfilter", &files, &[kernel_parameter.to_owned()])?;
        Some(location.to_string())
    }

    #[test]
    fn each_way_of_blocking_a_module_is_found() {
        for line in [
            "blacklist br-netfilter",
            "install\tbr_netfilter /bin/true",
            "alias br_netfilter off",
        ] {
            let location = blocking_location(&format!("# no\n{line}"), "");
            assert_eq!(location.as_deref(), Some("f:2"), "{line}");
        }

        let location = blocking_location("", "modprobe.blacklist=a,br_netfilter");
        assert_eq!(location.as_deref(), Some(KERNEL_COMMAND_LINE));

        let harmless_lines = "install br_netfilter /sbin/modprobe -i br_netfilter\nblacklist br";
        assert_eq!(blocking_location(harmless_lines, "quiet"), None);
    }

    #[test]
    fn a_dependency_in_the_index_does_not_count_as_indexed() {
        let index = "kernel/net/bridge/br_netfilter.ko.zst: kernel/net/bridge/bridge.ko.zst\n";
        assert!(is_listed_in_index("br-netfilter", index));
        assert!(!is_listed_in_index("bridge", index));
    }
}
