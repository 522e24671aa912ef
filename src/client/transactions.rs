//! Inspecting and aborting transactions, and listing producers (KIP-664).

use std::collections::BTreeMap;

use super::groups::partitions_of;
use super::leaders::partition_result;
use super::routing::CoordinatorType;
use super::{Client, Error, Partition, Result, by_topic, only};
use crate::wire::ErrorCode;
use crate::wire::messages::*;

pub(crate) struct Transaction {
    pub(crate) coordinator: i32,
    pub(crate) partitions: Vec<Partition>,
    pub(crate) described: DescribedTransaction,
}

impl Client {
    /// Every transaction with its coordinator, sorted by transactional id.
    pub(crate) fn transactions(&mut self) -> Result<Vec<(i32, ListedTransaction)>> {
        let mut listed = self.call_all_nodes(|it, node| {
            let reply = it.call_node(node, &ListTransactionsRequest::default())?;
            let what = || format!("list the transactions of node {node}");
            Error::check(reply.error_code, None, what).map(|()| reply.transaction_states)
        })?;
        listed.sort_by(|a, b| a.1.transactional_id.cmp(&b.1.transactional_id));
        Ok(listed)
    }

    pub(crate) fn transaction(&mut self, id: &str) -> Result<Transaction> {
        let request = DescribeTransactionsRequest {
            transactional_ids: vec![id.to_owned()],
        };
        self.retrying(|it| {
            let coordinator = it.coordinator(CoordinatorType::Transaction, id)?;
            let described = only(it.call_node(coordinator, &request)?.transaction_states)?;
            if described.error_code == ErrorCode::TRANSACTIONAL_ID_NOT_FOUND {
                return Err(Error::Missing(format!("the transactional id {id:?}")));
            }
            Error::check(described.error_code, None, || format!("describe {id:?}"))?;
            let topics = described.topics.iter();
            let mut partitions =
                Vec::from_iter(topics.flat_map(|it| partitions_of(&it.topic, &it.partitions)));
            partitions.sort();
            Ok(Transaction {
                coordinator,
                partitions,
                described,
            })
        })
    }

    /// Returns a producer id and epoch. Given a transactional id and its timeout, this aborts that
    /// id's open transaction and fences its producer.
    pub(crate) fn init_producer_id(
        &mut self,
        transactional: Option<(&str, i32)>,
    ) -> Result<(i64, i16)> {
        let request = InitProducerIdRequest {
            transactional_id: transactional.map(|(id, _)| id.to_owned()),
            transaction_timeout_ms: transactional.map_or(i32::MAX, |(_, timeout_ms)| timeout_ms),
            ..Default::default()
        };
        self.retrying(|it| {
            let reply = match transactional {
                Some((id, _)) => it.call_coordinator(CoordinatorType::Transaction, id, &request)?,
                None => it.call_any(&request)?,
            };
            Error::check(reply.error_code, None, || match transactional {
                Some((id, _)) => format!("take {id:?} over"),
                None => "get a producer id".into(),
            })?;
            Ok((reply.producer_id, reply.producer_epoch))
        })
    }

    pub(crate) fn producers(
        &mut self,
        partitions: &[Partition],
    ) -> Result<BTreeMap<Partition, Vec<ProducerState>>> {
        let call = |client: &mut Self, node: i32, partitions: &[&Partition]| {
            let topics = by_topic(
                partitions.iter().map(|&it| (it, it.index)),
                |name, partition_indexes| DescribeProducersTopicRequest {
                    name,
                    partition_indexes,
                },
            );
            let reply = client.call_node(node, &DescribeProducersRequest { topics })?;
            let mut results = BTreeMap::new();
            for topic in reply.topics {
                for mut it in topic.partitions {
                    it.active_producers.sort_by_key(|it| it.producer_id);
                    let partition = Partition::new(&topic.name, it.partition_index);
                    let verb = "list the producers of";
                    results.extend([partition_result(
                        partition,
                        it.error_code,
                        verb,
                        it.active_producers,
                    )]);
                }
            }
            Ok(results)
        };
        self.call_leaders(partitions, call)
    }

    /// Writes an abort marker directly, bypassing the coordinator.
    pub(crate) fn write_abort_marker(
        &mut self,
        partition: &Partition,
        open: &ProducerState,
    ) -> Result<()> {
        let request = WriteTxnMarkersRequest {
            markers: vec![WritableTxnMarker {
                producer_id: open.producer_id,
                producer_epoch: open.producer_epoch as i16,
                transaction_result: false,
                topics: vec![WritableTxnMarkerTopic {
                    name: partition.topic.clone(),
                    partition_indexes: vec![partition.index],
                }],
                // The coordinator epoch is -1 until the producer's first marker.
                coordinator_epoch: open.coordinator_epoch.max(0),
                ..Default::default()
            }],
        };
        self.retrying(|it| {
            let leader = (it.fetch_topic(&partition.topic, false)?).leader(partition.index)?;
            let marker = only(it.call_node(leader, &request)?.markers)?;
            let code = only(only(marker.topics)?.partitions)?.error_code;
            Error::check(code, None, || {
                format!("abort the transaction in {partition}")
            })
        })
    }
}
