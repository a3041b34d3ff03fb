//! Converts the panics of third-party decoders on damaged input into errors.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use super::Parsed;

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `decode`, and reports an error or a panic as damage to a file of `format`. The panic hook
/// stays silent on this thread meanwhile, and is unchanged otherwise.
pub(super) fn run_guarded<T, E: Display>(
    format: &str,
    decode: impl FnOnce() -> Result<T, E>,
) -> Parsed<T> {
    static INSTALL_HOOK: Once = Once::new();
    INSTALL_HOOK.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_GUARDED.get() {
                previous_hook(info);
            }
        }));
    });
    let was_guarded = IS_GUARDED.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_GUARDED.set(was_guarded);
    let cause = match result {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string().replace('\n', " "),
        Err(_) => "damaged data or an unsupported type".to_owned(),
    };
    Err(format!("is not a readable {format} file ({cause}); save it again").into())
}
