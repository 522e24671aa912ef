//! Layers the profile, the config file, the environment and the command line over the defaults.
//!
//! Every value is checked, even one that a later layer replaces, and all problems are reported
//! together.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::error::quoted;
use super::kafka::{self, KafkaFile, Requirement, Treatment};
use super::names::Name;
use super::{ConfigError, Settings, file, profile};

const VARIABLE_PREFIX: &str = "RINGMILL_";
const FILE_VARIABLE: &str = "RINGMILL_CONFIG";
const PROFILE_VARIABLE: &str = "RINGMILL_PROFILE";
/// For the command line's client, which may share the broker's environment.
const CLIENT_VARIABLES: [&str; 4] = [
    "RINGMILL_BOOTSTRAP",
    "RINGMILL_COMMAND_CONFIG",
    "RINGMILL_USER",
    "RINGMILL_PASSWORD",
];

/// The sources of settings, lowest precedence first.
#[derive(Debug, Default)]
pub struct Sources {
    /// A profile name or file. Defaults to `RINGMILL_PROFILE`.
    pub profile: Option<PathBuf>,
    /// The config file. Defaults to `RINGMILL_CONFIG`.
    pub file: Option<PathBuf>,
    pub environment: BTreeMap<OsString, OsString>,
    /// The `KEY=VALUE` of each `--set`, in order.
    pub assignments: Vec<String>,
    /// Flags that are named after their key, such as `--data-dir`, with their values.
    pub flags: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Loaded {
    pub settings: Settings,
    /// `RINGMILL_*` variables that name no setting. They are no error, because Kubernetes defines
    /// `RINGMILL_PORT` and others for a service of that name.
    pub ignored: Vec<ConfigError>,
    /// Kafka's settings in the config file that have no use here.
    pub not_needed: Vec<String>,
}

type Layer = Vec<Result<Given, ConfigError>>;

struct Given {
    place: String,
    name: Name,
    value: String,
}

impl Given {
    fn new(place: String, key: &str, value: &str) -> Result<Self, ConfigError> {
        let name = Name::find(key).map_err(|error| error.at(&place))?;
        let value = value.to_owned();
        Ok(Self { place, name, value })
    }
}

pub fn load(sources: &Sources) -> Result<Loaded, ConfigError> {
    let named_by = |variable: &str| {
        let value = sources.environment.get(&OsString::from(variable));
        value.filter(|path| !path.is_empty()).map(Path::new)
    };
    let profile = sources.profile.as_deref().or(named_by(PROFILE_VARIABLE));
    let path = sources.file.as_deref().or(named_by(FILE_VARIABLE));
    let (mut ignored, mut kafka) = (Vec::new(), KafkaOnly::default());
    let above_file: [Layer; 3] = [
        from_environment(&sources.environment, &mut ignored),
        (sources.assignments.iter())
            .map(|assignment| from_assignment(assignment))
            .collect(),
        (sources.flags.iter())
            .map(|(flag, value)| Given::new((*flag).to_owned(), flag.trim_matches('-'), value))
            .collect(),
    ];
    let is_auth_given = above_file
        .iter()
        .flatten()
        .flatten()
        .any(|it| it.name.key() == "auth");
    let files = [
        profile.map(from_profile).transpose()?,
        path.map(|path| {
            file::read(path).map(|entries| from_file(path, entries, is_auth_given, &mut kafka))
        })
        .transpose()?,
    ];
    let (mut settings, mut problems) = (Settings::default(), Vec::new());
    for mut layer in files.into_iter().flatten().chain(above_file) {
        // As in Kafka, milliseconds beat minutes and minutes beat hours, in whatever order.
        layer.sort_by_key(|given| Reverse(given.as_ref().map_or(1, |it| it.name.scale)));
        let mut set = |Given { place, name, value }| {
            name.set(&mut settings, &value)
                .map_err(|error| error.at(place))
        };
        problems.extend(
            layer
                .into_iter()
                .filter_map(|it| it.and_then(&mut set).err()),
        );
    }
    for (subject, requirement) in kafka.requirements {
        problems.extend(requirement(&settings).map(|why| ConfigError(format!("{subject}: {why}"))));
    }
    // A value that was refused would make other settings seem to conflict.
    if problems.is_empty() {
        problems.extend(settings.check().err());
    }
    ConfigError::all(problems)?;
    Ok(Loaded {
        settings,
        ignored,
        not_needed: kafka.not_needed,
    })
}

fn from_profile(choice: &Path) -> Result<Layer, ConfigError> {
    let tunable = |given: Given| match profile::TUNABLE_KEYS.contains(&given.name.key()) {
        true => Ok(given),
        false => {
            let why = format!(
                "{} is not for tuning; set it in the config file",
                given.name.spelling
            );
            Err(ConfigError(why).at(given.place))
        }
    };
    let layer = from_entries(choice, profile::read(choice)?);
    Ok(layer.into_iter().map(|it| it.and_then(tunable)).collect())
}

/// The config file's settings that only Kafka has.
#[derive(Default)]
struct KafkaOnly {
    not_needed: Vec<String>,
    requirements: Vec<(String, Requirement)>,
}

pub(crate) fn fuzz(text: &str) {
    let (path, mut settings) = (Path::new("server.properties"), Settings::default());
    let entries = file::parse(path, text).unwrap_or_default();
    for given in from_file(path, entries, false, &mut KafkaOnly::default())
        .into_iter()
        .flatten()
    {
        let _ = given.name.set(&mut settings, &given.value);
    }
    if let Ok(rules) = Name::find("ssl.principal.mapping.rules") {
        let _ = rules.set(&mut settings, text);
    }
    let _ = (settings.check(), settings.principal_rules.apply(text));
}

fn from_file(
    path: &Path,
    entries: Vec<file::Entry>,
    is_auth_given: bool,
    found: &mut KafkaOnly,
) -> Layer {
    let is_auth_given =
        is_auth_given || entries.iter().any(|it| it.key.eq_ignore_ascii_case("auth"));
    let (mut ours, mut translated, mut refusals) = (Vec::new(), Vec::new(), Vec::new());
    for entry in &entries {
        let (key, line) = (entry.key.to_ascii_lowercase(), entry.line);
        let treatment = KafkaFile(&entries)
            .translate(&key, &entry.value, is_auth_given)
            .or_else(|| {
                Name::find(&key)
                    .err()
                    .and_then(|_| kafka::otherwise(&key, &entry.value))
            });
        // Never the value, which may be a password.
        let subject = format!(
            "{}: {} cannot be honoured",
            file::place(path, line),
            quoted(&entry.key)
        );
        match treatment {
            None => ours.push(entry.clone()),
            Some(Treatment::Translated(settings)) => {
                translated.extend(settings.into_iter().map(|(key, value)| file::Entry {
                    line,
                    key: key.to_owned(),
                    value,
                }));
            }
            Some(Treatment::Refused(why)) => {
                refusals.push(Err(ConfigError(format!("{subject}: {why}"))))
            }
            Some(Treatment::Requires(requirement)) => {
                found.requirements.push((subject, requirement))
            }
            Some(Treatment::NotNeeded) => found.not_needed.push(key),
            Some(Treatment::NotNeededIf(requirement)) => {
                found.not_needed.push(key);
                found.requirements.push((subject, requirement));
            }
        }
    }
    // A line that repeats what a translation says is no conflict.
    translated.retain(|it| {
        !ours
            .iter()
            .any(|own| (&own.key, &own.value) == (&it.key, &it.value))
    });
    ours.extend(translated);
    ours.sort_by_key(|it| it.line);
    from_entries(path, ours)
        .into_iter()
        .chain(refusals)
        .collect()
}

fn from_entries(path: &Path, entries: Vec<file::Entry>) -> Layer {
    let mut lines = BTreeMap::new();
    let given = |entry: file::Entry| {
        let given = Given::new(file::place(path, entry.line), &entry.key, &entry.value)?;
        if let Some(first) = lines.insert((given.name.key(), given.name.scale), entry.line) {
            let why = format!("{} is already set on line {first}", given.name.spelling);
            return Err(ConfigError(why).at(given.place));
        }
        Ok(given)
    };
    entries.into_iter().map(given).collect()
}

fn from_environment(
    environment: &BTreeMap<OsString, OsString>,
    ignored: &mut Vec<ConfigError>,
) -> Layer {
    let mut layer = Vec::new();
    for (variable, value) in environment {
        let variable = variable.to_string_lossy();
        // Compose files and unit files write an unset variable as an empty one.
        let key = (variable.strip_prefix(VARIABLE_PREFIX)).filter(|_| {
            ![FILE_VARIABLE, PROFILE_VARIABLE]
                .iter()
                .chain(&CLIENT_VARIABLES)
                .any(|it| *it == variable)
                && !value.is_empty()
        });
        let Some(key) = key else { continue };
        let place = variable.escape_debug().to_string();
        // An environment file saved on Windows leaves a carriage return on each value.
        match Given::new(place, key, value.to_string_lossy().trim_end_matches('\r')) {
            Ok(given) if value.to_str().is_some() => layer.push(Ok(given)),
            Ok(given) => layer.push(Err(
                ConfigError("the value is not UTF-8".into()).at(given.place)
            )),
            Err(unknown) => ignored.push(unknown),
        }
    }
    layer
}

fn from_assignment(assignment: &str) -> Result<Given, ConfigError> {
    let (key, value) = assignment.split_once('=').ok_or_else(|| {
        ConfigError(format!("expected KEY=VALUE, not {}", quoted(assignment))).at("--set")
    })?;
    Given::new("--set".to_owned(), key, value.trim())
}
