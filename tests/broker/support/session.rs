//! A consumer's end of a fetch session on one topic.

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_response::PartitionData;

use super::{Client, Code, Stored, Topic, outcome, request};

pub struct Session {
    pub client: Client,
    pub id: i32,
    pub epoch: i32,
}

impl Session {
    /// Starts at offset 0 of the first `partitions`. The id is 0 if the broker had no room.
    #[track_caller]
    pub fn open(mut client: Client, topic: &Topic, partitions: i32) -> Self {
        let request = request::fetch(topic, (0..partitions).map(|index| (index, 0)));
        let response = client.call(&request.with_session_epoch(0));
        let answered = response.responses[0].partitions.len();
        assert_eq!(
            outcome(response.error_code, answered),
            Ok(partitions as usize)
        );
        Self {
            client,
            id: response.session_id,
            epoch: 1,
        }
    }

    pub fn send(&mut self, request: FetchRequest) {
        self.client.send(
            &request
                .with_session_id(self.id)
                .with_session_epoch(self.epoch),
        );
        self.epoch += 1;
    }

    #[track_caller]
    pub fn receive(&mut self) -> Result<Vec<PartitionData>, Code> {
        let response = self.client.receive::<FetchRequest>();
        outcome(response.error_code, ())?;
        assert_eq!(response.session_id, self.id);
        Ok(response
            .responses
            .into_iter()
            .flat_map(|topic| topic.partitions)
            .collect())
    }

    pub fn call(&mut self, request: FetchRequest) -> Result<Vec<PartitionData>, Code> {
        self.send(request);
        self.receive()
    }

    /// Each partition in the next reply, with its number of batches.
    #[track_caller]
    pub fn receive_counts(&mut self) -> Vec<(i32, usize)> {
        let count =
            |data: &PartitionData| (data.partition_index, Stored::in_reply(data).unwrap().len());
        self.receive().unwrap().iter().map(count).collect()
    }

    #[track_caller]
    pub fn counts(&mut self, request: FetchRequest) -> Vec<(i32, usize)> {
        self.send(request);
        self.receive_counts()
    }
}
