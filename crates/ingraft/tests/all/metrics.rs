//! The typed metrics against stored records. `run` checks every new record in the same way.

use std::fs;
use std::path::Path;

use ingraft::Record;
use ingraft::experiment::Metrics;
use ingraft::grid::Entry;
use serde_json::json;

use crate::get_fixture_path;

/// Compares text, so that the order of the keys counts.
pub fn assert_round_trip(record: &Record) {
    // A record holds its `f32` values widened to `f64`, as `json!` does.
    let actual = json!(record.parse_metrics().unwrap()).to_string();
    assert_eq!(actual, serde_json::to_string(&record.metrics).unwrap());
    record.runs.iter().for_each(assert_round_trip);
}

fn read_stored_audit() -> Record {
    serde_json::from_slice(&fs::read(get_fixture_path("format-1/result.json")).unwrap()).unwrap()
}

#[test]
fn every_stored_record_round_trips() {
    assert_round_trip(&read_stored_audit());
    let results = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../results");
    let grids = fs::read_dir(results).unwrap().map(|grid| grid.unwrap().path().join("cells"));
    let mut record_count = 0;
    for cell in grids.filter(|cells| cells.is_dir()).flat_map(|cells| fs::read_dir(cells).unwrap())
    {
        let entry: Entry =
            serde_json::from_slice(&fs::read(cell.unwrap().path()).unwrap()).unwrap();
        assert_round_trip(&entry.outcome.unwrap());
        record_count += 1;
    }
    assert!(record_count > 400, "only {record_count} records were found");
}

#[test]
fn null_and_absent_keys_stay_distinct() {
    let mut record = read_stored_audit().runs.swap_remove(0);
    let parse_detection = |record: &Record| {
        let Ok(Metrics::Backdoor(metrics)) = record.parse_metrics() else {
            panic!("not a backdoor")
        };
        metrics.detection.map(|detection| detection.caught_by_scan)
    };
    assert_eq!(parse_detection(&record), None);
    record.metrics.insert("caught_by_scan".into(), json!(null));
    assert_eq!(parse_detection(&record), Some(None));
    assert_round_trip(&record);
}

#[test]
fn a_missing_key_is_named_in_the_error() {
    let mut record = read_stored_audit();
    record.metrics.remove("verdicts");
    assert!(record.parse_metrics().unwrap_err().to_string().contains("missing field `verdicts`"));
}
