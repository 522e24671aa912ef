//! DescribeClientQuotas and AlterClientQuotas (KIP-546).

use crate::wire::ErrorCode;

api! {
    DescribeClientQuotas, key 48, versions 0..=1, flexible 1;
    DescribeClientQuotasRequest => DescribeClientQuotasResponse
}

api! {
    AlterClientQuotas, key 49, versions 0..=1, flexible 1;
    AlterClientQuotasRequest => AlterClientQuotasResponse
}

messages! {
    struct DescribeClientQuotasRequest {
        components: Vec<QuotaComponent> [0..],
        strict: bool [0..],
    }

    struct QuotaComponent {
        entity_type: String [0..],
        match_type: i8 [0..],
        _match: Option<String> [0.., null 0..],
    }

    struct DescribeClientQuotasResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        entries: Option<Vec<DescribedQuota>> [0.., null 0..],
    }

    struct DescribedQuota {
        entity: Vec<QuotaEntity> [0..],
        values: Vec<QuotaValue> [0..],
    }

    struct QuotaEntity {
        entity_type: String [0..],
        entity_name: Option<String> [0.., null 0..],
    }

    struct QuotaValue {
        key: String [0..],
        value: f64 [0..],
    }

    struct AlterClientQuotasRequest {
        entries: Vec<QuotaAlteration> [0..],
        validate_only: bool [0..],
    }

    struct QuotaAlteration {
        entity: Vec<QuotaEntity> [0..],
        ops: Vec<QuotaOp> [0..],
    }

    struct QuotaOp {
        key: String [0..],
        value: f64 [0..],
        remove: bool [0..],
    }

    struct AlterClientQuotasResponse {
        throttle_time_ms: i32 [0..],
        entries: Vec<AlteredQuota> [0..],
    }

    struct AlteredQuota {
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        entity: Vec<QuotaEntity> [0..],
    }
}
