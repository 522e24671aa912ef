//! DescribeClientQuotas v0-1.

use super::{error_of, invalid_request};
use crate::auth::quota::{QuotaType, Rates, Scope};
use crate::controller::ApiError;
use crate::kafka::context::Context;
use crate::wire::messages::*;

pub(super) const USER: &str = "user";
pub(super) const CLIENT: &str = "client-id";
pub(super) const IP: &str = "ip";
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

/// Each part of an entity, with its type.
type Scopes<'a> = [(&'static str, &'a Scope)];

fn matches(request: &DescribeClientQuotasRequest, scopes: &Scopes<'_>) -> bool {
    let is_met = |asked: &QuotaComponent| {
        let mut own = scopes.iter().copied();
        match (
            own.find(|(kind, _)| *kind == asked.entity_type),
            asked.match_type,
        ) {
            (Some((_, Scope::Named(name))), EXACT) => asked._match.as_ref() == Some(name),
            (Some((_, Scope::Default)), DEFAULT | ANY) | (Some((_, Scope::Named(_))), ANY) => true,
            _ => false,
        }
    };
    let said = scopes.iter().filter(|(_, it)| **it != Scope::Omitted);
    request.components.iter().all(is_met)
        && (!request.strict || said.count() == request.components.len())
}

fn check(components: &[QuotaComponent]) -> Result<(), ApiError> {
    let is_known = |it: &QuotaComponent| {
        [USER, CLIENT, IP].contains(&&it.entity_type[..]) && (EXACT..=ANY).contains(&it.match_type)
    };
    (components.len() <= 2 && components.iter().all(is_known))
        .then_some(())
        .ok_or_else(|| invalid_request("A filter names a user, a client-id or both, or an ip."))
}

fn describe(scopes: &Scopes<'_>, rates: &Rates) -> DescribedQuota {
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
    let values = rates.iter().map(|(kind, rate)| QuotaValue {
        key: kind.key().to_owned(),
        value: *rate as f64 / kind.unit() as f64,
    });
    DescribedQuota {
        entity: scopes.iter().copied().filter_map(part).collect(),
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
    let found = |scopes: &Scopes<'_>, rates: &Rates| {
        matches(&request, scopes).then(|| describe(scopes, rates))
    };
    let security = &view.image.security;
    let of_clients = (security.quotas.iter())
        .filter_map(|(it, rates)| found(&[(USER, &it.user), (CLIENT, &it.client)], rates));
    let of_addresses = security
        .connection_quotas
        .iter()
        .filter_map(|(address, rate)| {
            let scope = address.map_or(Scope::Default, |it| Scope::Named(it.to_string()));
            found(
                &[(IP, &scope)],
                &[(QuotaType::ConnectionCreation, *rate)].into(),
            )
        });
    DescribeClientQuotasResponse {
        error_code,
        error_message,
        entries: checked
            .ok()
            .map(|()| of_clients.chain(of_addresses).collect()),
        ..Default::default()
    }
}
