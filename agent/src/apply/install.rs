//! The changes that put a bundle's files in place.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use joinwright_common::files::{folder_of, if_present, read_if_present};
use joinwright_common::sha256_hex;
use joinwright_common::x509::{Certificate, pem_block};
use joinwright_model::bundle::{File, Kind, Mode, Owner};
use joinwright_model::hosts::{find_block, with_block};
use joinwright_model::names::Role;
use joinwright_model::paths::{
    BOOTSTRAP_TOKEN, CALICO_CNI, ETCD_CONF, ETCD_PKI, ETCD_UNIT, KUBEADM_PATCHES, PROXY, PROXY_DROP_IN,
    REGISTRY_MIRRORS,
};
use joinwright_model::plan::TlsFiles;
use time::OffsetDateTime;

use super::guard::Standing;
use super::{Change, Options, Work};
use crate::bundle::{Bundle, INSTALLED};
use crate::facts::Facts;
use crate::facts::pki::public_key_of;
use crate::facts::unneeded_keys::{Removal, UnneededKey};
use crate::host::entry::{Access, Entry, Ownership};
use crate::host::files;

/// Returns the reasons to refuse.
pub fn plan(
    bundle: &Bundle,
    installed: Option<&Bundle>,
    standing: &Standing,
    options: Options,
    work: &mut Work,
) -> Result<Vec<String>> {
    let (manifest, mut replaced) = (&bundle.manifest, Vec::new());
    if manifest.plan.node.roles.has(Role::Etcd) {
        etcd_home(bundle, work)?;
    }
    // So that one kubeadm command, with --patches, is right for every node.
    if manifest.plan.node.roles.runs_kubelet() {
        work.make_folders(Path::new(KUBEADM_PATCHES));
    }
    for file in &manifest.files {
        let path = file.path.as_str();
        let content = bundle.content(path).context("the bundle was not read whole")?;
        if file.kind == Kind::Block {
            block(path, content, work)?;
            continue;
        }
        let own = read_if_present(Path::new(path))?.filter(|own| own != content);
        let content = match own {
            // Calico writes its own once it runs.
            Some(_) if path == CALICO_CNI && standing.kubeconfig.is_some() => continue,
            Some(own) if is_newer(bundle, file, &own) => {
                work.notes
                    .extend((file.kind != Kind::Key).then(|| format!("{path} is newer than the bundle's, and stays.")));
                own
            }
            Some(own)
                if file.kind == Kind::Authority && standing.has_joined() && public_key(&own) != public_key(content) =>
            {
                replaced.push(path);
                content.to_vec()
            }
            _ => content.to_vec(),
        };
        work.put(
            path,
            file.kind,
            Entry::File {
                content,
                access: Access::new(file.mode, file.owner),
            },
        )?;
    }
    // An external etcd's credentials are named by the bundle, and not in it.
    let TlsFiles { ca, cert, key } = &manifest.plan.etcd.client;
    let is_used = |old: &File| {
        manifest.file(old.path.as_str()).is_some() || [ca, cert, key].iter().any(|it| it.as_ref() == Some(&old.path))
    };
    for old in installed
        .iter()
        .flat_map(|old| &old.manifest.files)
        .filter(|old| !is_used(old))
    {
        retire(old, standing.has_joined() && !options.force, work)?;
    }
    let is_read_at_start = |change: &Change| matches!(change, Change::File { path, .. } if [ETCD_CONF, ETCD_UNIT, &format!("{ETCD_PKI}/ca.crt")].contains(&path.as_str()));
    if standing.holds_etcd_data && work.changes.iter().any(is_read_at_start) {
        work.notes
            .push("etcd keeps its old settings until it restarts. Restart one member at a time.".to_owned());
    }
    work.put(INSTALLED, Kind::Config, Entry::public(bundle.json.to_vec()))?;
    Ok((!replaced.is_empty())
        .then(|| {
            format!(
                "this host has joined, and the bundle has other keys for {}",
                replaced.join(", ")
            )
        })
        .into_iter()
        .collect())
}

fn etcd_home(bundle: &Bundle, work: &mut Work) -> Result<()> {
    let wanted = Access::new(Mode::PRIVATE_FOLDER, Owner::Etcd);
    if matches!(wanted.owner, Ownership::Named(_)) {
        work.changes.push(Change::AddEtcdUser);
    }
    let Some(path) = bundle.manifest.plan.etcd.data_dir.as_ref().map(ToString::to_string) else {
        return Ok(());
    };
    let old = if_present(Path::new(&path).metadata()).with_context(|| format!("cannot look at {path}"))?;
    let old = old.as_ref().map(Access::of);
    if old == Some(wanted) {
        return Ok(());
    }
    if files::names(&path)?.iter().all(|name| name == "lost+found") {
        work.make_folders(folder_of(Path::new(&path)));
        work.changes.push(Change::Folder { path, old, new: wanted });
    } else {
        work.notes.push(format!(
            "{path} holds data, and is left as it is. It should belong to the user etcd, with mode 0700."
        ));
    }
    Ok(())
}

