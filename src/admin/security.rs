//! Requests about ACLs and quotas.

use crate::wire::messages::*;

pub(crate) fn any_acl() -> AclFilter {
    const ANY: i8 = 1;
    AclFilter {
        resource_type_filter: ANY,
        pattern_type_filter: ANY,
        operation: ANY,
        permission_type: ANY,
        ..Default::default()
    }
}

/// Kafka lists the quotas of addresses only by themselves.
pub(crate) fn describe_all_quotas() -> [DescribeClientQuotasRequest; 2] {
    const MATCH_ANY: i8 = 2;
    let of_addresses = QuotaComponent {
        entity_type: "ip".to_owned(),
        match_type: MATCH_ANY,
        _match: None,
    };
    [Vec::new(), vec![of_addresses]].map(|components| DescribeClientQuotasRequest {
        components,
        strict: false,
    })
}
