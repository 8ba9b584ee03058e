//! Every form of the report, on profiles whose names are hostile.

use std::process::Command;

use tremula_report::{
    Cycles, Hardware, Host, LiveVariable, Memory, PlanReport, Profile, ProgramProfile, Step,
    TileBytes, Tiles,
};

const NAME: &str =
    "\"'></title></pre><img src=x onerror=alert(1)><script>1</script>\u{1b}[2J\n../é&lt;";

/// A profile of a CPU, and one of tiles that overflow.
fn profiles(steps: usize, tiles: usize) -> [Profile; 2] {
    let host = Host {
        description: NAME.into(),
        threads: 2,
        peak_flops: 1e11,
        memory_bandwidth: 1e10,
    };
    let tile = TileBytes {
        code: 100,
        always_live: 600,
        temporary: 400,
        gaps: 50,
    };
    let tiles = Tiles {
        chips: 1,
        bytes_per_tile: 1024,
        clock_hz: 1e9,
        usage: vec![tile; tiles],
        ..Tiles::default()
    };
    let on_tiles = Cycles {
        sync: 100,
        exchange: 300,
        compute: 600,
        ..Cycles::default()
    };
    [
        (Hardware::Host(host), Cycles::default()),
        (Hardware::Tiles(tiles), on_tiles),
    ]
    .map(|(hardware, cycles)| {
        let step = |index: usize| Step {
            name: format!("{NAME}{index}"),
            kind: NAME.into(),
            executions: 1,
            seconds: 1e-6,
            cycles,
            flops: 50_000,
            bytes: 1000,
            live_bytes: 1100,
            active_tiles: 1,
            plans: 0..usize::from(index == 0) * 2,
        };
        Profile {
            device: NAME.into(),
            hardware,
            programs: vec![ProgramProfile {
                runs: 1,
                steps: (0..steps).map(step).collect(),
            }],
            plans: vec![
                PlanReport {
                    name: NAME.into(),
                    text: NAME.into()
                };
                2
            ],
            memory: Memory {
                parts: vec![(NAME.into(), 1100)],
                largest: vec![LiveVariable {
                    name: NAME.into(),
                    bytes: 600,
                }],
            },
            warnings: vec![NAME.into()],
        }
    })
}

#[test]
fn names_stay_text() {
    for profile in profiles(3, 4) {
        let page = profile.html();
        assert!(!page.contains("<img") && !page.contains("<script") && !page.contains("\"'>"));
        assert!(!profile.to_string().contains('\u{1b}'));
        let trace: serde_json::Value = serde_json::from_str(&profile.chrome_trace()).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        assert!(
            events
                .iter()
                .any(|event| event["name"] == format!("{NAME}2"))
        );
    }
}

#[test]
fn the_trace_lays_the_phases_end_to_end() {
    let trace: serde_json::Value = serde_json::from_str(&profiles(2, 4)[1].chrome_trace()).unwrap();
    let spans = trace["traceEvents"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|event| event["ph"] == "X");
    let starts: Vec<_> = spans
        .map(|span| (span["ts"].as_f64().unwrap() * 1e3).round())
        .collect();
    assert_eq!(starts, [0.0, 100.0, 400.0, 1000.0, 1100.0, 1400.0]);
}

#[test]
fn the_summary_has_the_figures() {
    let [host, tiles] = profiles(2, 4).map(|profile| profile.to_string());
    assert!(
        host.contains("50 GFLOP/s") && host.contains("50.0%"),
        "{host}"
    );
    assert!(
        tiles.contains("1,150 of 1,024 bytes")
            && tiles.contains("4 tiles overflow")
            && tiles.contains("2,000"),
        "{tiles}"
    );
}

#[test]
fn a_page_is_sound_and_bounded_at_any_size() {
    for profile in [(0, 1), (1, 1), (20_000, 100_000)]
        .into_iter()
        .flat_map(|(steps, tiles)| profiles(steps, tiles))
    {
        let page = profile.html();
        assert!(page.len() < 6 << 20, "{}", page.len());
        assert!(!page.contains("NaN") && !page.contains("inf"));
    }
}

#[test]
fn a_file_that_cannot_be_written_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let error =
        tremula_report::write_file(&folder.path().join("absent/page.html"), "").unwrap_err();
    assert!(error.to_string().contains("page.html"));
    profiles(1, 1)[0]
        .write_folder(&folder.path().join("é é"))
        .unwrap();
    assert_eq!(folder.path().join("é é").read_dir().unwrap().count(), 4);
}

#[test]
#[ignore = "needs chromium on the PATH"]
fn chromium_finds_every_part_and_no_markup_from_names() {
    for (profile, chart) in profiles(3, 4)
        .iter()
        .zip(["Speed against operations per byte", "Memory by tile"])
    {
        let folder = tempfile::tempdir().unwrap();
        profile.write_folder(folder.path()).unwrap();
        let mut chromium = Command::new("chromium");
        chromium.args([
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-sync",
        ]);
        chromium.args([
            "--disable-background-networking",
            "--disable-component-update",
            "--dump-dom",
        ]);
        // Chromium's sandbox does not start for root.
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::uid(&folder.path().metadata().unwrap()) == 0 {
            chromium.arg("--no-sandbox");
        }
        chromium.arg(format!(
            "--user-data-dir={}",
            folder.path().join("browser").display()
        ));
        let output = chromium
            .arg(folder.path().join("report.html"))
            .output()
            .unwrap();
        let document = String::from_utf8(output.stdout).unwrap();
        for label in ["Timeline", chart, "Memory by step"] {
            assert!(
                document.contains(&format!("aria-label=\"{label}\"")),
                "{label}"
            );
        }
        assert!(document.contains("href=\"#step2\"") && document.contains("id=\"step2\""));
        assert!(document.contains("<pre>\"'&gt;&lt;/title&gt;&lt;/pre&gt;&lt;img"));
        assert!(!document.contains("<img src=\"x\""));
    }
}
