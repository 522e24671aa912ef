//! DescribeClientQuotas v0-1.

use super::{error_of, invalid_request};
use crate::auth::quota::{Entity, Rates, Scope};
use crate::controller::ApiError;
use crate::kafka::context::Context;
use crate::wire::messages::*;

pub(super) const USER: &str = "user";
pub(super) const CLIENT: &str = "client-id";
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

fn scopes(entity: &Entity) -> [(&'static str, &Scope); 2] {
    [(USER, &entity.user), (CLIENT, &entity.client)]
}

fn matches(request: &DescribeClientQuotasRequest, entity: &Entity) -> bool {
    let is_met = |asked: &QuotaComponent| {
        let mut own = scopes(entity).into_iter();
        match (
            own.find(|(kind, _)| *kind == asked.entity_type),
            asked.match_type,
        ) {
            (Some((_, Scope::Named(name))), EXACT) => asked._match.as_ref() == Some(name),
            (Some((_, Scope::Default)), DEFAULT | ANY) | (Some((_, Scope::Named(_))), ANY) => true,
            _ => false,
        }
    };
    let said = scopes(entity)
        .into_iter()
        .filter(|(_, it)| **it != Scope::Omitted);
    request.components.iter().all(is_met)
        && (!request.strict || said.count() == request.components.len())
}

fn check(components: &[QuotaComponent]) -> Result<(), ApiError> {
    // Kafka's tool asks about `ip` too, which has no quotas here.
    let is_known = |it: &QuotaComponent| {
        [USER, CLIENT, "ip"].contains(&&it.entity_type[..])
            && (EXACT..=ANY).contains(&it.match_type)
    };
    (components.len() <= 2 && components.iter().all(is_known))
        .then_some(())
        .ok_or_else(|| invalid_request("A filter names a user, a client-id or both."))
}

fn describe((entity, rates): (&Entity, &Rates)) -> DescribedQuota {
    let part = |(kind, scope): (&str, &Scope)| {
        let entity_name = match scope {
            Scope::Omitted => return None,
            Scope::Default => None,
            Scope::Named(name) => Some(name.clone()),
        };
        let entity_type = kind.to_owned();
        Some(QuotaEntity {
            entity_type,
            entity_name,
        })
    };
    let values = rates.iter().map(|(direction, rate)| QuotaValue {
        key: direction.key().to_owned(),
        value: *rate as f64,
    });
    DescribedQuota {
        entity: scopes(entity).into_iter().filter_map(part).collect(),
        values: values.collect(),
    }
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DescribeClientQuotasRequest,
    _: i16,
) -> DescribeClientQuotasResponse {
    let (checked, view) = (check(&request.components), context.shard.view());
    let (error_code, error_message) = error_of(&checked);
    let quotas =
        (view.image.security.quotas.iter()).filter(|(entity, _)| matches(&request, entity));
    DescribeClientQuotasResponse {
        error_code,
        error_message,
        entries: checked.ok().map(|()| quotas.map(describe).collect()),
        ..Default::default()
    }
}
