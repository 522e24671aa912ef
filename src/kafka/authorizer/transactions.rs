//! The APIs that are about producers and their transactions.

use super::groups::refuse_commits;
use super::{Access, Authorize, Authorized, amend, pass, refusal, whole};
use crate::auth::AccessLevel;
use crate::auth::acl::Kind::{Group, Topic, TransactionalId};
use crate::auth::acl::Operation::*;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

impl Access<'_> {
    pub(in crate::kafka) fn check_transaction(self, id: &str) -> Result<(), ErrorCode> {
        self.check(Write, TransactionalId, id)
    }

    /// Whoever may write to some topic may do so idempotently (KIP-679).
    fn check_idempotence(self) -> Result<(), ErrorCode> {
        let acls = &self.view.image.security.acls;
        match self.principal.access_level == AccessLevel::Restricted
            && acls.allow_any(self.principal.identity(), Write, Topic)
        {
            true => Ok(()),
            false => self.check_cluster(IdempotentWrite),
        }
    }
}

whole! {
    InitProducerIdRequest => InitProducerIdResponse: |it, access| match &it.transactional_id {
        Some(id) => access.check_transaction(id),
        None => access.check_idempotence(),
    };
    AddOffsetsToTxnRequest => AddOffsetsToTxnResponse: |it, access| {
        (access.check_transaction(&it.transactional_id)).and_then(|()| access.check(Read, Group, &it.group_id))
    };
    EndTxnRequest => EndTxnResponse: |it, access| access.check_transaction(&it.transactional_id);
}

impl Authorize for AddPartitionsToTxnRequest {
    fn authorize(&mut self, access: Access<'_>, version: i16) -> Authorized<Self> {
        // Later versions are for brokers.
        if version >= 4 {
            (access.check_cluster(ClusterAction)).map_err(refusal!(AddPartitionsToTxnResponse))?;
            return pass();
        }
        let outcome = access.check_transaction(&self.v3_and_below_transactional_id);
        let topics = &self.v3_and_below_topics;
        let checks = topics
            .iter()
            .map(|it| outcome.and_then(|()| access.check(Write, Topic, &it.name)));
        let checks = Vec::from_iter(checks);
        if outcome.is_ok() && checks.iter().all(Result::is_ok) {
            return pass();
        }
        let answer = |(topic, outcome): (&AddPartitionsToTxnTopic, Result<(), _>)| {
            let partition = |&partition_index| AddPartitionsToTxnPartitionResult {
                partition_index,
                partition_error_code: outcome.err().unwrap_or(ErrorCode::OPERATION_NOT_ATTEMPTED),
            };
            AddPartitionsToTxnTopicResult {
                name: topic.name.clone(),
                results_by_partition: topic.partitions.iter().map(partition).collect(),
            }
        };
        Err(AddPartitionsToTxnResponse {
            results_by_topic_v3_and_below: topics.iter().zip(checks).map(answer).collect(),
            ..Default::default()
        })
    }
}

impl Authorize for TxnOffsetCommitRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        let outcome = (access.check_transaction(&self.transactional_id))
            .and_then(|()| access.check(Read, Group, &self.group_id));
        let topics = refuse_commits(access, outcome, &mut self.topics, |it| {
            (
                &it.name,
                it.partitions.iter().map(|it| it.partition_index).collect(),
            )
        });
        let topics = Vec::from_iter(topics.into_iter().map(Into::into));
        match self.topics.is_empty() {
            true => Err(TxnOffsetCommitResponse {
                topics,
                ..Default::default()
            }),
            false => {
                amend(|response: &mut TxnOffsetCommitResponse, _| response.topics.extend(topics))
            }
        }
    }
}

impl Authorize for WriteTxnMarkersRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        if access.allows_on_cluster(Alter) || access.check_cluster(ClusterAction).is_ok() {
            return pass();
        }
        let partition = |partition_index| WritableTxnMarkerPartitionResult {
            partition_index,
            error_code: ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
        };
        let topic = |it: WritableTxnMarkerTopic| WritableTxnMarkerTopicResult {
            name: it.name,
            partitions: it.partition_indexes.into_iter().map(partition).collect(),
        };
        let markers = self.markers.drain(..).map(|it| WritableTxnMarkerResult {
            producer_id: it.producer_id,
            topics: it.topics.into_iter().map(topic).collect(),
        });
        Err(WriteTxnMarkersResponse {
            markers: markers.collect(),
        })
    }
}

impl Authorize for DescribeTransactionsRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        let denied = access.take_denied(
            &mut self.transactional_ids,
            (Describe, TransactionalId),
            |it| it,
        );
        let refused = denied
            .into_iter()
            .map(|transactional_id| DescribedTransaction {
                transactional_id,
                ..refusal!(DescribedTransaction)(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED)
            });
        amend(|response: &mut DescribeTransactionsResponse, access| {
            for it in &mut response.transaction_states {
                it.topics.retain(|it| access.shows(Topic, &it.topic));
            }
            response.transaction_states.extend(refused);
        })
    }
}

impl Authorize for ListTransactionsRequest {
    fn authorize(&mut self, _: Access<'_>, _: i16) -> Authorized<Self> {
        amend(|response: &mut ListTransactionsResponse, access| {
            (response.transaction_states)
                .retain(|it| access.shows(TransactionalId, &it.transactional_id));
        })
    }
}
