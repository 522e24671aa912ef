//! ListTransactions and DescribeTransactions (KIP-664).

use std::collections::BTreeSet;

use super::TxnCoordinator;
use super::state::TxnState;
use crate::coordinator::Env;
use crate::coordinator::pattern::Pattern;
use crate::wire::messages::{DescribedTransaction, ListTransactionsRequest, ListedTransaction};
use crate::wire::{ErrorCode, ProducerId};

/// Valid in filters: Kafka has these states briefly, and ringmill never does.
const TRANSIENT_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

/// An empty set matches everything.
pub(crate) struct Filter {
    states: BTreeSet<String>,
    producer_ids: BTreeSet<ProducerId>,
    age_min_ms: i64,
    pattern: Option<Pattern>,
}

impl Filter {
    pub(crate) fn new(request: ListTransactionsRequest) -> Result<Self, ErrorCode> {
        let pattern = request.transactional_id_pattern.filter(|it| !it.is_empty());
        let pattern = pattern.map(|text| Pattern::new(&text)).transpose();
        Ok(Self {
            states: request.state_filters.into_iter().collect(),
            producer_ids: request
                .producer_id_filters
                .into_iter()
                .map(ProducerId)
                .collect(),
            age_min_ms: request.duration_filter,
            pattern: pattern.or(Err(ErrorCode::INVALID_REGULAR_EXPRESSION))?,
        })
    }

    pub(crate) fn unknown_states(&self) -> Vec<String> {
        let is_known = |name: &str| {
            TRANSIENT_STATES.contains(&name) || TxnState::ALL.iter().any(|it| it.1 == name)
        };
        self.states
            .iter()
            .filter(|it| !is_known(it))
            .cloned()
            .collect()
    }
}

impl TxnCoordinator {
    pub(crate) fn list(&self, env: &Env, filter: &Filter) -> Vec<ListedTransaction> {
        let Filter {
            states,
            producer_ids,
            age_min_ms,
            pattern,
        } = filter;
        let chosen = self.by_id.iter().filter(|(id, it)| {
            (states.is_empty() || states.contains(it.state.name()))
                && (producer_ids.is_empty() || producer_ids.contains(&it.producer.id))
                && (*age_min_ms < 0 || env.now_ms - it.started_ms > *age_min_ms)
                && pattern.as_ref().is_none_or(|pattern| pattern.matches(id))
        });
        let listed = chosen.map(|(id, it)| ListedTransaction {
            transactional_id: id.to_string(),
            producer_id: it.producer.id.0,
            transaction_state: it.state.name().to_owned(),
        });
        listed.collect()
    }

    pub(crate) fn describe(&self, id: &str) -> Option<DescribedTransaction> {
        self.by_id.get(id).map(|it| DescribedTransaction {
            error_code: ErrorCode::NONE,
            transactional_id: id.to_owned(),
            transaction_state: it.state.name().to_owned(),
            transaction_timeout_ms: it.timeout_ms,
            transaction_start_time_ms: it.started_ms,
            producer_id: it.producer.id.0,
            producer_epoch: it.producer.epoch,
            topics: it.partitions.by_topic(),
        })
    }
}
