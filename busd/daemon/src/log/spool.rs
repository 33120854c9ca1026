//! Keeps a log that nobody reads from stopping the bus.
//!
//! A pipe, a terminal, the journal and syslog all make their writer wait. So once the bus serves, each has a thread
//! and a bounded queue. What does not fit is counted, and the log says so when it flows again.

use crate::spawn::spawn_thread;
use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::Builder;
use tracing::field::{Field, Value, Visit};
use tracing::{Dispatch, Event, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

const MAX_LINES: usize = 512;
const MAX_FIELD_LEN: usize = 8 * 1024;

/// An event that owns its fields.
struct Line {
    metadata: &'static Metadata<'static>,
    /// In the order of the metadata's fields.
    values: Vec<Option<String>>,
}

impl Line {
    fn of(event: &Event<'_>) -> Self {
        let metadata = event.metadata();
        let mut line = Self { metadata, values: vec![None; metadata.fields().len()] };
        event.record(&mut line);
        line
    }

    fn write_to(&self, sink: &Dispatch) {
        let shown: Vec<_> =
            self.values.iter().map(|text| text.as_ref().map(tracing::field::display)).collect();
        let values: Vec<_> = shown.iter().map(|one| one.as_ref().map(|one| one as &dyn Value)).collect();
        sink.event(&Event::new(self.metadata, &self.metadata.fields().value_set_all(&values)));
    }
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, text: &str) {
        self.values[field.index()] = Some(text[..text.floor_char_boundary(MAX_FIELD_LEN)].into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

struct Shared {
    sink: LazyLock<Dispatch, Box<dyn FnOnce() -> Dispatch + Send>>,
    queue: Mutex<Option<SyncSender<Line>>>,
    /// How many lines are in the queue or being written.
    unwritten: AtomicUsize,
    lost: AtomicUsize,
}

/// Writes to its sink directly, except while it is detached.
#[derive(Clone)]
pub struct Spool(Arc<Shared>);

impl Spool {
    /// The sink is opened by whoever first writes to it, or by the thread.
    pub fn new(open: impl FnOnce() -> Dispatch + Send + 'static) -> Self {
        let sink = LazyLock::new(Box::new(open) as Box<_>);
        Self(Arc::new(Shared { sink, queue: Mutex::new(None), unwritten: 0.into(), lost: 0.into() }))
    }

    pub fn detach(&self) -> std::io::Result<()> {
        let ((queue, lines), spool) = (sync_channel(MAX_LINES), self.clone());
        spawn_thread(Builder::new().name("busd-log".into()), move || spool.write_all(&lines))?;
        *self.queue() = Some(queue);
        Ok(())
    }

    pub fn attach(&self) {
        *self.queue() = None;
    }

    fn queue(&self) -> MutexGuard<'_, Option<SyncSender<Line>>> {
        self.0.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_idle(&self) -> bool {
        self.0.unwritten.load(Ordering::Acquire) == 0
    }

    fn write_all(&self, lines: &Receiver<Line>) {
        let Shared { sink, unwritten, lost, .. } = &*self.0;
        let sink = LazyLock::force(sink);
        for line in lines {
            line.write_to(sink);
            if let count @ 1.. = lost.swap(0, Ordering::Relaxed) {
                tracing::dispatcher::with_default(sink, || {
                    tracing::warn!("this log was not being read, so {count} lines are lost");
                });
            }
            unwritten.fetch_sub(1, Ordering::Release);
        }
    }
}

impl<S: Subscriber> Layer<S> for Spool {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let Some(queue) = self.queue().clone() else { return self.0.sink.event(event) };
        self.0.unwritten.fetch_add(1, Ordering::Relaxed);
        if queue.try_send(Line::of(event)).is_err() {
            self.0.lost.fetch_add(1, Ordering::Relaxed);
            self.0.unwritten.fetch_sub(1, Ordering::Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{BufRead, BufReader};
    use tracing_subscriber::layer::SubscriberExt;

    #[test]
    fn each_line_for_a_full_pipe_is_written_later_with_its_fields_or_counted() {
        const COUNT: usize = 2000;
        let (reader, writer) = std::io::pipe().unwrap();
        let sink =
            tracing_subscriber::fmt().without_time().with_ansi(false).with_writer(Arc::new(writer)).finish();
        let spool = Spool::new(|| sink.into());
        spool.detach().unwrap();
        tracing::subscriber::with_default(tracing_subscriber::registry().with(spool), || {
            (0..COUNT).for_each(|number| tracing::warn!(number, absent = None::<u32>, "{:2000}", "text"));
        });

        let (mut lines, mut numbers, mut lost) = (BufReader::new(reader).lines(), Vec::<usize>::new(), 0);
        while numbers.len() + lost < COUNT {
            let line = lines.next().unwrap().unwrap();
            match line.strip_suffix(" lines are lost") {
                Some(start) => lost += start.rsplit(' ').next().unwrap().parse::<usize>().unwrap(),
                None => numbers.push(line.split_once("number=").unwrap().1.parse().unwrap()),
            }
        }
        assert!(numbers.is_sorted() && numbers.len() >= MAX_LINES && lost > 0, "{lost} are lost");
        assert_eq!(numbers.len() + lost, COUNT);
    }
}
