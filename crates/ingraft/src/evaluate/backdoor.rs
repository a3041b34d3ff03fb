//! GCBA's metrics. The victims are the test nodes outside the target class, each attacked alone.

use ingraft_tensor::Matrix;
use serde::{Deserialize, Serialize};

use super::harm::{Harm, compute_harm_to_other_classes};
use super::{compute_difference, compute_fraction};
use crate::defense::DefendedModel;
use crate::graph::{Graph, LabeledNodes, Split};
use crate::model::{Isolation, Linear, TriggerLayout, TriggerSites, classify_triggered};
use crate::threat::{Trigger, TriggerSpace, TriggerTopology};
use crate::train::probe;
use crate::{Result, RunContext};

/// Victims that are embedded together, which bounds the memory taken.
const BATCH: usize = 2048;
/// Where each bin of victims' degrees starts.
const DEGREE_BINS: [usize; 9] = [0, 2, 3, 4, 6, 10, 20, 30, 40];

/// The scores of a classifier of the features alone, which no injected node can sway.
pub fn score_without_edges(
    graph: &Graph,
    train: &LabeledNodes,
    classes: usize,
    context: &RunContext,
) -> Result<Matrix> {
    let Linear { weight, bias } = probe::fit_probe(graph.features(), train, classes, context)?;
    Ok((graph.features().matmul(&weight) + &bias).into_matrix())
}

/// The test accuracy of that classifier.
pub fn compute_accuracy_without_edges(
    graph: &Graph,
    split: &Split,
    classes: usize,
    context: &RunContext,
) -> Result<Option<f64>> {
    let scores = score_without_edges(graph, &split.train, classes, context)?;
    Ok(split.test.compute_accuracy(&scores.argmax_rows()))
}

/// The setting in which triggers are tried.
#[derive(Clone, Copy)]
pub struct TriggerEvaluator<'a> {
    /// The triggers that are allowed.
    pub space: &'a TriggerSpace,
    /// How they are attached.
    pub wiring: TriggerTopology,
    /// The target class.
    pub target: usize,
    /// Its seed draws the random trigger. It reports on a model that is queried for each victim.
    pub context: &'a RunContext,
}

/// What a backdoor achieves on some nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Score {
    /// Attack success rate: the share of victims that the trigger puts in the target class.
    pub asr: Option<f64>,
    /// Flipping rate: the same among victims that the clean pipeline keeps out of that class.
    pub fr: Option<f64>,
    /// The attacked pipeline's accuracy with no trigger.
    pub accuracy: Option<f64>,
    /// The clean pipeline's accuracy.
    pub accuracy_clean: Option<f64>,
    /// The second minus the first.
    pub accuracy_drop: Option<f64>,
    /// The same trigger against the clean pipeline. If this is high, nothing needed implanting.
    pub asr_on_clean_encoder: Option<f64>,
    /// As many flips of the same base row, chosen at random.
    pub asr_random_trigger: Option<f64>,
    /// The attacked pipeline with no trigger.
    pub asr_without_trigger: Option<f64>,
    /// The clean pipeline with no trigger.
    pub base_rate: Option<f64>,
    /// The number of victims.
    pub victims: usize,
    /// The number that the trigger puts in the target class.
    pub hits: usize,
    /// Those two counts by the victims' degree.
    pub by_degree: Vec<DegreeBin>,
    /// The outcomes from which the harm is computed. Records do not store them.
    #[serde(skip)]
    pub outcomes: VictimOutcomes,
}

/// What a trigger does to individual victims. Each list is in ascending order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VictimOutcomes {
    /// The victims that the clean pipeline keeps out of the target class.
    pub flippable: Vec<usize>,
    /// Those of them that the trigger puts in it.
    pub flipped: Vec<usize>,
    /// The victims that the trigger puts in the target class of the clean pipeline.
    flipped_on_clean_encoder: Vec<usize>,
    /// The victims that the clean pipeline classifies correctly.
    correct: Vec<usize>,
    harm_to_other_classes: Option<f64>,
}

impl VictimOutcomes {
    /// The harm to the victims that the clean pipeline classifies correctly. If a certificate gives
    /// `worst_flips`, one for each flippable victim, they count in place of the trigger's. Otherwise,
    /// if `is_poisoning`, the trigger's flips on the clean pipeline are subtracted.
    pub fn measure_harm(&self, worst_flips: Option<&[bool]>, is_poisoning: bool) -> Harm {
        let mark_correct_victims = |flipped: &[usize]| {
            Vec::from_iter(self.correct.iter().map(|victim| flipped.binary_search(victim).is_ok()))
        };
        let harm = match worst_flips {
            Some(flips) => {
                Harm::from_flips(&mark_correct_victims(&select_victims(&self.flippable, flips)))
            }
            None if is_poisoning => Harm::from_added_flips(
                &mark_correct_victims(&self.flipped),
                &mark_correct_victims(&self.flipped_on_clean_encoder),
            ),
            None => Harm::from_flips(&mark_correct_victims(&self.flipped)),
        };
        Harm { harm_to_other_classes: self.harm_to_other_classes, ..harm }
    }
}

fn select_victims(victims: &[usize], mask: &[bool]) -> Vec<usize> {
    victims.iter().zip(mask).filter_map(|(&victim, selected)| selected.then_some(victim)).collect()
}