fn block(path: &str, rendered: &[u8], work: &mut Work) -> Result<()> {
    let block = find_block(rendered)?.with_context(|| format!("the bundle's {path} has no block"))?;
    let path = files::real_path(path);
    let old = Entry::read(&path)?;
    let content = match old.content() {
        Some(own) => with_block(own, &rendered[block])
            .map_err(|invalid| anyhow!("cannot edit {path}: {invalid} Nothing was changed."))?,
        None => rendered.to_vec(),
    };
    work.put(&path, Kind::Block, old.edited(content))
}

/// Of a certificate, a private key or a public key.
fn public_key(pem: &[u8]) -> Option<Vec<u8>> {
    let of_certificate = Certificate::from_pem(pem).map(|certificate| certificate.public_key);
    of_certificate
        .or_else(|_| public_key_of(pem))
        .or_else(|_| pem_block(pem, "PUBLIC KEY").map(|block| block.into_contents()))
        .ok()
}

/// Whether the host's version is a valid, later issue of the bundle's. A certificate and its key stay or go together.
fn is_newer(bundle: &Bundle, file: &File, own: &[u8]) -> bool {
    let path = Path::new(file.path.as_str());
    let bundled = |path: &Path| Certificate::from_pem(bundle.content(path.to_str()?)?).ok();
    let on_host = |ending: &str| read_if_present(&path.with_extension(ending)).ok().flatten();
    let compare = || match file.kind {
        Kind::Authority => {
            let (ours, theirs) = (Certificate::from_pem(own).ok()?, bundled(path)?);
            Some(ours.public_key == theirs.public_key && ours.not_after > theirs.not_after)
        }
        Kind::Certificate | Kind::Key => {
            let (ours, theirs) = (
                Certificate::from_pem(&on_host("crt")?).ok()?,
                bundled(&path.with_extension("crt"))?,
            );
            let does_the_same = ours.alt_names == theirs.alt_names
                && ours.common_name == theirs.common_name
                && bundled(&path.with_file_name("ca.crt")).is_some_and(|ca| ours.is_issued_by(&ca));
            let is_usable =
                ours.is_valid_at(OffsetDateTime::now_utc()) && public_key_of(&on_host("key")?).ok()? == ours.public_key;
            Some(
                does_the_same && is_usable && (ours.not_before, ours.not_after) > (theirs.not_before, theirs.not_after),
            )
        }
        _ => None,
    };
    compare().unwrap_or(false)
}

pub fn delete_unneeded_keys(facts: &Facts, work: &mut Work) -> Result<()> {
    let keys = facts.unneeded_keys()?.iter().filter(|key| key.removal == Removal::Safe);
    for UnneededKey { path, .. } in keys {
        // What was planned for it as a file that has left the bundle.
        work.changes
            .retain(|change| !matches!(change, Change::File { path: retired, .. } if retired == path));
        work.notes.retain(|note| !note.starts_with(&format!("{path} ")));
        work.put(path, Kind::Key, Entry::Absent)?;
    }
    Ok(())
}

/// Whether a joined node goes on without it.
pub fn is_dispensable(path: &str) -> bool {
    [BOOTSTRAP_TOKEN, KUBEADM_PATCHES, REGISTRY_MIRRORS, PROXY, PROXY_DROP_IN]
        .iter()
        .any(|own| Path::new(path).starts_with(own))
        || super::snapshot_timer::is_its_file(path)
}

/// Removes a file that only the last bundle had.
fn retire(file: &File, spare_what_runs: bool, work: &mut Work) -> Result<()> {
    let path = file.path.as_str();
    let Some(content) = read_if_present(Path::new(path))? else {
        return Ok(());
    };
    if sha256_hex(&content) != file.sha256 {
        work.notes.push(format!(
            "{path} is no longer in the bundle. It stays, because someone has changed it."
        ));
    } else if spare_what_runs && !is_dispensable(path) {
        work.notes.push(format!(
            "{path} is no longer in the bundle. It stays, because the node may be using it."
        ));
    } else {
        work.put(path, file.kind, Entry::Absent)?;
    }
    Ok(())
}
