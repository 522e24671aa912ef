//! AlterClientQuotas v0-1, for byte rates only.

use std::collections::BTreeMap;

use super::describe_client_quotas::{CLIENT, USER};
use super::{error_of, invalid_request};
use crate::auth::NAME_BYTES_MAX;
use crate::auth::quota::{Direction, Entity, Scope};
use crate::controller::SecurityChange;
use crate::kafka::context::Context;
use crate::wire::messages::*;

fn parse(asked: &QuotaAlteration) -> Result<SecurityChange, &'static str> {
    const SCOPES: &str = "A quota is for a user, a client-id or both.";
    let mut entity = Entity::default();
    for part in &asked.entity {
        let scope = match &part.entity_type[..] {
            USER if entity.user == Scope::Omitted => &mut entity.user,
            CLIENT if entity.client == Scope::Omitted => &mut entity.client,
            _ => return Err(SCOPES),
        };
        *scope = match &part.entity_name {
            None => Scope::Default,
            Some(name) if (1..=NAME_BYTES_MAX).contains(&name.len()) => Scope::Named(name.clone()),
            Some(_) => return Err("The names in a quota have 1 to 512 bytes."),
        };
    }
    let mut edits = BTreeMap::new();
    for op in &asked.ops {
        let direction = (Direction::ALL.into_iter().find(|it| it.key() == op.key))
            .ok_or("The quotas are producer_byte_rate and consumer_byte_rate.")?;
        if !op.remove && (op.value < 1.0 || op.value.fract() != 0.0) {
            return Err("A rate is a whole number of at least 1.");
        }
        if (edits.insert(direction, (!op.remove).then_some(op.value as u64))).is_some() {
            return Err("A quota is listed twice.");
        }
    }
    (entity != Entity::default())
        .then_some(SecurityChange::Quota(entity, edits))
        .ok_or(SCOPES)
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: AlterClientQuotasRequest,
    _: i16,
) -> AlterClientQuotasResponse {
    let changes = request
        .entries
        .iter()
        .map(|it| parse(it).map_err(invalid_request));
    let outcomes = (context.shard)
        .change_security(changes.collect(), request.validate_only)
        .await;
    let entries = request
        .entries
        .into_iter()
        .zip(outcomes)
        .map(|(asked, outcome)| {
            let (error_code, error_message) = error_of(&outcome);
            AlteredQuota {
                error_code,
                error_message,
                entity: asked.entity,
            }
        });
    AlterClientQuotasResponse {
        entries: entries.collect(),
        ..Default::default()
    }
}
