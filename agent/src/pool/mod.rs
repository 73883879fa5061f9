//! What a host of a pool does for itself. `bootstrap::enrol` puts these parts together, and the control planes' side is
//! in `daemon::server::pools`.

/// Finds the host's addresses in the pool's subnets.
pub mod addresses;
/// The certificate and the key that an enrolment gives the host.
pub mod certificate;
/// Replaces a machine-id that another host has too.
pub mod machine_id;
/// Turns a pool's bundle into the bundle of one node.
mod node_bundle;

use std::path::Path;

use anyhow::Result;
use joinwright_common::exit::bad_input;
use joinwright_model::numbered_steps;
use joinwright_model::paths::BOOT_SCRIPT;

use crate::bundle::Bundle;
use crate::host::network::links::Links;
use certificate::NodeCertificate;
pub use node_bundle::bundle_for_node;

/// Opens a bundle for a command other than `bootstrap`. A pool's bundle becomes that of the node that this host is.
pub fn open_bundle(path: &Path) -> Result<Bundle> {
    let bundle = Bundle::open(path)?;
    let Some(pool) = bundle.manifest.plan.pool_without_node() else {
        return Ok(bundle);
    };
    match NodeCertificate::read(&bundle)? {
        Some(certificate) => bundle_for_node(&bundle, certificate.node),
        None => Err(bad_input(format!(
            "{} is the bundle of the pool {}, and this host has not enrolled in that pool. Run `joinwright-agent \
             bootstrap` with it",
            path.display(),
            pool.name
        ))),
    }
}

/// How to run `bootstrap` again on a pool's host, which may have the bundle only in its cloud-init seed.
pub fn bootstrap_again_advice() -> String {
    format!(
        "Run `joinwright-agent bootstrap --repair` with the pool's bundle. If cloud-init set the host up, you can \
         instead run `{BOOT_SCRIPT} --again`."
    )
}

/// The steps for a host that has joined as the pool's node `name`, and no longer has that node's address.
pub fn new_address_advice(name: &str) -> String {
    numbered_steps(
        "To enrol this host again, under a new name:",
        [
            "On this host, run `joinwright-agent reset`, which stops its pods.".to_owned(),
            format!(
                "Unless this host is a clone of {name}, run `joinwright-agent node remove {name} --no-drain` on a \
                 control plane."
            ),
            format!("On this host: {}", bootstrap_again_advice()),
        ],
    )
}

/// Describes the host's addresses for an error message.
pub fn describe_host_addresses(links: &Links) -> String {
    let addresses = links.describe_addresses();
    if addresses.is_empty() {
        return "no address".to_owned();
    }
    addresses.join(", ")
}
