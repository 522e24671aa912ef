//! The changes that metadata is made of, and their stored form.

use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::image::{Broker, Leadership, Topic};
use crate::config::Overrides;
use crate::log::encoding::{Malformed, get_list, get_text, get_uuid, put_list, put_text};
use crate::wire::Uuid;

const BROKER_STARTED: u8 = 1;
const TOPIC_SET: u8 = 2;
const TOPIC_DELETED: u8 = 3;
const TOPIC_PURGED: u8 = 4;
const PRODUCER_IDS_TAKEN: u8 = 5;
const DEFAULTS_SET: u8 = 6;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Record {
    BrokerStarted(Broker),
    /// Creates a topic, or replaces the one with its id.
    TopicSet(Arc<Topic>),
    TopicDeleted(Uuid),
    /// No directory of the deleted topic is left.
    TopicPurged(Uuid),
    ProducerIdsTaken {
        until: i64,
    },
    /// Replaces the topic defaults of one broker, or with `None` of the cluster.
    DefaultsSet {
        broker: Option<i32>,
        defaults: Overrides,
    },
}

fn put_overrides(out: &mut Vec<u8>, overrides: &Overrides) {
    put_list(out, overrides.iter(), |out, (key, value)| {
        put_text(out, key);
        put_text(out, value);
    });
}

fn get_overrides(input: &mut &[u8]) -> Result<Overrides, Malformed> {
    get_list(input, |input| Ok((get_text(input)?, get_text(input)?)))
}

fn put_nodes(out: &mut Vec<u8>, nodes: &[i32]) {
    put_list(out, nodes.iter(), |out, node| out.put_i32(*node));
}

fn get_nodes(input: &mut &[u8]) -> Result<Vec<i32>, Malformed> {
    get_list(input, |input| Ok(input.try_get_i32()?))
}

impl Record {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::BrokerStarted(broker) => {
                out.put_u8(BROKER_STARTED);
                out.put_i32(broker.id);
                put_text(out, &broker.host);
                out.put_u16(broker.port);
                put_text(out, broker.rack.as_deref().unwrap_or(""));
            }
            Self::TopicSet(topic) => {
                out.put_u8(TOPIC_SET);
                out.put_slice(&topic.id.0);
                put_text(out, &topic.name);
                put_overrides(out, &topic.overrides);
                put_list(out, topic.partitions.iter(), |out, partition| {
                    out.put_i32(partition.leader);
                    out.put_i32(partition.leader_epoch);
                    put_nodes(out, &partition.replicas);
                    put_nodes(out, &partition.in_sync);
                });
            }
            Self::TopicDeleted(id) => {
                out.put_u8(TOPIC_DELETED);
                out.put_slice(&id.0);
            }
            Self::TopicPurged(id) => {
                out.put_u8(TOPIC_PURGED);
                out.put_slice(&id.0);
            }
            Self::ProducerIdsTaken { until } => {
                out.put_u8(PRODUCER_IDS_TAKEN);
                out.put_i64(*until);
            }
            Self::DefaultsSet { broker, defaults } => {
                out.put_u8(DEFAULTS_SET);
                out.put_i32(broker.unwrap_or(-1));
                put_overrides(out, defaults);
            }
        }
    }

    pub(super) fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(match input.try_get_u8()? {
            BROKER_STARTED => Self::BrokerStarted(Broker {
                id: input.try_get_i32()?,
                host: get_text(input)?,
                port: input.try_get_u16()?,
                rack: Some(get_text(input)?).filter(|rack| !rack.is_empty()),
            }),
            TOPIC_SET => Self::TopicSet(Arc::new(decode_topic(input)?)),
            TOPIC_DELETED => Self::TopicDeleted(get_uuid(input)?),
            TOPIC_PURGED => Self::TopicPurged(get_uuid(input)?),
            PRODUCER_IDS_TAKEN => Self::ProducerIdsTaken {
                until: input.try_get_i64()?,
            },
            DEFAULTS_SET => Self::DefaultsSet {
                broker: Some(input.try_get_i32()?).filter(|id| *id >= 0),
                defaults: get_overrides(input)?,
            },
            _ => return Err(Malformed("a record is of an unknown kind")),
        })
    }
}

fn decode_topic(input: &mut &[u8]) -> Result<Topic, Malformed> {
    let topic = Topic {
        id: get_uuid(input)?,
        name: get_text(input)?,
        overrides: get_overrides(input)?,
        partitions: get_list(input, |input| {
            Ok(Leadership {
                leader: input.try_get_i32()?,
                leader_epoch: input.try_get_i32()?,
                replicas: get_nodes(input)?,
                in_sync: get_nodes(input)?,
            })
        })?,
    };
    if topic.partitions.is_empty() || super::check_topic_name(&topic.name).is_err() {
        return Err(Malformed("a topic has no partitions or an invalid name"));
    }
    Ok(topic)
}
