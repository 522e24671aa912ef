mod files;
mod kafka;
mod layers;
mod manual;
mod profiles;
mod topics;
mod values;

use super::{Settings, Sources, load};

fn load_set(assignments: &[&str]) -> Result<Settings, String> {
    load_from(Sources {
        assignments: assignments.iter().map(|&text| text.to_owned()).collect(),
        ..Sources::default()
    })
}

fn load_file(name: &str, content: impl AsRef<[u8]>) -> Result<Settings, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(name);
    std::fs::write(&path, content).unwrap();
    load_from(Sources {
        file: Some(path),
        ..Sources::default()
    })
}

fn load_from(sources: Sources) -> Result<Settings, String> {
    (load(&sources).map(|loaded| loaded.settings)).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, impl ToString>, parts: &[&str]) {
    let message = result.map_err(|error| error.to_string()).unwrap_err();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}

fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
