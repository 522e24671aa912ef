//! A node that remembers as many idempotent producers as its memory allows.

use crate::support::{Batch, Client, Code, Setup, Topic, request, wait_until};

const THROTTLED: Result<i64, Code> = Err(Code::ThrottlingQuotaExceeded);
const PIPELINE: i64 = 500;

fn send(client: &mut Client, topic: &Topic, id: i64, sequence: i32) -> Result<i64, Code> {
    client.produce(
        topic,
        0,
        &Batch::counted(1).producer(id, 0, sequence).encode(),
    )
}

/// Sends the first batch of one producer after another. Returns some hundreds that were refused.
fn flood(client: &mut Client, topic: &Topic) -> Vec<i64> {
    let (mut refused, mut first) = (Vec::new(), 0);
    while refused.len() < 200 {
        assert!(first < 200_000, "there is no limit");
        for id in first..first + PIPELINE {
            let batch = Batch::counted(1).producer(id, 0, 0).encode();
            client.send(&request::produce(topic, [(0, batch)]));
        }
        for id in first..first + PIPELINE {
            match client.receive_offset() {
                THROTTLED => refused.push(id),
                stored => assert_eq!(stored, Ok(id)),
            }
        }
        first += PIPELINE;
    }
    refused
}

#[test]
fn a_refused_batch_is_not_overtaken_once_there_is_room() {
    let broker = Setup::new(1).set("memory", "64MiB").start();
    let mut client = broker.connect();
    let [other, topic] = [(); 2].map(|()| client.create_topic(1, &[]));
    flood(&mut client, &other);
    let refused = flood(&mut client, &topic);
    assert_eq!(send(&mut client, &topic, 0, 0), Ok(0), "a retry is known");

    client.delete_topic(&other).unwrap();
    wait_until("there is room", || {
        send(&mut client, &topic, 1 << 40, 0).is_ok()
    });
    for (id, offset) in refused.iter().zip((refused[0] + 1..).step_by(2)).take(200) {
        let answers = [1, 1, 0, 1].map(|sequence| send(&mut client, &topic, *id, sequence));
        assert_eq!(answers, [THROTTLED, THROTTLED, Ok(offset), Ok(offset + 1)]);
    }
}
