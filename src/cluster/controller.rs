//! The one writer of metadata. It decides, commits, and only then applies.

use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;

use super::decide::Decider;
use super::{Broker, Change, Image, Record, Refusal, Topic};
use crate::config::{Alteration, Settings};
use crate::io::Host;
use crate::wire::{ErrorCode, Uuid};

const PRODUCER_ID_BLOCK: i64 = 1000;

/// The voters that make records durable.
pub(crate) trait Quorum {
    /// Commits all of `records` or none. `image` is the state with them applied, for snapshots.
    fn commit<'a>(
        &'a mut self,
        records: &'a [Record],
        image: &'a Image,
    ) -> LocalBoxFuture<'a, io::Result<()>>;
}

pub(crate) struct Controller {
    host: Rc<dyn Host>,
    quorum: Box<dyn Quorum>,
    image: Arc<Image>,
    settings: Arc<Settings>,
    partitions_max: usize,
}

impl Controller {
    /// `committed` is what `quorum` holds.
    pub(crate) fn new(
        host: Rc<dyn Host>,
        quorum: Box<dyn Quorum>,
        committed: &[Record],
        settings: Arc<Settings>,
        partitions_max: usize,
    ) -> Self {
        let mut image = Image::default();
        committed.iter().for_each(|record| image.apply(record));
        Self {
            host,
            quorum,
            image: Arc::new(image),
            settings,
            partitions_max,
        }
    }

    pub(crate) fn image(&self) -> &Arc<Image> {
        &self.image
    }

    async fn commit(&mut self, records: &[Record]) -> io::Result<()> {
        if !records.is_empty() {
            let mut image = Image::clone(&self.image);
            records.iter().for_each(|record| image.apply(record));
            self.quorum.commit(records, &image).await?;
            self.image = Arc::new(image);
        }
        Ok(())
    }

    pub(crate) async fn register(&mut self, broker: Broker) -> io::Result<()> {
        self.commit(&[Record::BrokerStarted(broker)]).await
    }

    fn decider<'a>(&'a self, image: &'a Image) -> Decider<'a> {
        Decider {
            image,
            settings: &self.settings,
            partitions_max: self.partitions_max,
        }
    }

    /// Alters the topic defaults of this broker, or with `None` of the cluster.
    pub(crate) async fn alter_defaults(
        &mut self,
        broker: Option<i32>,
        alteration: &Alteration,
        validate_only: bool,
    ) -> Result<(), Refusal> {
        let record = self
            .decider(&self.image)
            .alter_defaults(broker, alteration)?;
        if validate_only {
            return Ok(());
        }
        self.commit(&[record]).await.map_err(unstored)
    }

    /// Decides each change in the light of those before it, and commits the allowed ones together.
    pub(crate) async fn propose(
        &mut self,
        changes: Vec<Change>,
        validate_only: bool,
    ) -> Vec<Result<Arc<Topic>, Refusal>> {
        let mut draft = Image::clone(&self.image);
        let mut records = Vec::new();
        let decide = |change| {
            let (record, topic) = self
                .decider(&draft)
                .decide(change, random_id(&*self.host))?;
            draft.apply(&record);
            records.push(record);
            Ok(topic)
        };
        let mut outcomes: Vec<_> = changes.into_iter().map(decide).collect();
        if !validate_only && let Err(error) = self.commit(&records).await {
            let refusal = unstored(error);
            outcomes
                .iter_mut()
                .filter(|outcome| outcome.is_ok())
                .for_each(|outcome| *outcome = Err(refusal.clone()));
        }
        outcomes
    }

    /// Records that the directories of all deleted topics are gone.
    pub(crate) async fn forget_deleted(&mut self) -> io::Result<()> {
        let records: Vec<_> = self
            .image
            .deleted
            .iter()
            .copied()
            .map(Record::TopicPurged)
            .collect();
        self.commit(&records).await
    }

    /// Ids that have never been given out, and never will be again.
    pub(crate) async fn take_producer_ids(&mut self) -> io::Result<Range<i64>> {
        let ids = self.image.next_producer_id..self.image.next_producer_id + PRODUCER_ID_BLOCK;
        self.commit(&[Record::ProducerIdsTaken { until: ids.end }])
            .await?;
        Ok(ids)
    }
}

fn unstored(error: io::Error) -> Refusal {
    Refusal::new(
        ErrorCode::KAFKA_STORAGE_ERROR,
        format!("The metadata cannot be stored: {error}"),
    )
}

fn random_id(host: &dyn Host) -> Uuid {
    id_from((u128::from(host.random()) << 64 | u128::from(host.random())).to_be_bytes())
}

/// Makes random bytes an id that is not zero and whose text does not start with '-', which tools take for a flag.
pub(crate) fn id_from(mut random: [u8; 16]) -> Uuid {
    random[0] &= 0x7f;
    random[8] |= 0x80;
    Uuid(random)
}
