//! What the host's configuration says about a kernel module.

use joinwright_model::text_file::{Place, TextFile};

pub const COMMAND_LINE: &str = "the kernel command line";

/// Hyphens and underscores are one letter in a module's name.
pub fn same(a: &str, b: &str) -> bool {
    a.replace('-', "_") == b.replace('-', "_")
}

fn on_command_line(command_line: &[String], keys: &[&str], module: &str) -> Option<Place> {
    let lists = command_line.iter().filter_map(|word| word.split_once('='));
    let mut lists = lists.filter(|(key, _)| keys.iter().any(|wanted| same(key, wanted)));
    lists
        .any(|(_, list)| list.split(',').any(|name| same(name, module)))
        .then(|| Place::whole(COMMAND_LINE))
}

/// Where modules-load.d or the command line has it loaded at boot.
pub fn loaded_by(module: &str, files: &[TextFile], command_line: &[String]) -> Option<Place> {
    let listed = files
        .iter()
        .flat_map(TextFile::statements)
        .find(|(_, line)| same(line, module));
    listed
        .map(|(place, _)| place)
        .or_else(|| on_command_line(command_line, &["modules_load"], module))
}

/// Where modprobe.d or the command line keeps it from loading, at boot and on demand alike.
pub fn blocked_by(module: &str, files: &[TextFile], command_line: &[String]) -> Option<Place> {
    let blocks = |line: &str| match line.split_whitespace().collect::<Vec<_>>().as_slice() {
        ["blacklist", name, ..] => same(name, module),
        ["install", name, ..] => same(name, module) && !line.contains("modprobe") && !line.contains("insmod"),
        ["alias", name, "off" | "null"] => same(name, module),
        _ => false,
    };
    let line = files
        .iter()
        .flat_map(TextFile::statements)
        .find(|(_, line)| blocks(line));
    let keys = ["module_blacklist", "modprobe.blacklist"];
    line.map(|(place, _)| place)
        .or_else(|| on_command_line(command_line, &keys, module))
}

/// The file of a module in modules.dep or modules.builtin: `kernel/net/bridge/br_netfilter.ko.xz: ...`.
pub fn is_indexed(module: &str, index: &str) -> bool {
    let paths = index
        .lines()
        .filter_map(|line| line.split(':').next()?.rsplit('/').next()?.split_once(".ko"));
    paths.into_iter().any(|(name, _)| same(name, module))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_blocking_is_found() {
        let blocked = |text: &str, word: &str| {
            blocked_by("br_netfilter", &[TextFile::new("f", text)], &[word.to_owned()]).map(|place| place.to_string())
        };
        for line in [
            "blacklist br-netfilter",
            "install\tbr_netfilter /bin/true",
            "alias br_netfilter off",
        ] {
            assert_eq!(blocked(&format!("# no\n{line}"), "").as_deref(), Some("f:2"), "{line}");
        }
        assert_eq!(
            blocked("", "modprobe.blacklist=a,br_netfilter").as_deref(),
            Some(COMMAND_LINE)
        );
        assert_eq!(
            blocked(
                "install br_netfilter /sbin/modprobe -i br_netfilter\nblacklist br",
                "quiet"
            ),
            None
        );
    }

    #[test]
    fn a_dependency_is_not_the_module() {
        let index = "kernel/net/bridge/br_netfilter.ko.zst: kernel/net/bridge/bridge.ko.zst\n";
        assert!(is_indexed("br-netfilter", index) && !is_indexed("bridge", index));
    }
}
