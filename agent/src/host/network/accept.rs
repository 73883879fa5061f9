//! Accepts TCP connections within limits. Idle ones are closed to make room, so that they cannot keep a client out.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

/// A connection is not closed for another address's sake before this age. So a burst of real clients waits in line.
const MIN_AGE: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct Limits {
    pub total: usize,
    pub per_address: usize,
    /// How long a client may take to send its first byte.
    pub first_byte: Duration,
}

/// How far a connection has got.
#[derive(Default)]
pub struct Progress {
    has_sent_data: AtomicBool,
    is_authenticated: AtomicBool,
}

impl Progress {
    /// From now on, the connection is never closed to make room.
    pub fn set_authenticated(&self) {
        self.is_authenticated.store(true, Ordering::Relaxed);
    }
}

struct Connection {
    address: IpAddr,
    accepted: Instant,
    progress: Arc<Progress>,
    task: AbortHandle,
}

/// Closes one of the `candidates` that is not authenticated: a silent one if there is one, and of those the oldest.
fn close_one(open: &mut Vec<Connection>, candidates: impl Fn(&Connection) -> bool) -> bool {
    let chosen = open
        .iter()
        .enumerate()
        .filter(|(_, it)| candidates(it) && !it.progress.is_authenticated.load(Ordering::Relaxed))
        .min_by_key(|(_, it)| (it.progress.has_sent_data.load(Ordering::Relaxed), it.accepted));
    let Some((index, _)) = chosen else { return false };
    open.swap_remove(index).task.abort();
    true
}

/// Returns false if `address` has used up its share with authenticated connections.
async fn make_room(open: &mut Vec<Connection>, tasks: &mut JoinSet<()>, address: IpAddr, limits: Limits) -> bool {
    loop {
        while tasks.try_join_next().is_some() {}
        open.retain(|it| !it.task.is_finished());
        if open.iter().filter(|it| it.address == address).count() >= limits.per_address {
            return close_one(open, |it| it.address == address);
        }
        if open.len() < limits.total || close_one(open, |it| it.accepted.elapsed() >= MIN_AGE) {
            return true;
        }
        let _ = timeout(POLL_INTERVAL, tasks.join_next()).await;
    }
}

/// Runs `handle` for each connection, once its client has sent something. Never returns; dropping it closes them all.
pub async fn serve<F: Future<Output: Send> + Send + 'static>(
    listener: TcpListener,
    limits: Limits,
    handle: impl FnOnce(TcpStream, IpAddr, Arc<Progress>) -> F + Clone + Send + 'static,
) {
    let mut open = Vec::new();
    let mut tasks = JoinSet::new();
    loop {
        let Ok((stream, from)) = listener.accept().await else {
            // Out of descriptors, most likely. Trying again at once would only spin.
            sleep(RETRY).await;
            continue;
        };
        let address = from.ip();
        if !make_room(&mut open, &mut tasks, address, limits).await {
            continue;
        }
        // A closed connection holds its descriptor until its task has ended.
        while tasks.len() > open.len() {
            tasks.join_next().await;
        }
        let progress = Arc::new(Progress::default());
        let own_progress = progress.clone();
        let handle = handle.clone();
        let task = tasks.spawn(async move {
            if timeout(limits.first_byte, stream.readable()).await.is_ok() {
                own_progress.has_sent_data.store(true, Ordering::Relaxed);
                handle(stream, address, own_progress).await;
            }
        });
        open.push(Connection {
            address,
            accepted: Instant::now(),
            progress,
            task,
        });
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::host::block_on;
    use crate::host::network::probe;

    const FOREVER: Duration = Duration::from_secs(3600);

    /// Echoes each byte. An `a` authenticates the connection.
    async fn echo(mut stream: TcpStream, _: IpAddr, progress: Arc<Progress>) -> std::io::Result<()> {
        loop {
            let byte = stream.read_u8().await?;
            if byte == b'a' {
                progress.set_authenticated();
            }
            stream.write_u8(byte).await?;
        }
    }

    fn against_a_server(client: impl AsyncFnOnce(SocketAddr)) {
        let run = async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap();
            tokio::select! {
                () = serve(listener, Limits { total: 4, per_address: 2, first_byte: FOREVER }, echo) => {}
                ended = timeout(Duration::from_secs(60), client(address)) => ended.expect("a client was kept waiting"),
            }
        };
        block_on(run).unwrap();
    }

    async fn connect(from: u8, server: SocketAddr) -> TcpStream {
        probe::open(Some([127, 0, 0, from].into()), server, None).await.unwrap()
    }

    async fn is_answered(stream: &mut TcpStream, byte: u8) -> bool {
        stream.write_u8(byte).await.is_ok() && stream.read_u8().await.is_ok()
    }

    #[test]
    fn idle_connections_make_room_for_their_own_address_and_for_others() {
        against_a_server(async |server| {
            let mut authenticated = connect(1, server).await;
            assert!(is_answered(&mut authenticated, b'a').await);
            let mut idle = Vec::new();
            for from in [1, 1, 1, 2, 2, 2] {
                idle.push(connect(from, server).await);
            }
            assert!(is_answered(&mut connect(3, server).await, b'x').await);
            assert!(is_answered(&mut connect(2, server).await, b'x').await);
            assert!(is_answered(&mut authenticated, b'x').await);
            assert!(!is_answered(&mut idle[0], b'x').await);
        });
    }

    #[test]
    fn an_address_with_its_share_of_authenticated_connections_gets_no_more() {
        against_a_server(async |server| {
            let mut held = [connect(1, server).await, connect(1, server).await];
            for stream in &mut held {
                assert!(is_answered(stream, b'a').await);
            }
            assert!(!is_answered(&mut connect(1, server).await, b'a').await);
            assert!(is_answered(&mut connect(2, server).await, b'a').await);
        });
    }
}
