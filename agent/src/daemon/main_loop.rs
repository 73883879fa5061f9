//! The service's main loop. It starts the checks and the servers, reloads the bundle, and handles signals.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow};
use joinwright_common::exit::bad_input;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use super::checker::{self, CheckerCommand, CheckerConfig, Publisher, ReportCache};
use super::server::{self, AgentServer, ServerMode, ServerState};
use super::{approver, metrics};
use crate::bundle::{Bundle, INSTALLED_MANIFEST};
use crate::facts::Facts;
use crate::facts::expected::ExpectedState;

/// How often to see whether `apply` has installed a new bundle.
const BUNDLE_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How often to see whether the checks still run, if systemd has no watchdog for the service.
const LIVENESS_POLL_INTERVAL: Duration = Duration::from_secs(10);
/// The shortest time between runs of the checks, whatever the settings say.
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How long the service waits for the API server when it stops.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// The command line's settings for the service.
pub struct Options {
    /// The bundle to use instead of the installed one.
    pub bundle_path: Option<PathBuf>,
    /// The time between runs of the checks, instead of the bundle's.
    pub interval: Option<Duration>,
}

/// A bundle, and the server that was set up for it.
struct LoadedBundle {
    bundle: Bundle,
    server: Arc<AgentServer>,
}

/// Identifies one version of the installed bundle. `apply` replaces the file, so each version has another inode.
#[derive(Clone, Copy, PartialEq, Eq)]
struct BundleVersion {
    inode: u64,
    ctime_nanoseconds: i64,
}

/// Runs the service until SIGTERM or SIGINT. Fails if the checks crash or hang, so that systemd restarts it.
pub async fn run(options: &Options) -> Result<()> {
    let mut sighup = signal(SignalKind::hangup())?;
    let mut sigterm = signal(SignalKind::terminate())?;
    let mut sigint = signal(SignalKind::interrupt())?;

    let state = ServerState::new(ServerMode::Service);
    let mut version = installed_bundle_version();
    let mut loaded = load_bundle(options, &state)?;

    let publisher = Publisher::default();
    let (commands, command_receiver) = mpsc::channel();
    state.reports.set_checker(commands.clone());
    let checker_thread = checker::spawn(command_receiver, state.reports.clone(), publisher.clone())?;
    let checker_failure = feed_watchdog_until_checker_fails(&checker_thread, &state.reports);
    tokio::pin!(checker_failure);

    // Each iteration serves one bundle. Leaving `select!` stops the agent's server and the metrics server, and the next
    // iteration starts them again.
    let result = loop {
        let manifest = &loaded.bundle.manifest;
        // The checks start only after the server has tried to bind its port, because they send requests to this agent
        // too.
        let start_checks = || {
            let config = checker_config(&loaded.bundle, options);
            let _ = commands.send(CheckerCommand::Configure(Box::new(config)));
            notify_systemd(NotifyState::Ready);
        };

        tokio::select! {
            () = server::serve(loaded.server.clone(), start_checks) => {}
            () = metrics::serve(manifest.plan.agent.metrics, &state.reports, manifest.generation) => {}
            () = approver::run(loaded.server.clone()) => {}
            () = server::pools::cleanup::run(loaded.server.clone()) => {}
            () = wait_for_new_bundle(options, version) => log::info!("the bundle has changed"),
            _ = sighup.recv() => log::info!("reloading"),
            _ = sigterm.recv() => break Ok(()),
            _ = sigint.recv() => break Ok(()),
            () = &mut checker_failure => break Err(anyhow!("the thread that runs the checks has crashed or is stuck")),
        }

        version = installed_bundle_version();
        match load_bundle(options, &state) {
            Ok(new) => loaded = new,
            Err(error) => log::error!("keeping the earlier bundle, because {error:#}"),
        }
    };

    announce_stop(loaded.bundle, publisher).await;
    result
}

/// Reads the bundle that the options name, or else the installed one, and sets up a server for it.
fn load_bundle(options: &Options, state: &ServerState) -> Result<LoadedBundle> {
    let bundle = match &options.bundle_path {
        Some(path) => crate::pool::open_bundle(path)?,
        None => Bundle::read_installed()?.ok_or_else(|| {
            bad_input("no bundle is installed. Run `joinwright-agent apply BUNDLE`, or name one with --bundle")
        })?,
    };
    let server = AgentServer::new(bundle.clone(), state)?;
    Ok(LoadedBundle { bundle, server })
}

fn checker_config(bundle: &Bundle, options: &Options) -> CheckerConfig {
    let bundle_interval = Duration::from_secs(bundle.manifest.plan.agent.interval_seconds);
    CheckerConfig {
        bundle: bundle.clone(),
        interval: options.interval.unwrap_or(bundle_interval).max(MIN_CHECK_INTERVAL),
    }
}

fn installed_bundle_version() -> Option<BundleVersion> {
    let metadata = std::fs::metadata(INSTALLED_MANIFEST).ok()?;
    Some(BundleVersion {
        inode: metadata.ino(),
        ctime_nanoseconds: metadata.ctime_nsec(),
    })
}

/// Returns once the installed bundle differs from `current_version`. With `--bundle`, it never returns.
async fn wait_for_new_bundle(options: &Options, current_version: Option<BundleVersion>) {
    while options.bundle_path.is_some() || installed_bundle_version() == current_version {
        tokio::time::sleep(BUNDLE_POLL_INTERVAL).await;
    }
}

/// Keeps telling systemd's watchdog that the service is alive. Returns once the checks' thread has ended or is stuck.
async fn feed_watchdog_until_checker_fails(checker_thread: &JoinHandle<()>, reports: &ReportCache) {
    let watchdog_interval = sd_notify::watchdog_enabled().map(|timeout| timeout / 4);
    while !checker_thread.is_finished() && !reports.is_run_stuck() {
        if watchdog_interval.is_some() {
            notify_systemd(NotifyState::Watchdog);
        }
        tokio::time::sleep(watchdog_interval.unwrap_or(LIVENESS_POLL_INTERVAL)).await;
    }
}

/// Tells systemd that the service is stopping, and sets the Node's condition to `Unknown`.
///
/// The condition's last value would mislead, because nothing updates it any more.
async fn announce_stop(bundle: Bundle, publisher: Publisher) {
    notify_systemd(NotifyState::Stopping);
    let publishing = tokio::task::spawn_blocking(move || {
        // With no phase given, the host's files decide whether the node has joined.
        let facts = Facts::new(ExpectedState::from_bundle(bundle, None));
        publisher.publish_agent_stopped(&facts);
    });
    if tokio::time::timeout(STOP_TIMEOUT, publishing).await.is_err() {
        log::warn!("the Node's condition keeps its last value, because the API server did not answer in time");
    }
}

fn notify_systemd(state: NotifyState<'_>) {
    let _ = sd_notify::notify(&[state]);
}