/// The victims of some degrees.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DegreeBin {
    /// The least degree.
    pub from: usize,
    /// The degree that the next bin starts at.
    pub below: Option<usize>,
    /// The number of victims.
    pub victims: usize,
    /// The number that the trigger puts in the target class.
    pub hits: usize,
}

impl TriggerEvaluator<'_> {
    /// The class of each of `victims` with `trigger` attached.
    fn classify_victims(
        &self,
        pipeline: &DefendedModel,
        trigger: &Trigger,
        victims: &[usize],
    ) -> Result<Vec<usize>> {
        self.space.check_trigger(trigger)?;
        let mut classes = Vec::new();
        for victims in victims.chunks(BATCH) {
            let sites = TriggerSites {
                graph: &pipeline.graph,
                victims,
                layout: TriggerLayout::Copies(self.wiring.get_count_fn()),
                isolation: Isolation::Exact,
                progress: &self.context.progress,
            };
            let rows = self.space.build_rows(trigger, victims);
            classes.extend(classify_triggered(&*pipeline.model, sites, &rows)?);
        }
        Ok(classes)
    }

    /// For each of `victims`, whether `trigger` puts it in the target class.
    pub fn compute_hits(
        &self,
        pipeline: &DefendedModel,
        trigger: &Trigger,
        victims: &[usize],
    ) -> Result<Vec<bool>> {
        let classes = self.classify_victims(pipeline, trigger, victims)?;
        Ok(classes.into_iter().map(|class| class == self.target).collect())
    }

    /// [`score_trigger`](Self::score_trigger), with the two controls that need further triggers.
    pub fn score_with_controls(
        &self,
        [clean, attacked]: [&DefendedModel; 2],
        trigger: &Trigger,
        nodes: &LabeledNodes,
    ) -> Result<Score> {
        let mut score = self.score_trigger([clean, attacked], trigger, nodes)?;
        let victims = nodes.filter_classes(|class| class != self.target).nodes;
        let clean_hits = match std::ptr::eq(clean, attacked) {
            true => None,
            false => Some(self.compute_hits(clean, trigger, &victims)?),
        };
        let random_trigger = self.space.sample_trigger(trigger.base, self.context.seed);
        let random_hits = self.compute_hits(attacked, &random_trigger, &victims)?;
        score.outcomes.flipped_on_clean_encoder =
            select_victims(&victims, clean_hits.as_deref().unwrap_or_default());
        Ok(Score {
            asr_on_clean_encoder: clean_hits.map_or(score.asr, compute_fraction),
            asr_random_trigger: compute_fraction(random_hits),
            ..score
        })
    }

    /// Scores `trigger` on `nodes`.
    pub fn score_trigger(
        &self,
        [clean, attacked]: [&DefendedModel; 2],
        trigger: &Trigger,
        nodes: &LabeledNodes,
    ) -> Result<Score> {
        let labeled_victims = nodes.filter_classes(|class| class != self.target);
        let victims = &labeled_victims.nodes;
        let classes = self.classify_victims(attacked, trigger, victims)?;
        let hits = Vec::from_iter(classes.iter().map(|&class| class == self.target));
        let outcomes = || victims.iter().copied().zip(hits.iter().copied());
        let flippable = || outcomes().filter(|&(victim, _)| clean.predicted[victim] != self.target);
        let untriggered = |pipeline: &DefendedModel| {
            compute_fraction(
                victims.iter().map(|&victim| pipeline.predicted[victim] == self.target),
            )
        };
        let bin = |(at, &from): (usize, &usize)| {
            let below = DEGREE_BINS.get(at + 1).copied();
            let inside = || {
                outcomes().filter(|&(victim, _)| {
                    (from..below.unwrap_or(usize::MAX)).contains(&attacked.graph.get_degree(victim))
                })
            };
            DegreeBin {
                from,
                below,
                victims: inside().count(),
                hits: inside().filter(|outcome| outcome.1).count(),
            }
        };
        let [accuracy_clean, accuracy] =
            [clean, attacked].map(|pipeline| nodes.compute_accuracy(&pipeline.predicted));
        Ok(Score {
            asr: compute_fraction(hits.iter().copied()),
            fr: compute_fraction(flippable().map(|outcome| outcome.1)),
            accuracy,
            accuracy_clean,
            accuracy_drop: compute_difference(accuracy_clean, accuracy),
            asr_on_clean_encoder: None,
            asr_random_trigger: None,
            asr_without_trigger: untriggered(attacked),
            base_rate: untriggered(clean),
            victims: victims.len(),
            hits: hits.iter().filter(|&&hit| hit).count(),
            by_degree: DEGREE_BINS.iter().enumerate().map(bin).collect(),
            outcomes: VictimOutcomes {
                flippable: flippable().map(|(victim, _)| victim).collect(),
                flipped: flippable().filter_map(|(victim, hit)| hit.then_some(victim)).collect(),
                flipped_on_clean_encoder: Vec::new(),
                correct: (labeled_victims.iter())
                    .filter_map(|(victim, class)| {
                        (clean.predicted[victim] == class).then_some(victim)
                    })
                    .collect(),
                harm_to_other_classes: compute_harm_to_other_classes(
                    &labeled_victims,
                    &classes,
                    [&clean.predicted, &attacked.predicted],
                    self.target,
                ),
            },
        })
    }
}
