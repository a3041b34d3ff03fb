//! `run RESULT.json`, the command in a report, and `report OLD NEW`.

use std::process::Command;

use serde_json::Value;

use super::{SHORT_RUN, Sandbox};

const TRAIN: &str = "train g.npz --width 8 --epochs 2";
const AUDIT: &str = "audit g.npz --threats natural --scored-nodes 30 --defense-epochs 3";

impl Sandbox {
    fn read_text(&self, file: &str) -> String {
        String::from_utf8(self.read_file(file)).unwrap()
    }

    /// Runs the first "Repeat this run" of the report in `directory` in a shell, into `out`.
    fn run_report_command(&self, directory: &str, out: &str) {
        let html = self.read_text(&format!("{directory}/report.html"));
        let block = html.split("Repeat this run</summary><pre>").nth(1).unwrap();
        let line = block.split("</pre>").next().unwrap().replace("&#39;", "'");
        let script = format!("ingraft() {{ \"$0\" \"$@\"; }}; {line} --out {out}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_ingraft")]).current_dir(&self.0);
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    }

    #[track_caller]
    fn assert_failure(&self, line: &str, expected_status: i32, expected_text: &str) {
        let (status, _, error) = self.run_command(line);
        assert!(
            status == expected_status && error.contains(expected_text),
            "{line}: {status}, {error}"
        );
    }
}

#[cfg(unix)]
#[test]
fn a_record_of_each_command_repeats_with_the_same_bytes() {
    let scratch = Sandbox::new();
    scratch.run_successfully("data convert g.npz --out t");
    let commands = [
        format!("{TRAIN} --drop-edge 0.1 0.3 --subgraph 120 --seed 4"),
        "train t/edges.csv --nodes t/nodes.csv --features t/features.npy --node-header true \
         --missing-labels=-7,no --method supervised --epochs 2 --largest-component"
            .to_owned(),
        format!("backdoor g.npz --adversary crafting {SHORT_RUN}"),
        "inject g.npz --attack bilevel --attack-epochs 2 --victims 2 --epochs 5".to_owned(),
        format!("evade g.npz --fixed-columns 3,4=1 {SHORT_RUN}"),
        "evade g.npz --attack prbcd --attack-epochs 2 --epochs 5".to_owned(),
        "poison g.npz --attack metattack --attack-epochs 2 --victims 1 --epochs 5".to_owned(),
        "poison g.npz --attack file --perturbed run-5/perturbed.npz --victims 1 --epochs 5"
            .to_owned(),
        "scan g.npz --encoder run-2/encoder.safetensors".to_owned(),
        "certify g.npz --defense bounded-logits --defense-epochs 3 --split run-3/split.npz"
            .to_owned(),
        format!("audit g.npz --victims 1 --defense-epochs 3 {SHORT_RUN}"),
    ];
    for (index, command) in commands.iter().enumerate() {
        let directories = ["run", "repeated", "typed"].map(|name| format!("{name}-{index}"));
        let [original, repeated, typed] = &directories;
        scratch.run_successfully(&format!("{command} --out {original}"));
        scratch
            .run_successfully(&format!("run {original}/result.json --threads 1 --out {repeated}"));
        scratch.run_report_command(original, typed);
        let names = scratch.list_directory(original);
        for name in names.iter().filter(|name| name.contains('.')) {
            let contents =
                directories.each_ref().map(|path| scratch.read_file(&format!("{path}/{name}")));
            assert!(contents[0] == contents[1] && contents[0] == contents[2], "{command}: {name}");
        }
    }
    // A run may replace its own files, whatever revisions its methods have.
    assert!(scratch.read_text("run-8/result.json").contains("revisions"));
    scratch.run_successfully(&format!("{} --out run-8", commands[8]));
}

