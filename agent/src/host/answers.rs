//! What slow programs have answered, kept while their files stay as they are. The service shares its own with the commands.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use joinwright_common::durable;
use joinwright_model::bundle::Mode;
use serde::{Deserialize, Serialize};

use super::program;

/// The service's `RuntimeDirectory`, which systemd clears when it stops.
const FOLDER: &str = "/run/joinwright-agent";
const SHARED: &str = "/run/joinwright-agent/answers-1.json";

/// A file's path and, if it is there, its device, inode and time of change.
type Stamp = (String, Option<(u64, u64, i64, i64)>);

#[derive(Serialize, Deserialize)]
struct Answer {
    stamps: Vec<Stamp>,
    text: String,
}

fn known() -> MutexGuard<'static, BTreeMap<String, Answer>> {
    static KNOWN: LazyLock<Mutex<BTreeMap<String, Answer>>> = LazyLock::new(|| {
        Mutex::new(
            std::fs::read(SHARED)
                .ok()
                .and_then(|json| serde_json::from_slice(&json).ok())
                .unwrap_or_default(),
        )
    });
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn stamp(path: &Path) -> Stamp {
    let file = path
        .metadata()
        .ok()
        .map(|file| (file.dev(), file.ino(), file.ctime(), file.ctime_nsec()));
    (path.display().to_string(), file)
}

/// A script, or a launcher such as snap's, stays the same while the program behind it changes.
fn is_the_program_itself(path: &Path) -> bool {
    let mut start = [0; 4];
    std::fs::File::open(path)
        .and_then(|mut file| file.read_exact(&mut start))
        .is_ok()
        && start == *b"\x7fELF"
        && path
            .canonicalize()
            .is_ok_and(|real| real.file_name() == path.file_name())
}

/// For an answer that depends on nothing but the program and the files `inputs`.
pub fn ask(name: &str, arguments: &[&str], inputs: &[String]) -> Result<String> {
    let Some(path) = program::find(name).filter(|path| is_the_program_itself(path)) else {
        return program::ask(name, arguments);
    };
    let stamps: Vec<_> = [path.as_path()]
        .into_iter()
        .chain(inputs.iter().map(Path::new))
        .map(stamp)
        .collect();
    let question = format!("{name} {arguments:?}");
    if let Some(answer) = known().get(&question).filter(|answer| answer.stamps == stamps) {
        return Ok(answer.text.clone());
    }
    let text = program::ask(name, arguments)?;
    let mut known = known();
    known.insert(
        question,
        Answer {
            stamps,
            text: text.clone(),
        },
    );
    if std::env::var_os("RUNTIME_DIRECTORY").is_some_and(|own| own == FOLDER) {
        // Without the file, `check` only takes longer.
        let _ = durable::write(Path::new(SHARED), &serde_json::to_vec(&*known)?, Mode::PRIVATE, None);
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_lasts_until_an_input_changes() {
        let folder = tempfile::tempdir().unwrap();
        let input = folder.path().join("config");
        let random = || ask("cat", &["/proc/sys/kernel/random/uuid"], &[input.display().to_string()]).unwrap();
        let first = random();
        assert_eq!(random(), first);
        std::fs::write(&input, "").unwrap();
        assert_ne!(random(), first);
    }

    #[test]
    fn a_script_or_a_launcher_is_asked_every_time() {
        let (folder, cat) = (tempfile::tempdir().unwrap(), program::find("cat").unwrap());
        let [script, launcher, link] = ["script", "kubelet", "cat"].map(|name| folder.path().join(name));
        std::fs::write(&script, "#!/bin/sh\n").unwrap();
        [&launcher, &link]
            .into_iter()
            .for_each(|path| std::os::unix::fs::symlink(&cat, path).unwrap());
        assert_eq!(
            [script, launcher, link].map(|path| is_the_program_itself(&path)),
            [false, false, true]
        );
    }
}
