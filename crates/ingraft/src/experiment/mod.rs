//! Whole runs: from settings to a record.
//!
//! Each command has a plan. Making the plan fills in the defaults and refuses whatever cannot work,
//! which takes no time; running it does the training.

mod audit;
mod backdoor;
mod cache;
mod certify;
mod clean;
mod dataset_context;
mod encoder_source;
mod evade;
mod external;
mod inject;
mod memory;
pub mod metrics;
mod perturb;
mod perturbation_metrics;
mod perturbed_file;
mod poison;
mod presets;
mod record;
mod registry;
mod repeat;
mod resolver;
mod revision;
mod scan;
mod setting_ranges;
mod settings;
mod train;
mod user_model;
mod verdict;
mod victims;

pub use audit::{
    Curve, Finding, FindingEvidence, Fix, Gate, SkippedRun, USER_MODEL, VulnerableNode,
};
pub(crate) use audit::{MAX_ACCURACY_COST, MAX_REMAINING_HARM};
pub use clean::clean_dataset;
pub use external::Supplied;
pub use metrics::Metrics;
pub use record::{Artifact, FORMAT, RECORD, REPORT, Record, Run};
pub(crate) use record::{compute_identity, tabulate_predictions};
pub use registry::{
    Attack, Command, Defense, Device, Method, ModelAccess, Precision, Protocol, Scenario, Threat,
};
pub use settings::Settings;
pub use verdict::{Access, AttackEvidence, Judgement, Verdict};

use std::sync::LazyLock;
use std::time::Duration;

use crate::graph::{Dataset, Recipe, Summary};
use crate::io::ReadOptions;
use crate::{Error, Progress, Result, RunContext};
use cache::ResultCache;
use dataset_context::DatasetContext;
use record::PlanOutput;
use resolver::{Resolver, create_context};

/// Loads the graph that `settings` names, and carries the run out.
pub fn run(settings: &Settings, progress: &Progress) -> Result<Run> {
    Experiment::new(settings, load(settings, progress)?)?.run(progress)
}

/// The whole graph that `settings` names, or a small generated one if it names none.
pub fn load(settings: &Settings, progress: &Progress) -> Result<Dataset> {
    load_unless_supplied(settings, None, progress)
}

/// The `supplied` graph, or else the one that [`load`] gives, with `largest_component` and
/// `shift_features` applied.
pub fn load_unless_supplied(
    settings: &Settings,
    supplied: Option<Dataset>,
    progress: &Progress,
) -> Result<Dataset> {
    let options = settings.get_read_options();
    let dataset = match (supplied, &settings.graph) {
        (Some(dataset), _) => Ok(dataset),
        (None, Some(source)) => crate::io::load_dataset(source, &options, progress),
        (None, None) if options == ReadOptions::default() => Recipe::default().generate(),
        (None, None) => Err(Error::Invalid("name the GRAPH that these tables go with".into())),
    }?;
    let is_component = settings.largest_component == Some(true);
    let dataset = if is_component { dataset.extract_largest_component() } else { dataset };
    if settings.shift_features == Some(true) { dataset.shift_features() } else { Ok(dataset) }
}

/// What a command will do.
trait Plan: Send + Sync {
    fn run_plan(
        &self,
        dataset_context: &DatasetContext,
        context: &RunContext,
    ) -> Result<PlanOutput>;

    /// Roughly the most bytes that it holds at a time, besides the graph.
    fn estimate_memory(&self, dataset_context: &DatasetContext) -> usize;

    /// The most calls of the user's `fit` on poisoned graphs, and on clean ones. Runs with the same
    /// defence share the latter.
    fn count_fits(&self) -> [usize; 2] {
        [0, 0]
    }

    /// The names of the runs that may be inside this one.
    fn list_part_names(&self) -> Vec<String> {
        Vec::new()
    }
}

/// A plan with the settings that it was found to use.
struct Job {
    plan: Box<dyn Plan>,
    settings: Settings,
}

impl Job {
    fn new(given: &Settings, dataset_context: &DatasetContext) -> Result<Self> {
        let mut resolver = Resolver::new(given, *dataset_context)?;
        let plan: Box<dyn Plan> = match given.command {
            Command::Train => Box::new(train::Training::new(&mut resolver)?),
            Command::Backdoor => Box::new(backdoor::BackdoorPlan::new(&mut resolver)?),
            Command::Inject => Box::new(inject::Inject::new(&mut resolver)?),
            Command::Poison => Box::new(poison::Poison::new(&mut resolver)?),
            Command::Evade => match registry::find_graph_evasion(given) {
                Some(spec) => Box::new(perturb::Perturb::new(&mut resolver, spec)?),
                None => Box::new(evade::Evade::new(&mut resolver)?),
            },
            Command::Certify => Box::new(certify::Certify::new(&mut resolver)?),
            Command::Scan => Box::new(scan::Scan::new(&mut resolver)?),
            Command::Audit if given.all_classes == Some(true) => {
                Box::new(audit::Sweep::new(&mut resolver)?)
            }
            Command::Audit => Box::new(audit::Audit::new(&mut resolver)?),
        };
        Ok(Self { plan, settings: resolver.used })
    }

    fn run_job(&self, dataset_context: &DatasetContext, progress: &Progress) -> Result<Run> {
        let context = create_context(&self.settings, progress);
        self.plan
            .run_plan(dataset_context, &context)?
            .into_run(&self.settings, dataset_context.summary)
    }

