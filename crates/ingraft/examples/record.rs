//! Runs the settings given as JSON, and prints the record.
//!
//! ```text
//! cargo run --release --example record '{"command": "train", "graph": "cora"}'
//! ```

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let settings_json = std::env::args().nth(1).ok_or("missing argument: the settings as JSON")?;
    let run = ingraft::run(&serde_json::from_str(&settings_json)?, &ingraft::Progress::default())?;
    println!("{}", serde_json::to_string(&run.record)?);
    Ok(())
}
