//! Defences and detectors.
//!
//! A defence is one module that implements [`DefenseMethod`].

mod adversarial_training;
mod bounded_logits;
mod bounded_vote;
mod certificate;
mod gnnguard;
mod gnnguard_paper;
mod graph_cleaner;
pub(crate) mod label_check;
mod method;
mod rigbd;
pub mod scan;
mod similarity;
mod soft_median;
mod subsample;
mod transitions;

pub(crate) use adversarial_training::AdversarialTraining;
pub(crate) use bounded_logits::{BoundedLogits, BoundedLogitsConfig};
pub use bounded_logits::{CertifiedModel, CertifiedPredictions, MAX_RADIUS};
pub use bounded_vote::BoundedVote;
pub(crate) use bounded_vote::BoundedVoteDefense;
pub use certificate::Teacher;
pub(crate) use certificate::{Certificate, CertificateDetails, certify_in_batches};
pub(crate) use gnnguard::GnnGuard;
pub(crate) use gnnguard_paper::PaperGnnGuard;
pub use graph_cleaner::DefenseFn;
pub(crate) use graph_cleaner::GraphCleaner;
pub(crate) use label_check::LabelCheck;
pub(crate) use method::{DefendedData, NoDefense};
pub use method::{DefendedModel, DefenseMethod};
pub(crate) use rigbd::Rigbd;
pub use similarity::MinSimilarity;
pub(crate) use similarity::SimilarityFilter;
pub(crate) use soft_median::SoftMedianGdc;
pub(crate) use subsample::Subsample;
use transitions::build_transitions;
