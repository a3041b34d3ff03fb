//! Runs the library on worker threads, while Python's thread waits without the GIL.
//!
//! The waiting thread shows progress, handles Ctrl-C, and runs the user's callbacks, so that they
//! have the caller's thread-local state. Each call has a new pool of threads, as one that has been
//! started does not survive `fork`.

use std::ops::ControlFlow;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use ingraft::{Error, Progress, Result, Step};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

use crate::convert::convert_error;

/// The interval at which the waiting thread polls progress and signals.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The interval at which the report of a long step is repeated, so that a delayed bar shows it.
const REPETITION_INTERVAL: Duration = Duration::from_secs(1);

enum Message {
    Run(Box<dyn FnOnce(Python) + Send>),
    Done,
}

/// A channel to the waiting Python thread.
#[derive(Clone)]
pub struct CallbackChannel {
    sender: Sender<Message>,
    /// The exception that cancels the work.
    interruption: Arc<OnceLock<PyErr>>,
}

impl CallbackChannel {
    /// Runs `job` on the waiting thread, and returns its result.
    pub fn run_on_python_thread<T: Send + 'static>(
        &self,
        job: impl FnOnce(Python) -> PyResult<T> + Send + 'static,
    ) -> Result<T> {
        let ((reply, reply_receiver), interruption) = (mpsc::channel(), self.interruption.clone());
        let job = move |py: Python| match job(py) {
            Err(error) if !error.is_instance_of::<PyException>(py) => drop(interruption.set(error)),
            outcome => drop(reply.send(outcome.map_err(|error| Error::External(error.into())))),
        };
        // A job that is not run drops its sender, which ends the wait.
        drop(self.sender.send(Message::Run(Box::new(job))));
        reply_receiver.recv().unwrap_or(Err(Error::Cancelled))
    }
}

/// One call into the library. Python gives it as the number of threads and the progress callback.
pub struct Call {
    threads: usize,
    pub progress_callback: Option<Py<PyAny>>,
    pub channel: CallbackChannel,
    receiver: Receiver<Message>,
}

impl Default for Call {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self {
            threads: 0,
            progress_callback: None,
            channel: CallbackChannel { sender, interruption: Arc::default() },
            receiver,
        }
    }
}

impl<'py> FromPyObject<'_, 'py> for Call {
    type Error = PyErr;

    fn extract(pair: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let (threads, progress_callback) = pair.extract()?;
        Ok(Self { threads, progress_callback, ..Self::default() })
    }
}

/// The latest step, and the time from which it is to be passed to the progress callback.
type DueStep = Arc<Mutex<Option<((String, usize, usize), Instant)>>>;

/// The Python thread's side of a call.
struct Waiter {
    progress_callback: Option<Py<PyAny>>,
    receiver: Receiver<Message>,
    interruption: Arc<OnceLock<PyErr>>,
    due_step: DueStep,
}

impl Waiter {
    /// Reports any step that is due, and checks for signals.
    fn poll_python(&self, py: Python) {
        let step = self.due_step.lock().ok().and_then(|mut due_step| {
            let (step, due) = due_step.as_mut().filter(|(_, due)| *due <= Instant::now())?;
            *due = Instant::now() + REPETITION_INTERVAL;
            Some(step.clone())
        });
        let report = self.progress_callback.as_ref().zip(step);
        let result = report.map_or(Ok(()), |(callback, step)| callback.call1(py, step).map(drop));
        if let Err(error) = result.and_then(|()| py.check_signals()) {
            drop(self.interruption.set(error));
        }
    }

    /// Serves the worker without the GIL, until it is done or `is_finished`. Returns the exception
    /// that cancelled the work, if any.
    fn serve_worker(self, py: Python, is_finished: impl Fn() -> bool + Send) -> PyResult<()> {
        let waiter = py.detach(move || {
            while !is_finished() {
                match self.receiver.recv_timeout(POLL_INTERVAL) {
                    Ok(Message::Done) => break,
                    Ok(Message::Run(job)) if self.interruption.get().is_none() => {
                        Python::attach(job)
                    }
                    _ => {}
                }
                Python::attach(|py| self.poll_python(py));
            }
            self
        });
        waiter.poll_python(py);
        waiter.interruption.get().map_or(Ok(()), |error| Err(error.clone_ref(py)))
    }
}

/// The result of a worker that was joined. Its panic continues on this thread.
fn convert_outcome<T>(py: Python, outcome: thread::Result<Result<T>>) -> PyResult<T> {
    let result = outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    result.map_err(|error| convert_error(py, error))
}

impl Call {
    /// The function of a thread that runs `work`, and the other side of the call.
    fn create_worker<T: Send, Work: FnOnce(&Progress) -> Result<T> + Send>(
        self,
        work: Work,
    ) -> (impl FnOnce() -> Result<T> + Send + use<T, Work>, Waiter) {
        let Self { threads, progress_callback, channel, receiver } = self;
        let (due_step, interruption) = (DueStep::default(), channel.interruption.clone());
        let waiter =
            Waiter { progress_callback, receiver, interruption, due_step: due_step.clone() };
        let progress = Progress::new(move |Step { stage, done, total }| {
            if let Ok(mut due_step) = due_step.lock() {
                *due_step = Some(((stage.to_owned(), done, total), Instant::now()));
            }
            channel.interruption.get().map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
        });
        let worker = move || {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
            let pool = pool.map_err(|problem| Error::Invalid(format!("threads: {problem}")))?;
            let outcome = pool.install(|| work(&progress));
            drop(channel.sender.send(Message::Done));
            outcome
        };
        (worker, waiter)
    }

    /// Runs `work`. After Ctrl-C it is waited for, so that it may borrow and may write files.
    pub fn run_detached<T: Send>(
        self,
        py: Python,
        work: impl FnOnce(&Progress) -> Result<T> + Send,
    ) -> PyResult<T> {
        let (worker, waiter) = self.create_worker(work);
        thread::scope(|scope| {
            let worker = scope.spawn(worker);
            let served = waiter.serve_worker(py, || worker.is_finished());
            let outcome = py.detach(|| worker.join());
            served.and_then(|()| convert_outcome(py, outcome))
        })
    }

    /// Runs `work`. Ctrl-C returns at once, and the worker ends in the background at its next step.
    pub fn run_interruptible<T: Send + 'static>(
        self,
        py: Python,
        work: impl FnOnce(&Progress) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let interruption = self.channel.interruption.clone();
        let (worker, waiter) = self.create_worker(work);
        let worker = thread::spawn(worker);
        waiter.serve_worker(py, || worker.is_finished() || interruption.get().is_some())?;
        convert_outcome(py, py.detach(|| worker.join()))
    }
}