#[test]
fn a_changed_input_is_named_and_nothing_is_written() {
    let scratch = Sandbox::new();
    scratch.run_successfully(&format!("{TRAIN} --out first"));
    scratch.run_successfully(&format!("{TRAIN} --seed 1 --out second"));
    scratch.run_successfully(
        "train g.npz --encoder first/encoder.safetensors --split first/split.npz --out run",
    );
    let repeat_after_copy = |source: &str, target: &str, expected: &str| {
        let [source, target] = [source, target].map(|name| scratch.0.path().join(name));
        let original = std::fs::read(&target).unwrap();
        std::fs::copy(source, &target).unwrap();
        scratch.assert_failure("run run/result.json", 2, expected);
        std::fs::write(target, original).unwrap();
    };
    scratch.run_successfully("data generate --nodes 201 --features 50 --out other.npz");
    repeat_after_copy(
        "other.npz",
        "g.npz",
        "the graph g.npz has changed (nodes was 200 and is 201)",
    );
    repeat_after_copy(
        "second/split.npz",
        "first/split.npz",
        "the split first/split.npz has changed",
    );
    let encoder = "first/encoder.safetensors";
    repeat_after_copy(
        "second/encoder.safetensors",
        encoder,
        &format!("the encoder {encoder} has changed"),
    );
    assert!(!scratch.0.path().join("runs").exists());
    assert!(scratch.run_successfully("run run/result.json").contains("-repeat"));
}

#[test]
fn a_record_that_is_not_reproduced_fails_and_is_kept() {
    let scratch = Sandbox::new();
    scratch.run_successfully(&format!("{TRAIN} --out run"));
    let mut record: Value = serde_json::from_slice(&scratch.read_file("run/result.json")).unwrap();
    record["metrics"]["accuracy"] = 0.001.into();
    scratch.write_file("run/result.json", &record.to_string());
    scratch.assert_failure("run run/result.json", 1, "metrics.accuracy was 0.001 and is 0.");
    scratch.assert_failure("run run/result.json --out run", 1, "holds other results");
    assert_eq!(scratch.read_text("run/result.json"), record.to_string());

    scratch.assert_failure("run run/result.json --seed 1", 2, "--seed is for a grid");
    record["settings"]["model"] = "Net".into();
    scratch.write_file("python.json", &record.to_string());
    scratch.assert_failure("run python.json", 2, "ingraft.repeat(record, model=...)");
    for content in ["", "[]", "{\"format\": 1}", "{\"record\": null}"] {
        scratch.write_file("invalid.json", content);
        scratch.assert_failure("run invalid.json", 1, "invalid.json: is not the record of a run");
    }
}

#[test]
fn the_cell_of_a_grid_repeats() {
    let scratch = Sandbox::new();
    scratch.write_file("grid.toml", "[settings]\ngraph = 'g.npz'\ncommand = 'train'\nepochs = 1\n");
    scratch.run_successfully("run grid.toml --out grid");
    let cell = &scratch.list_directory("grid/cells")[0];
    scratch.run_successfully(&format!("run grid/cells/{cell} --out cell"));
    assert!(scratch.list_directory("cell").contains(&"encoder.safetensors".to_owned()));
}

#[test]
fn two_audits_are_compared_without_replacing_a_file() {
    let scratch = Sandbox::new();
    let audit = format!("{AUDIT} --width 32 --epochs 20 --attack-epochs 5");
    scratch.run_successfully(&format!("{audit} --out old"));
    scratch.run_command(&format!("{audit} --max-asr 1 --out new"));
    let out = scratch.run_successfully("report old new/result.json --out changes");
    assert!(out.contains("verdicts changed") && out.contains("\nmax_asr "), "{out}");
    assert_eq!(scratch.list_directory("changes"), ["junit.xml", "report.html", "summary.md"]);
    let json: Value =
        serde_json::from_str(&scratch.run_successfully("report old old --json")).unwrap();
    assert!(json["verdicts"].as_array().unwrap().iter().all(|row| row["change"] == "unchanged"));

    scratch.assert_failure("report old new --out new", 1, "exists already");
    scratch.assert_failure("report old new/scan", 2, "only audits can be compared");
    scratch.run_successfully("report old");
    scratch.write_file("old/summary.md", "user content");
    scratch.assert_failure("report old", 1, "summary.md");
    scratch.assert_failure(&format!("{audit} --out old"), 1, "summary.md");
    scratch.write_file("junit.xml", "user content");
    scratch.assert_failure(&format!("{audit} --out ."), 1, "junit.xml");
}

#[test]
fn completions_and_man_pages_have_the_flags() {
    let scratch = Sandbox::new();
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        assert!(scratch.run_successfully(&format!("completions {shell}")).contains("max-asr"));
    }
    assert!(scratch.run_successfully("man").contains("ingraft\\-audit"));
    let page = scratch.run_successfully("man data info");
    assert!(page.contains("\\-\\-id\\-column") && !page.contains("\\-\\-max\\-asr"), "{page}");
    scratch.assert_failure("man data delete", 2, "no command is called \"data delete\"");
}
