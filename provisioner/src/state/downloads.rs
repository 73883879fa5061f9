//! Fetches each manifest's URL once. The lock file pins what it served, and a copy lets later renders work offline.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use joinwright_common::durable::Batch;
use joinwright_common::files::{MAX_FILE_SIZE, read_if_present};
use joinwright_common::sha256_hex;
use joinwright_model::bundle::FileMode;
use joinwright_model::url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a server may send nothing.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(300);

/// When a URL is fetched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fetch {
    Never,
    /// If there is no intact copy. What the server sends must match the lock file.
    IfNeeded,
    /// `render --refetch`: in any case. What the server sends is pinned anew.
    Always,
}

/// The downloads of one render.
pub struct Downloads {
    folder: PathBuf,
    fetch: Fetch,
    /// The lock file's checksums, by [`lock_key`].
    old_pins: BTreeMap<String, String>,
    /// The checksums of the URLs that have been asked for.
    pub pins: BTreeMap<String, String>,
    /// The content that was fetched, by the path at which to keep it.
    new_copies: BTreeMap<PathBuf, Vec<u8>>,
}

impl Downloads {
    pub fn new(lock_path: &Path, old_pins: BTreeMap<String, String>, fetch: Fetch) -> Self {
        Self {
            folder: folder_beside(lock_path),
            fetch,
            old_pins,
            pins: BTreeMap::new(),
            new_copies: BTreeMap::new(),
        }
    }

    /// Returns the content at `url`.
    pub fn get(&mut self, url: &Url) -> Result<Vec<u8>> {
        let key = lock_key(url);
        let pin = self.old_pins.get(&key).filter(|_| self.fetch != Fetch::Always);
        let copy_path = pin.map(|pin| self.copy_path(pin));
        let copy = copy_path.as_deref().map(read_if_present).transpose()?.flatten();
        if let (Some(pin), Some(copy)) = (pin, &copy)
            && sha256_hex(copy) == *pin
        {
            self.pins.insert(key, pin.clone());
            return Ok(copy.clone());
        }

        let shown_url = url.without_query();
        ensure!(self.fetch != Fetch::Never, "{shown_url} has not been fetched");
        let content = download(url).map_err(|reason| {
            let damage = match (&copy, &copy_path) {
                (Some(_), Some(path)) => {
                    format!("{} does not have the checksum in the lock file, and ", path.display())
                }
                _ => String::new(),
            };
            anyhow!(
                "{damage}{shown_url} cannot be fetched: {reason}. Nothing was written. Render again once it can be \
                 reached, or download it elsewhere and put its path in the cluster file"
            )
        })?;

        let checksum = sha256_hex(&content);
        if let Some(pin) = pin
            && *pin != checksum
        {
            bail!(
                "{shown_url} has the wrong checksum: its SHA-256 is {checksum}, and the lock file pins {pin}. Nothing \
                 was written. If you expect it to have changed, review it with `joinwright render --refetch --diff`, \
                 and accept it with `--refetch`"
            );
        }
        self.new_copies.insert(self.copy_path(&checksum), content.clone());
        self.pins.insert(key, checksum);
        Ok(content)
    }

    pub fn has_new_copies(&self) -> bool {
        !self.new_copies.is_empty()
    }

    /// Adds the new copies to `batch`. Git ignores them, because a manifest may have a Secret.
    pub fn add_to_batch(&self, batch: &mut Batch) -> Result<()> {
        if self.new_copies.is_empty() {
            return Ok(());
        }
        let gitignore = self.folder.join(".gitignore");
        if !gitignore.exists() {
            batch.write(&gitignore, b"*\n", FileMode::PUBLIC)?;
        }
        for (path, content) in &self.new_copies {
            batch.write(path, content, FileMode::PRIVATE)?;
        }
        Ok(())
    }

    fn copy_path(&self, checksum: &str) -> PathBuf {
        self.folder.join(format!("{checksum}.yaml"))
    }
}

/// The folder of the copies: `cluster.downloads` for `cluster.lock`.
pub fn folder_beside(lock_path: &Path) -> PathBuf {
    lock_path.with_extension("downloads")
}

/// The URL, with a hash in place of its query. The query may be a secret, and the lock file holds none.
fn lock_key(url: &Url) -> String {
    match url.as_str().split_once('?') {
        Some((address, query)) => format!("{address}?sha256={}", &sha256_hex(query.as_bytes())[..12]),
        None => url.to_string(),
    }
}

/// Downloads `url`, with this machine's CAs and proxy variables. The error never contains the URL.
fn download(url: &Url) -> Result<Vec<u8>, String> {
    let download = async {
        // This fails only if a provider is installed already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("joinwright/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .timeout(TOTAL_TIMEOUT);
        if url.scheme() == "https" {
            // This applies to redirects too.
            builder = builder.https_only(true);
        }

        let mut response = builder.build()?.get(url.as_str()).send().await?;
        ensure!(
            response.status().is_success(),
            "the server answers {}",
            response.status()
        );
        let mut content = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            content.extend(chunk);
            ensure!(
                content.len() as u64 <= MAX_FILE_SIZE,
                "it is larger than the limit of {} MiB",
                MAX_FILE_SIZE >> 20
            );
        }
        Ok(content)
    };
    crate::runtime::block_on(download).map_err(|error| match error.downcast::<reqwest::Error>() {
        Ok(error) => anyhow!(error.without_url()).root_cause().to_string(),
        Err(error) => error.to_string(),
    })
}