    /// Runs a `job`, unless it has a reason not to apply or finds one.
    fn run_if_applicable(
        job: &Result<Self, String>,
        dataset_context: &DatasetContext,
        progress: &Progress,
    ) -> Result<Result<Run, String>> {
        match job {
            Ok(job) => Error::catch_not_applicable(job.run_job(dataset_context, progress)),
            Err(reason) => Ok(Err(reason.clone())),
        }
    }
}

/// Runs on one graph, which share their encoders and attacks wherever the settings allow.
pub struct RunGroup<'a> {
    dataset: &'a Dataset,
    summary: Summary,
    supplied: &'a Supplied,
    cache: ResultCache,
}

/// A run of a [`RunGroup`] that has been checked and has not started.
pub struct PlannedRun<'a> {
    group: &'a RunGroup<'a>,
    job: Job,
}

/// Plans a run as the user gave it.
fn plan_job(settings: &Settings, dataset_context: &DatasetContext) -> Result<Job> {
    let job = Job::new(settings, dataset_context)?;
    settings.ensure_used_in(&job.settings)?;
    memory::check_capacity(job.plan.estimate_memory(dataset_context), &job.settings)?;
    Ok(job)
}

impl<'a> RunGroup<'a> {
    /// Starts a series on `dataset`.
    pub fn new(dataset: &'a Dataset) -> Self {
        static NOTHING: LazyLock<Supplied> = LazyLock::new(Supplied::default);
        Self::with_supplied(dataset, &NOTHING)
    }

    /// The same, for settings that name what is `supplied`.
    pub fn with_supplied(dataset: &'a Dataset, supplied: &'a Supplied) -> Self {
        Self {
            dataset,
            summary: dataset.compute_summary(),
            supplied,
            cache: ResultCache::default(),
        }
    }

    fn create_dataset_context(&self) -> DatasetContext<'_> {
        let Self { dataset, summary, supplied, cache } = self;
        DatasetContext { dataset, summary, supplied, cache }
    }

    /// The graph's counts and hash.
    pub fn get_graph_summary(&self) -> &Summary {
        &self.summary
    }

    /// Plans a run. A setting that would have no effect is an error.
    pub fn plan_run(&'a self, settings: &Settings) -> Result<PlannedRun<'a>> {
        Ok(PlannedRun { group: self, job: plan_job(settings, &self.create_dataset_context())? })
    }
}

impl PlannedRun<'_> {
    /// The settings, with the defaults filled in.
    pub fn get_settings(&self) -> &Settings {
        &self.job.settings
    }

    /// Carries the run out.
    pub fn run(&self, progress: &Progress) -> Result<Run> {
        self.job.run_job(&self.group.create_dataset_context(), progress)
    }

    /// Roughly how long the run will take. This leaves half-trained encoders in the series.
    pub(crate) fn estimate_duration(&self, progress: &Progress) -> Result<Duration> {
        progress.estimate_duration(|progress| self.run(progress).map(drop))
    }
}

/// A single run whose settings have been checked against its graph, and that has not started.
pub struct Experiment {
    dataset: Dataset,
    summary: Summary,
    supplied: Supplied,
    job: Job,
    /// The user's model as planning probed it. Each run adds its results to a copy.
    cache: ResultCache,
}

impl Experiment {
    /// Plans a run on `dataset`. A setting that would have no effect is an error.
    pub fn new(settings: &Settings, dataset: Dataset) -> Result<Self> {
        Self::with(settings, dataset, Supplied::default())
    }

    /// The same, for settings that name what is `supplied`.
    pub fn with(settings: &Settings, dataset: Dataset, supplied: Supplied) -> Result<Self> {
        let dataset = dataset.limit_nodes(settings.subgraph);
        let group = RunGroup::with_supplied(&dataset, &supplied);
        let job = plan_job(settings, &group.create_dataset_context())?;
        let RunGroup { summary, cache, .. } = group;
        Ok(Self { dataset, summary, supplied, job, cache })
    }

    /// The settings, with the defaults filled in.
    pub fn get_settings(&self) -> &Settings {
        &self.job.settings
    }

    /// The graph's counts and hash.
    pub fn get_graph_summary(&self) -> &Summary {
        &self.summary
    }

    /// The names of the runs that may be inside this one, which are also their subfolders.
    pub fn list_part_names(&self) -> Vec<String> {
        self.job.plan.list_part_names()
    }

    /// The most calls of the user's `fit` that the run makes, and their total duration, which one
    /// further call measures. `None` if it makes none.
    pub fn estimate_fits(&self) -> Result<Option<(usize, Duration)>> {
        let Self { dataset, summary, supplied, job, cache } = self;
        let fit_count: usize = job.plan.count_fits().iter().sum();
        if fit_count == 0 {
            return Ok(None);
        }
        let dataset_context = DatasetContext { dataset, summary, supplied, cache };
        let duration = Resolver::new(&job.settings, dataset_context)?.measure_fit_duration()?;
        Ok(Some((fit_count, duration.mul_f64(fit_count as f64))))
    }

    /// Roughly how long the run will take here, found by timing the first steps of each stage.
    pub fn estimate_duration(&self, progress: &Progress) -> Result<Duration> {
        progress.estimate_duration(|progress| self.run(progress).map(drop))
    }

    /// Carries the run out.
    pub fn run(&self, progress: &Progress) -> Result<Run> {
        // On a thread of the pool, short parallel loops need not wake another thread to start.
        let Self { dataset, summary, supplied, job, cache } = self;
        let run = rayon::scope(|_| {
            job.run_job(
                &DatasetContext { dataset, summary, supplied, cache: &cache.fork_entries() },
                progress,
            )
        });
        ingraft_tensor::release_buffers();
        let mut run = run?;
        run.mark_memory_inputs(supplied);
        Ok(run)
    }
}
