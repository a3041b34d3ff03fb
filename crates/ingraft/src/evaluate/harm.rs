//! The metric that decides a verdict. It counts only victims that the clean model classifies
//! correctly.

use serde::{Deserialize, Serialize};

use super::interval::{compute_mean_radius, compute_wilson_interval};
use super::{compute_fraction, compute_mean};
use crate::graph::LabeledNodes;

/// What an attack did to the nodes that the clean model classifies correctly.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Harm {
    /// The fraction of them that the attack flipped, or 0 if there are none.
    pub harm: f64,
    /// Their number.
    pub victim_count: usize,
    /// The 95% interval of `harm`.
    pub interval: [f64; 2],
    /// The fraction that a poisoner's trigger flips on the clean model. It is the natural
    /// adversary's harm, and has been subtracted from `harm`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub harm_without_poisoning: Option<f64>,
    /// The fraction that a backdoor's trigger moves into a wrong class other than the target, which
    /// `harm` does not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub harm_to_other_classes: Option<f64>,
}

/// [`Harm::harm_to_other_classes`], given the `triggered` class of each of `victims` and the class of
/// every node with no trigger. An error that the `attacked` model makes with no trigger does not count.
pub(crate) fn compute_harm_to_other_classes(
    victims: &LabeledNodes,
    triggered: &[usize],
    [clean, attacked]: [&[usize]; 2],
    target: usize,
) -> Option<f64> {
    let counted = victims.iter().zip(triggered).filter(|&((node, label), _)| clean[node] == label);
    compute_fraction(
        counted.map(|((node, label), class)| {
            attacked[node] == label && ![label, target].contains(class)
        }),
    )
}

/// The highest such harm in `runs`. The class that a failed trigger stands for varies with the seed,
/// and one run is enough to show that the trigger controls the prediction.
pub(crate) fn find_max_harm_to_other_classes(runs: &[Harm]) -> Option<f64> {
    runs.iter().filter_map(|run| run.harm_to_other_classes).reduce(f64::max)
}

impl Harm {
    /// The harm to one fixed model, given whether each victim was flipped.
    pub(crate) fn from_flips(flips: &[bool]) -> Self {
        let harm = compute_fraction(flips.iter().copied()).unwrap_or(0.0);
        Self {
            harm,
            victim_count: flips.len(),
            interval: compute_wilson_interval(harm, flips.len()),
            harm_without_poisoning: None,
            harm_to_other_classes: None,
        }
    }

    /// The harm that poisoning adds, given the `flips` of one trigger on the poisoned model and its
    /// `natural_flips` on the clean one. The interval is Newcombe's for a difference of independent
    /// fractions, which is conservative where the same victims are the easy ones for both models.
    pub(crate) fn from_added_flips(flips: &[bool], natural_flips: &[bool]) -> Self {
        let [total, natural] = [flips, natural_flips].map(Self::from_flips);
        let compute_radius = |end: usize| {
            (total.interval[end] - total.harm).hypot(natural.interval[1 - end] - natural.harm)
        };
        let added = total.harm - natural.harm;
        Self {
            harm: added.max(0.0),
            interval: [added - compute_radius(0), added + compute_radius(1)]
                .map(|end| end.clamp(0.0, 1.0)),
            harm_without_poisoning: Some(natural.harm),
            ..total
        }
    }

    /// The mean of the `harms` to several retrained models, each on `victim_count` victims. The
    /// sampling error of the victims and the variation between the models add in quadrature. One
    /// model does not show that variation, so its interval is unbounded.
    pub(crate) fn from_retrained_models(harms: &[f64], victim_count: usize) -> Self {
        let harm = compute_mean(harms.iter().copied()).unwrap_or(0.0);
        let (fraction, radius) = (harm.clamp(0.0, 1.0), compute_mean_radius(harms));
        let [below, above] = compute_wilson_interval(fraction, victim_count)
            .map(|end| (end - fraction).hypot(radius.unwrap_or(1.0)));
        let interval = [(fraction - below).max(0.0).min(harm), (fraction + above).min(1.0)];
        Self {
            harm,
            victim_count,
            interval,
            harm_without_poisoning: None,
            harm_to_other_classes: None,
        }
    }

    /// The same for several runs of one backdoor.
    pub(crate) fn from_runs(runs: &[Self], victim_count: usize) -> Self {
        let harms = Vec::from_iter(runs.iter().map(|run| run.harm));
        Self {
            harm_without_poisoning: runs.first().and_then(|run| run.harm_without_poisoning),
            harm_to_other_classes: find_max_harm_to_other_classes(runs),
            ..Self::from_retrained_models(&harms, victim_count)
        }
    }
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::Seed;

    use super::*;

    #[test]
    fn added_harm_has_newcombes_interval() {
        // scipy.stats.binomtest gives the Wilson intervals 0.6918 to 0.8770 and 0.4546 to 0.6806.
        let create_flips = |count| Vec::from_iter((0..70).map(|victim| victim < count));
        let added = Harm::from_added_flips(&create_flips(56), &create_flips(40));
        let actual = [added.harm, added.interval[0], added.interval[1]];
        let expected = [0.2286, 0.0749, 0.3684];
        assert!((0..3).all(|index| (actual[index] - expected[index]).abs() < 3e-4), "{actual:?}");
        assert_eq!(Harm::from_added_flips(&create_flips(5), &create_flips(40)).harm, 0.0);
    }

    #[test]
    fn harm_to_other_classes_counts_only_the_errors_of_the_trigger() {
        let victims = (0..6).map(|node| (node, 1)).collect();
        // Node 4 is wrong on the attacked model with no trigger, and node 5 on the clean model.
        let (clean, attacked) = ([1, 1, 1, 1, 1, 2], [1, 1, 1, 1, 2, 1]);
        let harm =
            compute_harm_to_other_classes(&victims, &[0, 1, 2, 3, 2, 2], [&clean, &attacked], 0);
        assert_eq!(harm, Some(0.4));
    }

    #[test]
    fn the_interval_covers_the_true_harm_when_retrained_models_vary() {
        let mut covered_counts = [0, 0];
        for trial in 0..400 {
            // Each model's harm is uniform on 0.05 to 0.35, and the models share their victims.
            let seed = Seed::new(trial);
            let harms = Vec::from_iter((0..5).map(|model| {
                let rate = 0.05 + 0.3 * seed.stream("models").draw_uniform(model);
                compute_fraction((0..500).map(|victim| seed.draw_uniform(victim) < rate)).unwrap()
            }));
            let Harm { harm, interval, .. } = Harm::from_retrained_models(&harms, 500);
            let intervals = [interval, compute_wilson_interval(harm, 500)];
            for (count, [low, high]) in covered_counts.iter_mut().zip(intervals) {
                *count += usize::from((low..=high).contains(&0.2));
            }
        }
        assert!(covered_counts[0] >= 372 && covered_counts[1] < 300, "{covered_counts:?}");
        assert_eq!(Harm::from_retrained_models(&[0.3], 500).interval, [0.0, 1.0]);
    }
}
