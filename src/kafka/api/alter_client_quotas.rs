//! AlterClientQuotas v0-1.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::describe_client_quotas::{CLIENT, IP, USER};
use super::{error_of, invalid_request};
use crate::auth::NAME_BYTES_MAX;
use crate::auth::quota::{Entity, QuotaType, Scope};
use crate::controller::{ApiError, SecurityChange, require_v2};
use crate::kafka::context::Context;
use crate::wire::messages::*;

const SCOPES: &str = "A quota is for a user, a client-id or both, or for an ip.";

type Edits = BTreeMap<QuotaType, Option<u64>>;

fn parse_edits(asked: &QuotaAlteration, types: &[QuotaType]) -> Result<Edits, ApiError> {
    let mut edits = Edits::new();
    for op in &asked.ops {
        let Some(&kind) = types.iter().find(|it| it.key() == op.key) else {
            let keys = Vec::from_iter(types.iter().map(|it| it.key())).join(", ");
            return Err(invalid_request(format!(
                "The quotas of this entity are {keys}."
            )));
        };
        let rate = op.value * kind.unit() as f64;
        let is_valid = rate >= 1.0 && rate.is_finite() && (kind.unit() > 1 || rate.fract() == 0.0);
        if !op.remove && !is_valid {
            return Err(invalid_request(
                "A rate is above 0. One of bytes or connections is a whole number.",
            ));
        }
        if edits
            .insert(kind, (!op.remove).then_some(rate.round() as u64))
            .is_some()
        {
            return Err(invalid_request("A quota is listed twice."));
        }
    }
    Ok(edits)
}

fn parse_entity(parts: &[QuotaEntity]) -> Result<Entity, &'static str> {
    let mut entity = Entity::default();
    for part in parts {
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
    (entity != Entity::default())
        .then_some(entity)
        .ok_or(SCOPES)
}

fn parse(context: &Context<'_>, asked: &QuotaAlteration) -> Result<SecurityChange, ApiError> {
    let image = &context.shard.view().image;
    let upgraded = require_v2(image.metadata_version);
    if let [
        QuotaEntity {
            entity_type,
            entity_name,
        },
    ] = &asked.entity[..]
        && entity_type == IP
    {
        let address = entity_name
            .as_deref()
            .map(|it| it.parse().map(|it: IpAddr| it.to_canonical()));
        let address = address
            .transpose()
            .map_err(|_| invalid_request("An ip is an IP address."))?;
        let edit = parse_edits(asked, &[QuotaType::ConnectionCreation])?
            .into_values()
            .next();
        let rate = edit.unwrap_or(image.security.connection_quotas.get(&address).copied());
        return upgraded.map(|()| SecurityChange::ConnectionQuota(address, rate));
    }
    let entity = parse_entity(&asked.entity).map_err(invalid_request)?;
    let mut edits = parse_edits(asked, &QuotaType::OF_CLIENTS)?;
    // The first release has only byte rates, so there is no other quota to remove.
    if let Err(refusal) = upgraded
        && edits
            .split_off(&QuotaType::Request)
            .values()
            .any(Option::is_some)
    {
        return Err(refusal);
    }
    Ok(SecurityChange::Quota(entity, edits))
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: AlterClientQuotasRequest,
    _: i16,
) -> AlterClientQuotasResponse {
    let changes = request.entries.iter().map(|it| parse(context, it));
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
