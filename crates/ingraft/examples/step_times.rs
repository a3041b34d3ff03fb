//! Runs the settings given as JSON, and prints the median seconds per step of each stage.
//!
//! ```text
//! cargo run --release --example step_times '{"command": "train", "graph": "cora", "epochs": 20}'
//! ```
//!
//! A second argument is the number of steps in each sample. The host runs up to 32 steps ahead of a
//! GPU, so there only a multiple of 32 measures the device. If it is `total`, each stage has its
//! total seconds and its longest interval without a report, up to the next stage's first report.

use std::collections::BTreeMap;
use std::error::Error;
use std::ops::ControlFlow;
use std::sync::mpsc;
use std::time::Instant;

use ingraft::{Progress, Settings};

/// A stage, its finished steps, and the time of the report.
type Report = (String, usize, Instant);

fn compute_medians(reports: Vec<Report>, sample_size: usize) -> BTreeMap<String, f64> {
    let (mut starts, mut seconds) = (BTreeMap::new(), BTreeMap::<_, Vec<f64>>::new());
    for (stage, done, end) in reports {
        if done.is_multiple_of(sample_size)
            && let Some(start) = starts.insert(stage.clone(), end).filter(|_| done > 0)
        {
            let sample = (end - start).as_secs_f64() / sample_size as f64;
            seconds.entry(stage).or_default().push(sample);
        }
    }
    let find_median = |(stage, mut seconds): (_, Vec<f64>)| {
        seconds.sort_by(f64::total_cmp);
        (stage, seconds[seconds.len() / 2])
    };
    seconds.into_iter().map(find_median).collect()
}

fn compute_totals(reports: &[Report]) -> BTreeMap<&str, [f64; 2]> {
    let mut totals = BTreeMap::<_, [f64; 2]>::new();
    for [(stage, _, start), (.., end)] in reports.array_windows() {
        let [total, longest] = totals.entry(stage.as_str()).or_default();
        let seconds = (*end - *start).as_secs_f64();
        (*total, *longest) = (*total + seconds, longest.max(seconds));
    }
    totals
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let settings: Settings =
        serde_json::from_str(&arguments.next().ok_or("give the settings as JSON")?)?;
    let sample_size = match arguments.next().as_deref() {
        Some("total") => None,
        text => Some(text.map_or(Ok(1), str::parse)?),
    };
    let (sender, receiver) = mpsc::channel();
    let progress = Progress::new(move |step| {
        let _ = sender.send((step.stage.to_owned(), step.done, Instant::now()));
        ControlFlow::Continue(())
    });
    let mut reports = vec![("loading".to_owned(), 0, Instant::now())];
    ingraft::run(&settings, &progress)?;
    reports.extend(receiver.try_iter());
    reports.push((String::new(), 0, Instant::now()));

    let json = match sample_size {
        Some(sample_size) => serde_json::to_string(&compute_medians(reports, sample_size)),
        None => serde_json::to_string(&compute_totals(&reports)),
    };
    println!("{}", json?);
    Ok(())
}
