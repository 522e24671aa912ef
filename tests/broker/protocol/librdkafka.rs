//! A real client's round trip in every codec.

use kafka_protocol::records::Compression;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::support::{TIMEOUT, Target, Topic};

const PARTITIONS: i32 = Target::SHARDS as i32;
const RECORDS_PER_PARTITION: i64 = 300;

/// Repetitive, since librdkafka sends uncompressed whatever does not shrink. Some are null.
fn value(partition: i32, offset: i64) -> Option<String> {
    (offset % 50 != 25).then(|| format!("value {offset} of partition {partition}; ").repeat(20))
}

fn produce(config: &ClientConfig, topic: &Topic, codec: &str) {
    let mut config = config.clone();
    config
        .set("compression.type", codec)
        .set("enable.idempotence", "true");
    let producer: BaseProducer = config.set("batch.num.messages", "100").create().unwrap();
    for offset in 0..RECORDS_PER_PARTITION {
        for partition in 0..PARTITIONS {
            let (key, value) = (offset.to_string(), value(partition, offset));
            let headers = OwnedHeaders::new().insert(Header {
                key: "codec",
                value: Some(codec),
            });
            let mut record = BaseRecord::<_, str>::to(&topic.name)
                .partition(partition)
                .key(&key)
                .headers(headers);
            record.payload = value.as_deref();
            producer.send(record).map_err(|(error, _)| error).unwrap();
        }
    }
    producer.flush(TIMEOUT).unwrap();
}

fn consume(config: &ClientConfig, topic: &Topic, codec: &str) {
    // librdkafka wants a group id even to assign partitions by hand.
    let mut config = config.clone();
    config
        .set("group.id", "unused")
        .set("enable.auto.commit", "false");
    let consumer: BaseConsumer = config.set("check.crcs", "true").create().unwrap();
    let mut assignment = TopicPartitionList::new();
    for partition in 0..PARTITIONS {
        assignment
            .add_partition_offset(&topic.name, partition, Offset::Beginning)
            .unwrap();
    }
    consumer.assign(&assignment).unwrap();

    let mut next = [0; PARTITIONS as usize];
    while next != [RECORDS_PER_PARTITION; PARTITIONS as usize] {
        let message = consumer.poll(TIMEOUT).expect("a record arrives").unwrap();
        let (partition, offset) = (message.partition(), message.offset());
        assert_eq!(offset, next[partition as usize]);
        assert_eq!(message.key(), Some(offset.to_string().as_bytes()));
        assert_eq!(
            message.payload(),
            value(partition, offset).as_deref().map(str::as_bytes)
        );
        let header = message.headers().unwrap().get(0);
        assert_eq!(
            (header.key, header.value),
            ("codec", Some(codec.as_bytes()))
        );
        next[partition as usize] += 1;
    }
}

fn round_trip(name: &str, codec: Compression) {
    let (target, mut client) = Target::start();
    let topic = client.create_topic(PARTITIONS, &[]);
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", target.address.to_string());
    produce(&config, &topic, name);
    for partition in 0..PARTITIONS {
        let log = client.read_log(&topic, partition);
        assert_eq!(log.last().unwrap().next_offset(), RECORDS_PER_PARTITION);
        let largest = log
            .iter()
            .max_by_key(|batch| batch.next_offset() - batch.base_offset());
        assert_eq!(largest.unwrap().codec(), codec);
    }
    consume(&config, &topic, name);
}

#[test]
fn uncompressed() {
    round_trip("none", Compression::None);
}

#[test]
fn gzip() {
    round_trip("gzip", Compression::Gzip);
}

#[test]
fn snappy() {
    round_trip("snappy", Compression::Snappy);
}

#[test]
fn lz4() {
    round_trip("lz4", Compression::Lz4);
}

#[test]
fn zstd() {
    round_trip("zstd", Compression::Zstd);
}
