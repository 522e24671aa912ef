//! Checks that imports point down the table of modules in `docs/architecture.md`.

use std::fs;
use std::path::{Path, PathBuf};

const ARCHITECTURE: &str = include_str!("../docs/architecture.md");
/// These serve tests, and may import anything.
const EXEMPT: [&str; 6] = ["fuzzing", "layers", "lib", "main", "planted", "simulation"];

fn modules_from_the_top() -> Vec<&'static str> {
    let (_, table) = ARCHITECTURE.split_once("| Module |").unwrap();
    let rows = table.lines().take_while(|line| !line.is_empty());
    let first_cells = rows.filter_map(|row| row.split('|').nth(1));
    (first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2))).collect()
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        _ if path.file_stem().is_some_and(|it| it == "tests") => Vec::new(),
        Ok(entries) => entries.flat_map(|it| sources(it.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(
            path.extension()
                .is_some_and(|it| it == "rs")
                .then_some(path),
        ),
    }
}

#[test]
fn imports_point_down() {
    let modules = modules_from_the_top();
    let rank = |name: &str| modules.iter().position(|it| *it == name);
    let mut upward = Vec::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if EXEMPT.contains(&&*name) {
            continue;
        }
        let own = rank(&name).unwrap_or_else(|| panic!("the table lacks `{name}`"));
        for file in sources(path) {
            let text = fs::read_to_string(&file).unwrap();
            let code = text.split("\nmod tests {").next().unwrap().lines();
            let code = code.filter(|line| !line.trim_start().starts_with("//"));
            for path in code.flat_map(|line| line.split("crate::").skip(1)) {
                let is_upward = |item: &str| {
                    let target = item
                        .trim()
                        .split(|it: char| !it.is_ascii_lowercase())
                        .next();
                    target != Some("planted") && target.and_then(rank).is_none_or(|it| it < own)
                };
                let items = path
                    .strip_prefix('{')
                    .map_or(vec![path], |it| it.split(',').collect());
                if items.into_iter().any(is_upward) {
                    upward.push(format!("{}: crate::{path}", file.display()));
                }
            }
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}
