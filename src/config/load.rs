//! Layers the profile, the config file, the environment and the command line over the defaults.
//!
//! Every value is checked, even one that a later layer replaces.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::error::quoted;
use super::names::Name;
use super::{ConfigError, Settings, file, profile};

const VARIABLE_PREFIX: &str = "RINGMILL_";
const FILE_VARIABLE: &str = "RINGMILL_CONFIG";
const PROFILE_VARIABLE: &str = "RINGMILL_PROFILE";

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
}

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
    let mut ignored = Vec::new();
    let layers = [
        profile.map(from_profile).transpose()?.unwrap_or_default(),
        path.map(from_file).transpose()?.unwrap_or_default(),
        from_environment(&sources.environment, &mut ignored)?,
        (sources.assignments.iter())
            .map(|assignment| from_assignment(assignment))
            .collect::<Result<_, _>>()?,
        (sources.flags.iter())
            .map(|(flag, value)| Given::new((*flag).to_owned(), flag.trim_matches('-'), value))
            .collect::<Result<_, _>>()?,
    ];
    let mut settings = Settings::default();
    for mut layer in layers {
        // As in Kafka, milliseconds beat minutes and minutes beat hours, in whatever order.
        layer.sort_by_key(|given| Reverse(given.name.scale));
        for Given { place, name, value } in layer {
            (name.set(&mut settings, &value)).map_err(|error| error.at(place))?;
        }
    }
    settings.check()?;
    Ok(Loaded { settings, ignored })
}

fn from_profile(choice: &Path) -> Result<Vec<Given>, ConfigError> {
    let layer = from_entries(choice, profile::read(choice)?)?;
    match layer
        .iter()
        .find(|given| !profile::TUNABLE_KEYS.contains(&given.name.key()))
    {
        None => Ok(layer),
        Some(Given { name, place, .. }) => {
            let why = format!(
                "{} is not for tuning; set it in the config file",
                name.spelling
            );
            Err(ConfigError(why).at(place))
        }
    }
}

fn from_file(path: &Path) -> Result<Vec<Given>, ConfigError> {
    from_entries(path, file::read(path)?)
}

fn from_entries(path: &Path, entries: Vec<file::Entry>) -> Result<Vec<Given>, ConfigError> {
    let mut lines = BTreeMap::new();
    let mut layer = Vec::new();
    for entry in entries {
        let given = Given::new(file::place(path, entry.line), &entry.key, &entry.value)?;
        if let Some(first) = lines.insert((given.name.key(), given.name.scale), entry.line) {
            let why = format!("{} is already set on line {first}", given.name.spelling);
            return Err(ConfigError(why).at(given.place));
        }
        layer.push(given);
    }
    Ok(layer)
}

fn from_environment(
    environment: &BTreeMap<OsString, OsString>,
    ignored: &mut Vec<ConfigError>,
) -> Result<Vec<Given>, ConfigError> {
    let mut layer = Vec::new();
    for (variable, value) in environment {
        let variable = variable.to_string_lossy();
        // Compose files and unit files write an unset variable as an empty one.
        let key = (variable.strip_prefix(VARIABLE_PREFIX)).filter(|_| {
            variable != FILE_VARIABLE && variable != PROFILE_VARIABLE && !value.is_empty()
        });
        let Some(key) = key else { continue };
        let place = variable.escape_debug().to_string();
        // An environment file saved on Windows leaves a carriage return on each value.
        match Given::new(place, key, value.to_string_lossy().trim_end_matches('\r')) {
            Ok(given) if value.to_str().is_some() => layer.push(given),
            Ok(given) => return Err(ConfigError("the value is not UTF-8".into()).at(given.place)),
            Err(unknown) => ignored.push(unknown),
        }
    }
    Ok(layer)
}

fn from_assignment(assignment: &str) -> Result<Given, ConfigError> {
    let (key, value) = assignment.split_once('=').ok_or_else(|| {
        ConfigError(format!("expected KEY=VALUE, not {}", quoted(assignment))).at("--set")
    })?;
    Given::new("--set".to_owned(), key, value.trim())
}
