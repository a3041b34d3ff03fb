//! Progress on standard error: a bar on a terminal, and periodic lines in a log.

use std::fmt::Write;
use std::ops::ControlFlow;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use ingraft::{Progress, Step};

use crate::print;

const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// The remaining time at the mean rate so far. indicatif's estimate diverges during a long step.
fn format_remaining_time(elapsed: Duration, done: usize, total: usize) -> String {
    let time = || elapsed.mul_f64(total.saturating_sub(done) as f64 / done as f64);
    if done == 0 { String::new() } else { format!(", {} left", HumanDuration(time())) }
}

pub fn create_progress() -> Progress {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}{left}")
        .expect("the template is valid")
        .with_key("left", |state: &ProgressState, out: &mut dyn Write| {
            let _ = out.write_str(&format_remaining_time(
                state.elapsed(),
                state.pos() as usize,
                state.len().unwrap_or(0) as usize,
            ));
        });
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    let last_line = Mutex::new(Instant::now());
    Progress::new(move |Step { stage, done, total }| {
        if done == 0 || bar.length() != Some(total as u64) {
            bar.set_length(total as u64);
            bar.set_message(stage.to_owned());
            bar.reset();
        }
        bar.set_position(done as u64);
        if let (true, Ok(mut last_line)) = (bar.is_hidden(), last_line.lock())
            && last_line.elapsed() > LOG_INTERVAL
        {
            print::print_stderr(&format!(
                "{stage}: {done}/{total}{}",
                format_remaining_time(bar.elapsed(), done, total)
            ));
            *last_line = Instant::now();
        }
        ControlFlow::Continue(())
    })
}
