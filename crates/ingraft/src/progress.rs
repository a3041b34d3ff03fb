//! Progress reports, cancellation and duration estimates.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::{Error, Result};

/// The number of steps of each stage that an estimate runs. The first warms up, and the last is
/// timed.
const ESTIMATE_STEP_COUNT: usize = 2;

/// The time after which a report is repeated during a long step.
const REPETITION_INTERVAL: Duration = Duration::from_millis(250);

/// The progress of one stage.
#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    /// The name of the stage.
    pub stage: &'a str,
    /// The steps finished. A stage reports 0 first and `total` last. A long step repeats its report.
    pub done: usize,
    /// The total number of steps.
    pub total: usize,
}

type Callback = dyn Fn(Step) -> ControlFlow<()> + Send + Sync;

/// Passes each [`Step`] to a callback. The default has no callback.
#[derive(Clone, Default)]
pub struct Progress {
    reporter: Option<Arc<Reporter>>,
    stage: String,
    is_single_step: bool,
    estimate_clock: Option<Arc<EstimateClock>>,
}

struct Reporter {
    callback: Box<Callback>,
    latest: Mutex<Report>,
}

/// An owned [`Step`], with the time at which it was last reported.
#[derive(Clone)]
struct Report {
    stage: String,
    done: usize,
    total: usize,
    time: Instant,
}

impl From<Step<'_>> for Report {
    fn from(Step { stage, done, total }: Step) -> Self {
        Self { stage: stage.to_owned(), done, total, time: Instant::now() }
    }
}

impl Reporter {
    /// Reports `step`. Without one, repeats the latest report if `REPETITION_INTERVAL` has passed.
    fn report_step(&self, step: Option<Step>) -> ControlFlow<()> {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        match step {
            Some(step) => *latest = step.into(),
            None if latest.time.elapsed() < REPETITION_INTERVAL => return ControlFlow::Continue(()),
            None => latest.time = Instant::now(),
        }
        let Report { stage, done, total, .. } = latest.clone();
        drop(latest);
        (self.callback)(Step { stage: &stage, done, total })
    }
}

/// Measures the elapsed time plus the estimated duration of the skipped steps.
struct EstimateClock {
    start: Instant,
    skipped_microseconds: AtomicU64,
}

impl EstimateClock {
    fn get_elapsed(&self) -> Duration {
        self.start.elapsed() + Duration::from_micros(self.skipped_microseconds.load(Relaxed))
    }
}

impl Progress {
    /// Reports to `callback`. If it returns `Break`, the work ends with [`Error::Cancelled`].
    pub fn new(callback: impl Fn(Step) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        let latest = Mutex::new(Step { stage: "preparing", done: 0, total: 1 }.into());
        let reporter = Reporter { callback: Box::new(callback), latest };
        Self { reporter: Some(Arc::new(reporter)), ..Self::default() }
    }

    /// The same, for a named part of the current stage.
    pub fn with_stage(&self, name: &str) -> Self {
        let stage =
            if self.stage.is_empty() { name.to_owned() } else { format!("{}: {name}", self.stage) };
        Self { stage, ..self.clone() }
    }

    /// The same for work that is one step of something else. Its own steps are not reported. While
    /// it lasts, the latest report is repeated, so that the callback can still cancel it.
    pub(crate) fn as_single_step(&self) -> Self {
        Self { is_single_step: true, ..self.clone() }
    }

    /// Runs `work` as the only step of the stage `name`.
    pub(crate) fn run_stage<T>(&self, name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut steps = self.with_stage(name).steps(1);
        steps.next().transpose()?;
        let result = work()?;
        steps.next().transpose().map(|_| result)
    }

    /// Reports every step inside as one stage, of which `done` counts the finished parts.
    pub(crate) fn with_counter(
        &self,
        stage: &'static str,
        done: Arc<AtomicUsize>,
        total: usize,
    ) -> Self {
        let Some(reporter) = self.reporter.clone() else { return Self::default() };
        Self::new(move |_| (reporter.callback)(Step { stage, done: done.load(Relaxed), total }))
    }

    /// How long `work` would take, found by running only the first steps of each of its stages.
    pub(crate) fn estimate_duration(
        &self,
        work: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Duration> {
        let clock =
            Arc::new(EstimateClock { start: Instant::now(), skipped_microseconds: 0.into() });
        work(&Self { estimate_clock: Some(clock.clone()), ..self.with_stage("estimating") })?;
        Ok(clock.get_elapsed())
    }

    /// The same with every step taken, even within an estimate.
    pub(crate) fn without_estimate(&self) -> Self {
        Self { estimate_clock: None, ..self.clone() }
    }

    /// Whether only the first steps of each stage are taken, to estimate the whole.
    pub(crate) fn is_estimate(&self) -> bool {
        self.estimate_clock.is_some()
    }

    /// Counts from 0 to below `total`, reporting before each step and after the last.
    pub fn steps(&self, total: usize) -> impl Iterator<Item = Result<usize>> + use<> {
        let Self { reporter, stage, is_single_step, estimate_clock } = self.clone();
        let taken = if estimate_clock.is_some() { total.min(ESTIMATE_STEP_COUNT) } else { total };
        let mut last = Duration::ZERO;
        (0..=taken).filter_map(move |done| {
            if let Some(clock) = &estimate_clock {
                let step = clock.get_elapsed() - last;
                last += step;
                if done == taken {
                    let skipped = step.as_secs_f64() * 1e6 * (total - taken) as f64;
                    clock.skipped_microseconds.fetch_add(skipped as u64, Relaxed);
                }
            }
            let step = (!is_single_step).then_some(Step { stage: &stage, done, total: taken });
            if reporter.as_ref().is_some_and(|reporter| reporter.report_step(step).is_break()) {
                return Some(Err(Error::Cancelled));
            }
            (done < taken).then_some(Ok(done))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_step_repeats_its_report_and_can_be_cancelled() {
        let report_count = AtomicUsize::new(0);
        let progress = Progress::new(move |step| {
            assert_eq!((step.stage, step.done, step.total), ("outer", 0, 3));
            match report_count.fetch_add(1, Relaxed) {
                0 => ControlFlow::Continue(()),
                _ => ControlFlow::Break(()),
            }
        });
        progress.with_stage("outer").steps(3).next();
        std::thread::sleep(REPETITION_INTERVAL);
        let inner_step = progress.as_single_step().with_stage("inner").steps(10).next();
        assert!(matches!(inner_step, Some(Err(Error::Cancelled))));
    }

    #[test]
    fn estimate_includes_skipped_steps() {
        let (mut taken, step) = (0, Duration::from_millis(1));
        let nested = |progress: &Progress| {
            for _ in progress.steps(100).flat_map(|_| progress.steps(1000)) {
                std::thread::sleep(step);
                taken += 1;
            }
            Ok(())
        };
        assert!(Progress::default().estimate_duration(nested).unwrap() >= 100_000 * step);
        assert_eq!(taken, ESTIMATE_STEP_COUNT * ESTIMATE_STEP_COUNT);
    }
}
