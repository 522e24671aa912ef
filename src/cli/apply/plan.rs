//! The changes that take a cluster to what a file says. No I/O.

use std::collections::BTreeMap;

use super::file::{Acl, State, Topic};
use crate::cli::quota::{ENTITY_TYPES, name_in};
use crate::client::{ConfigEdits, Entity, QuotaEdits};

/// One line of the plan.
pub(super) struct Step {
    pub(super) action: &'static str,
    pub(super) kind: &'static str,
    pub(super) name: String,
    pub(super) change: String,
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) steps: Vec<Step>,
    /// What only the cluster has, and keeps.
    pub(super) kept: Vec<Step>,
    pub(super) refusals: Vec<String>,
    pub(super) new_topics: Vec<(String, Topic)>,
    pub(super) configs: Vec<(String, ConfigEdits)>,
    pub(super) partitions: Vec<(String, i32)>,
    pub(super) replicas: Vec<(String, i16)>,
    pub(super) deleted_topics: Vec<String>,
    pub(super) new_acls: Vec<Acl>,
    pub(super) deleted_acls: Vec<Acl>,
    pub(super) quotas: Vec<(Entity, QuotaEdits)>,
    deletes: bool,
}

impl Plan {
    /// With `deletes`, what only the cluster has is deleted, of the kinds that the file mentions.
    pub(super) fn of(now: State, wanted: State, deletes: bool) -> Self {
        let mut plan = Self {
            deletes,
            ..Self::default()
        };
        if let Some((now, wanted)) = now.topics.zip(wanted.topics) {
            for (name, topic) in &wanted {
                plan.add_topic(name, now.get(name), topic);
            }
            for name in now.into_keys().filter(|it| !wanted.contains_key(it)) {
                if plan.may_delete("topic", &name, "with all its records".into()) {
                    plan.deleted_topics.push(name);
                }
            }
        }
        if let Some((now, wanted)) = now.acls.zip(wanted.acls) {
            for acl in wanted.difference(&now) {
                let (name, change) = acl.describe();
                plan.step("create", "acl", &name, change);
                plan.new_acls.push(acl.clone());
            }
            for acl in now.difference(&wanted) {
                let (name, change) = acl.describe();
                if plan.may_delete("acl", &name, change) {
                    plan.deleted_acls.push(acl.clone());
                }
            }
        }
        if let Some((now, mut wanted)) = now.quotas.zip(wanted.quotas) {
            now.keys()
                .for_each(|entity| _ = wanted.entry(entity.clone()).or_default());
            for (entity, values) in wanted {
                let name = Vec::from_iter(
                    ENTITY_TYPES
                        .iter()
                        .filter_map(|kind| Some(format!("{kind} {}", name_in(&entity, kind)?))),
                )
                .join(", ");
                let edits = plan.edits(
                    ("quota", &name),
                    now.get(&entity).unwrap_or(&BTreeMap::new()),
                    &values,
                );
                plan.quotas
                    .extend((!edits.is_empty()).then_some((entity, edits)));
            }
        }
        plan
    }

    fn step(&mut self, action: &'static str, kind: &'static str, name: &str, change: String) {
        self.steps.push(Step {
            action,
            kind,
            name: name.to_owned(),
            change,
        });
    }

    fn may_delete(&mut self, kind: &'static str, name: &str, change: String) -> bool {
        let list = if self.deletes {
            &mut self.steps
        } else {
            &mut self.kept
        };
        list.push(Step {
            action: "delete",
            kind,
            name: name.to_owned(),
            change,
        });
        self.deletes
    }

    fn edits<T: Clone + PartialEq + ToString>(
        &mut self,
        (kind, name): (&'static str, &str),
        now: &BTreeMap<String, T>,
        wanted: &BTreeMap<String, T>,
    ) -> BTreeMap<String, Option<T>> {
        let mut edits = BTreeMap::new();
        for (key, value) in wanted
            .iter()
            .filter(|(key, value)| now.get(*key) != Some(value))
        {
            let before = now.get(key).map_or("unset".to_owned(), T::to_string);
            self.step(
                "alter",
                kind,
                name,
                format!("{key}: {before} -> {}", value.to_string()),
            );
            edits.insert(key.clone(), Some(value.clone()));
        }
        for (key, value) in now.iter().filter(|(key, _)| !wanted.contains_key(*key)) {
            if self.may_delete(kind, name, format!("{key}: {} -> unset", value.to_string())) {
                edits.insert(key.clone(), None);
            }
        }
        edits
    }

    fn add_topic(&mut self, name: &String, now: Option<&Topic>, wanted: &Topic) {
        let Some(now) = now else {
            let counts = [
                ("partitions", wanted.partitions),
                ("replicas", wanted.replicas.map(i32::from)),
            ];
            let counts = counts
                .into_iter()
                .filter_map(|(key, count)| Some(format!("{key}={}", count?)));
            let all = counts.chain(
                wanted
                    .config
                    .iter()
                    .map(|(key, value)| format!("{key}={value}")),
            );
            self.step("create", "topic", name, Vec::from_iter(all).join(" "));
            return self.new_topics.push((name.clone(), wanted.clone()));
        };
        match now.partitions.zip(wanted.partitions) {
            Some((now, wanted)) if wanted < now => {
                self.refusals.push(format!("topic {name:?} has {now} partitions, the file has {wanted}, and none can be removed"));
            }
            Some((now, wanted)) if wanted > now => {
                self.step(
                    "alter",
                    "topic",
                    name,
                    format!("partitions: {now} -> {wanted}"),
                );
                self.partitions.push((name.clone(), wanted));
            }
            _ => {}
        }
        if let Some((now, wanted)) = now
            .replicas
            .zip(wanted.replicas)
            .filter(|(now, wanted)| now != wanted)
        {
            self.step(
                "alter",
                "topic",
                name,
                format!("replicas: {now} -> {wanted}"),
            );
            self.replicas.push((name.clone(), wanted));
        }
        let edits = self.edits(("topic", name), &now.config, &wanted.config);
        self.configs
            .extend((!edits.is_empty()).then(|| (name.clone(), edits)));
    }
}
