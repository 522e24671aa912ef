//! Quotas.

use std::collections::BTreeMap;

use super::{Client, Error, Result};
use crate::wire::messages::*;

/// By the type of each part, its name, or `None` for the default.
pub(crate) type Entity = BTreeMap<String, Option<String>>;

/// By entity, and then by key.
pub(crate) type Quotas = BTreeMap<Entity, BTreeMap<String, f64>>;

/// `None` removes a quota.
pub(crate) type QuotaEdits = BTreeMap<String, Option<f64>>;

impl Client {
    pub(crate) fn quotas(&mut self) -> Result<Quotas> {
        let mut quotas = Quotas::new();
        for request in crate::admin::describe_all_quotas() {
            let entries = self.retrying(|it| {
                let reply = it.call_any(&request)?;
                Error::check(reply.error_code, reply.error_message, || {
                    "list the quotas".into()
                })
                .map(|()| reply.entries)
            })?;
            quotas.extend(entries.into_iter().flatten().map(|it| {
                let entity = it
                    .entity
                    .into_iter()
                    .map(|it| (it.entity_type, it.entity_name));
                (
                    entity.collect(),
                    it.values.into_iter().map(|it| (it.key, it.value)).collect(),
                )
            }));
        }
        Ok(quotas)
    }

    pub(crate) fn alter_quotas(
        &mut self,
        edits: &[(Entity, QuotaEdits)],
        validate_only: bool,
    ) -> Result<()> {
        let alteration =
            |(entity, edits): &(Entity, QuotaEdits)| QuotaAlteration {
                entity: Vec::from_iter(entity.clone().into_iter().map(
                    |(entity_type, entity_name)| QuotaEntity {
                        entity_type,
                        entity_name,
                    },
                )),
                ops: Vec::from_iter(edits.iter().map(|(key, value)| QuotaOp {
                    key: key.clone(),
                    value: value.unwrap_or(0.0),
                    remove: value.is_none(),
                })),
            };
        let request = AlterClientQuotasRequest {
            entries: edits.iter().map(alteration).collect(),
            validate_only,
        };
        self.retrying(|it| {
            it.call_controller(&request)?
                .entries
                .into_iter()
                .try_for_each(|it| {
                    let names = it.entity.iter().map(|it| {
                        format!(
                            "{} {}",
                            it.entity_type,
                            it.entity_name.as_deref().unwrap_or("*")
                        )
                    });
                    Error::check(it.error_code, it.error_message, || {
                        format!("alter the quotas of {}", Vec::from_iter(names).join(", "))
                    })
                })
        })
    }
}
