//! The service's thread, and halting it for a re-execution.
//!
//! A halted service is only its two sockets and its [`Memory`]. It goes on from those in the same way in this program
//! and in the next.

use super::{Memory, run};
use crate::{Handle, LEASE};
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use tokio::sync::{mpsc, oneshot};

/// The service, as its bus holds it.
pub struct ServiceThread {
    sockets: Arc<[UnixStream; 2]>,
    orders: mpsc::UnboundedSender<oneshot::Sender<Halt>>,
}

/// While this lasts, the service has answered all that it has read, and waits for no answer of the bus or the helper.
pub struct Halt {
    pub memory: Memory,
    _release: oneshot::Sender<()>,
}

impl ServiceThread {
    /// Serves on two connections to the bus until they close. Without a `memory` they are fresh. The receiver is told,
    /// or closed, once the service has its names or has logged why not.
    pub fn start(
        handle: Handle,
        sockets: [UnixStream; 2],
        memory: Option<Memory>,
    ) -> io::Result<(Self, oneshot::Receiver<()>)> {
        let ((started, receiver), (orders, taken)) = (oneshot::channel(), mpsc::unbounded_channel());
        let thread = Self { sockets: Arc::new(sockets), orders };
        let sockets = thread.sockets.clone();
        std::thread::Builder::new().name("shaper".into()).spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let mut started = Some(started);
            let life = live(&handle, &sockets, memory, &mut started, taken);
            if let Err(error) = runtime.map_err(Into::into).and_then(|it| it.block_on(life)) {
                tracing::error!("the shaper's service is not available: {error:#}");
            }
            sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        })?;
        Ok((thread, receiver))
    }

    /// The bus must serve meanwhile. Returns nothing if the service has ended. It goes on if its caller gives up.
    pub fn halt(&self) -> impl Future<Output = Option<Halt>> + use<> {
        let (order, halt) = oneshot::channel();
        let _ = self.orders.send(order);
        async { halt.await.ok() }
    }

    pub fn sockets(&self) -> &[UnixStream; 2] {
        &self.sockets
    }
}

async fn live(
    handle: &Handle,
    sockets: &[UnixStream; 2],
    mut memory: Option<Memory>,
    started: &mut Option<oneshot::Sender<()>>,
    mut orders: mpsc::UnboundedReceiver<oneshot::Sender<Halt>>,
) -> anyhow::Result<()> {
    loop {
        let mut order = None;
        let halted = run(handle, sockets, memory, started, async { order = orders.recv().await }).await?;
        let Some((halted, order)) = halted.zip(order) else { return Ok(()) };
        let (_release, mut released) = oneshot::channel();
        let _ = order.send(Halt { memory: halted.clone(), _release });
        while tokio::time::timeout(LEASE / 4, &mut released).await.is_err() {
            handle.renew();
        }
        memory = Some(halted);
    }
}
