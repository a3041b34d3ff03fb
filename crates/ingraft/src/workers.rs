//! Runs independent jobs concurrently, where one job cannot saturate the hardware.

use std::sync::{Mutex, PoisonError};

use ingraft_tensor::Device;

use crate::graph::Graph;
use crate::{Error, Result, RunContext};

/// Whether jobs on `graph` finish sooner concurrently than sequentially, each with all of `device`.
pub(crate) fn is_small(graph: &Graph, device: Device) -> bool {
    match device {
        Device::Cpu => graph.edge_count() <= 50_000,
        Device::Cuda => graph.nodes() + graph.edge_count() <= 300_000,
    }
}

fn build_pool(thread_count: usize) -> Result<rayon::ThreadPool> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(thread_count).build();
    pool.map_err(|error| {
        Error::Invalid(format!("cannot start {thread_count} threads: {error}; lower --threads"))
    })
}

/// Applies `run` to `jobs`, and returns the results in their order. If `is_concurrent`, the current
/// pool's threads are divided among workers, each of which has a stream of its own on a GPU.
///
/// After a failure no further job starts, and the error is that of the earliest job that failed.
pub(crate) fn run_jobs<Job: Send, Output: Send>(
    jobs: impl Iterator<Item = Job> + Send,
    is_concurrent: bool,
    run: impl Fn(Job) -> Result<Output> + Sync,
) -> Result<Vec<Output>> {
    let thread_count = rayon::current_num_threads();
    let max_job_count = jobs.size_hint().1.unwrap_or(usize::MAX);
    let worker_count = if is_concurrent { thread_count.min(max_job_count) } else { 1 };
    if worker_count <= 1 {
        return jobs.map(run).collect();
    }
    // A pool for each worker keeps a waiting thread from stealing another job's work.
    let build_worker_pool = |worker: usize| build_pool((thread_count + worker) / worker_count);
    let pools = (0..worker_count).map(build_worker_pool).collect::<Result<Vec<_>>>()?;
    let state = Mutex::new((Some(jobs.enumerate().fuse()), Vec::new()));
    let lock_state = || state.lock().unwrap_or_else(PoisonError::into_inner);
    let take_job = || lock_state().0.as_mut()?.next();
    let run_worker = || {
        while let Some((index, job)) = take_job() {
            let result = run(job);
            let (remaining, results) = &mut *lock_state();
            remaining.take_if(|_| result.is_err());
            results.push((index, result));
        }
    };
    std::thread::scope(|scope| {
        for pool in &pools {
            scope.spawn(|| pool.install(run_worker));
        }
    });
    let mut results = std::mem::take(&mut lock_state().1);
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Runs two tasks. If `is_concurrent`, each has a pool as large as the current one.
pub(crate) fn run_both<First: Send, Second: Send>(
    is_concurrent: bool,
    first: impl FnOnce() -> Result<First> + Send,
    second: impl FnOnce() -> Result<Second> + Send,
) -> Result<(First, Second)> {
    let thread_count = rayon::current_num_threads();
    if !is_concurrent || thread_count == 1 {
        return Ok((first()?, second()?));
    }
    let pool = build_pool(thread_count)?;
    std::thread::scope(|scope| {
        let first = scope.spawn(|| pool.install(first));
        let second = second();
        Ok((first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?, second?))
    })
}

impl RunContext {
    /// Whether independent parts of a run on `graph` run concurrently. If it `runs_external_code`
    /// they do not, since the user's code may depend on the order of its calls.
    pub(crate) fn is_concurrent(&self, graph: &Graph, runs_external_code: bool) -> bool {
        is_small(graph, self.device) && !runs_external_code && !self.progress.is_estimate()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn concurrent_jobs_overlap_and_keep_their_order() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
        // Each job waits for two others, so sequential execution would deadlock.
        let barrier = Barrier::new(3);
        let compute_square = |job: usize| {
            barrier.wait();
            Ok(job * job)
        };
        assert_eq!(
            pool.install(|| run_jobs(0..6, true, compute_square)).unwrap(),
            [0, 1, 4, 9, 16, 25]
        );

        let fail_odd = |job: usize| match job % 2 {
            0 => Ok(()),
            _ => Err(Error::Invalid(format!("job {job}"))),
        };
        let error = pool.install(|| run_jobs(0..100, true, fail_odd)).unwrap_err();
        assert_eq!(error.to_string(), "job 1");
    }
}
