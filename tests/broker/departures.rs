//! Where we answer differently from Apache Kafka 4.4, on purpose.

use crate::support::{Batch, Code, Setup};

/// Otherwise a pipelined second batch could strand a first that failed (KAFKA-15591).
#[test]
fn a_partition_never_written_demands_sequence_0() {
    let broker = Setup::new(1).start();
    let mut client = broker.connect();
    let (topic, id) = (client.create_topic(1, &[]), client.new_producer_id());
    for (sequence, expected) in [(5, Err(Code::OutOfOrderSequenceNumber)), (0, Ok(0))] {
        let batch = Batch::counted(1).producer(id, 0, sequence).encode();
        assert_eq!(client.produce(&topic, 0, &batch), expected);
    }
}
