//! Which file system a path is on, and which it is meant to be on.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{files, systemd};

pub const FSTAB: &str = "/etc/fstab";

#[derive(Debug, Clone, Default)]
pub struct Mount {
    pub point: String,
    pub kind: String,
    pub is_read_only: bool,
}

/// Of fstab, or of /proc/self/mounts, which has the same form.
fn table(path: &str) -> Result<Vec<Mount>> {
    let mount = |(_, line): (_, &str)| {
        let fields: Vec<_> = line.split_whitespace().collect();
        Some(Mount {
            point: fields
                .get(1)?
                .replace("\\040", " ")
                .replace("\\011", "\t")
                .replace("\\134", "\\"),
            kind: (*fields.get(2)?).to_owned(),
            is_read_only: fields
                .get(3)
                .is_some_and(|options| options.split(',').any(|option| option == "ro")),
        })
    };
    Ok(files::text(path)?
        .unwrap_or_default()
        .statements()
        .filter_map(mount)
        .collect())
}

/// With links followed as far as it exists.
fn resolved(path: &str) -> PathBuf {
    let path = Path::new(path);
    let real = |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    path.ancestors().find_map(real).unwrap_or_else(|| path.to_owned())
}

pub fn holding(path: &str) -> Result<Option<Mount>> {
    let real = resolved(path);
    // The service's sandbox shows it everything read-only.
    let hosts = table("/proc/1/mounts").ok().filter(|mounts| !mounts.is_empty());
    let above = hosts
        .map_or_else(|| table("/proc/self/mounts"), Ok)?
        .into_iter()
        .filter(|mount| real.starts_with(&mount.point));
    Ok(above.max_by_key(|mount| mount.point.len()))
}

fn unit_of(point: &Path) -> String {
    let escape = |(index, byte): (usize, &u8)| match byte {
        b'/' => "-".to_owned(),
        _ if byte.is_ascii_alphanumeric() || b":_".contains(byte) || (*byte == b'.' && index > 0) => {
            char::from(*byte).into()
        }
        _ => format!("\\x{byte:02x}"),
    };
    let relative = point.to_string_lossy().trim_matches('/').to_owned();
    relative.as_bytes().iter().enumerate().map(escape).collect::<String>() + ".mount"
}

/// The folder above `path` that systemd's sandbox has covered with an empty one.
fn hidden<'a>(mount_info: &'a str, path: &Path) -> Option<&'a str> {
    mount_info.lines().find_map(|line| {
        let mut fields = line.split(' ').skip(3);
        let (root, point) = (fields.next()?, fields.next()?);
        (root.contains("/inaccessible/") && path.starts_with(point)).then_some(point)
    })
}

/// Why what is seen at `path` may not be what belongs there: a disk that is not mounted, or a link that leads nowhere.
pub fn missing_under(path: &str) -> Result<Option<String>> {
    if let Some(link) = Path::new(path)
        .ancestors()
        .find(|above| above.is_symlink() && !above.exists())
    {
        return Ok(Some(format!("the link {} leads nowhere", link.display())));
    }
    let (real, mounted) = (resolved(path), table("/proc/self/mounts")?);
    if let Some(point) = hidden(&files::text("/proc/self/mountinfo")?.unwrap_or_default().text, &real) {
        return Ok(Some(format!("the agent's unit hides {point}")));
    }
    let is_mounted = |point: &Path| {
        mounted
            .iter()
            .any(|mount| Path::new(&mount.point) == point && mount.kind != "autofs")
    };
    let plain: Vec<_> = real
        .ancestors()
        .filter(|above| above.parent().is_some() && !is_mounted(above))
        .collect();
    let wanted = table(FSTAB)?.into_iter().filter(|mount| mount.point.starts_with('/'));
    if let Some(mount) = wanted
        .into_iter()
        .find(|mount| plain.contains(&resolved(&mount.point).as_path()))
    {
        return Ok(Some(format!(
            "{FSTAB} has a file system for {}, which is not mounted",
            mount.point
        )));
    }
    let names: Vec<_> = plain
        .iter()
        .map(|point| unit_of(point))
        .filter(|name| name.len() < 256)
        .collect();
    let names: Vec<_> = names
        .iter()
        .map(String::as_str)
        .filter(|_| systemd::is_running())
        .collect();
    let waiting = systemd::units(&names)?
        .into_iter()
        .find(|unit| !unit.files.is_empty() && !unit.is_masked());
    Ok(waiting.map(|unit| format!("{} is not mounted", unit.name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_points_unit_is_named_as_systemd_does() {
        assert_eq!(
            unit_of(Path::new("/var/lib/etcd-data/a b.c/")),
            r"var-lib-etcd\x2ddata-a\x20b.c.mount"
        );
    }

    #[test]
    fn a_folder_that_the_sandbox_hides_is_not_empty() {
        let info = "1 0 8:1 / / ro - ext4 /dev/a rw\n2 1 0:5 /systemd/inaccessible/dir /home ro - tmpfs tmpfs rw";
        assert_eq!(
            ["/home/etcd", "/var"].map(|path| hidden(info, Path::new(path))),
            [Some("/home"), None]
        );
    }

    #[test]
    fn a_link_that_leads_nowhere_is_a_missing_disk() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/no/such/disk", folder.path().join("etcd")).unwrap();
        let doubt = missing_under(&format!("{}/etcd/member", folder.path().display())).unwrap();
        assert!(doubt.unwrap().ends_with("etcd leads nowhere"));
    }
}
