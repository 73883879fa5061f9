//! The command `renew-certificate`, which a timer runs on a pool's node.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use joinwright_common::exit::{Exit, bad_input};
use joinwright_common::output::print_stdout;
use joinwright_common::x509::{Certificate, format_timestamp};
use joinwright_model::paths::AGENT_CERT;
use rcgen::PublicKeyData;
use time::OffsetDateTime;

use crate::facts::Facts;
use crate::facts::expected::ExpectedState;
use crate::host::systemd::AGENT_UNIT;
use crate::host::{exec, is_root};
use crate::peer::enrolment::RENEW_ROUTE;
use crate::pool::bootstrap_again_advice;
use crate::pool::certificate::{self, NodeCertificate};
use crate::retry::{Retry, RetryError};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Arguments {
    /// Renew it even if less than half of its lifetime is over
    #[arg(long)]
    force: bool,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    ensure!(
        is_root(),
        "only root can read the agent's key. Run the command with sudo"
    );
    let facts = Facts::new(ExpectedState::of_this_host()?);
    let Some(bundle) = facts.expected.bundle().filter(|_| facts.expected.is_pool_node()) else {
        return Err(bad_input(
            "this host is in no pool. A listed node's certificate comes with its bundle: see `joinwright secrets renew`",
        ));
    };
    let current = NodeCertificate::read(bundle)?
        .with_context(|| format!("{AGENT_CERT} or its key is unusable. {}", bootstrap_again_advice()))?;

    let now = OffsetDateTime::now_utc();
    if now < current.renewal_time() && !arguments.force {
        let time = format_timestamp(current.renewal_time());
        print_stdout(&format!("No change: {AGENT_CERT} is due for renewal at {time}.\n"))?;
        return Ok(Exit::Success);
    }
    let expiry = current.certificate.not_after;
    ensure!(
        now < expiry,
        "{AGENT_CERT} expired at {}. {}",
        format_timestamp(expiry),
        bootstrap_again_advice()
    );

    facts.ensure_host_has_bundle_address()?;
    let public_key = hex::encode(current.key.subject_public_key_info());
    let control_planes = facts.expected.control_plane_agents()?;
    let chain: String = Retry::within(TIMEOUT)
        .run(|| control_planes.request_any(RENEW_ROUTE, &public_key))
        .map_err(RetryError::into_resumable_error)?;
    certificate::save(&chain, &current.key)?;
    exec::run("systemctl", &["try-reload-or-restart", AGENT_UNIT])?;

    let expiry = format_timestamp(Certificate::from_pem(chain.as_bytes())?.not_after);
    print_stdout(&format!("Renewed {AGENT_CERT}, which now expires at {expiry}.\n"))?;
    Ok(Exit::Success)
}
