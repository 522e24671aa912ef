//! Polls every broker for metadata, each on its own thread, so that an unresponsive one delays
//! nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use ringmill::wire::messages::{MetadataRequest, MetadataResponse};

use super::Versions;
use super::admin::Admin;
use super::cluster::address_of;
use super::services::{find_coordinator, find_transaction_coordinators};
use crate::error::{Error, Result};

/// One broker's view of the cluster.
pub struct BrokerView {
    pub versions: Versions,
    pub metadata: MetadataResponse,
    /// An address for each group, then for each transactional id.
    pub coordinators: Vec<Result<String>>,
}

struct Query {
    metadata: MetadataRequest,
    groups: Vec<String>,
    transactional_ids: Vec<String>,
}

type PollResult = (String, Result<BrokerView>);

pub struct MetadataPollers {
    query: Arc<Query>,
    /// Every known address, and whether a poll of it is in flight.
    addresses: BTreeMap<String, bool>,
    sender: Sender<PollResult>,
    results: Receiver<PollResult>,
}

impl Query {
    fn run(&self, address: &str) -> Result<BrokerView> {
        let mut admin = Admin::connect(address)?;
        let metadata = admin.call(&self.metadata)?;
        let coordinators = (self.groups.iter()).map(|group| find_coordinator(&mut admin, group));
        let mut coordinators: Vec<_> = coordinators.collect();
        if !self.transactional_ids.is_empty() {
            coordinators.extend(find_transaction_coordinators(
                &mut admin,
                &self.transactional_ids,
            )?);
        }
        Ok(BrokerView {
            metadata,
            coordinators,
            versions: admin.versions(),
        })
    }
}

impl MetadataPollers {
    pub fn new(
        addresses: &[String],
        topics: &[&str],
        groups: Vec<String>,
        transactional_ids: Vec<String>,
    ) -> Self {
        let (sender, results) = mpsc::channel();
        let metadata = ringmill::admin::metadata(Some(topics), false);
        Self {
            query: Arc::new(Query {
                metadata,
                groups,
                transactional_ids,
            }),
            addresses: addresses.iter().map(|it| (it.clone(), false)).collect(),
            sender,
            results,
        }
    }

    /// Polls each broker that has no poll in flight.
    pub fn poll_all(&mut self) -> Result<()> {
        for (address, is_in_flight) in self
            .addresses
            .iter_mut()
            .filter(|(_, is_in_flight)| !**is_in_flight)
        {
            *is_in_flight = true;
            let (address, sender) = (address.clone(), self.sender.clone());
            let query = Arc::clone(&self.query);
            let poller = move || {
                let outcome = query.run(&address);
                // The run may be over.
                let _ = sender.send((address, outcome));
            };
            (std::thread::Builder::new().spawn(poller)).map_err(Error::EventLoop)?;
        }
        Ok(())
    }

    /// Does not wait.
    pub fn next_result(&mut self) -> Option<PollResult> {
        let (address, outcome) = self.results.try_recv().ok()?;
        self.addresses.insert(address.clone(), false);
        for broker in outcome.iter().flat_map(|it| &it.metadata.brokers) {
            self.addresses.entry(address_of(broker)).or_default();
        }
        Some((address, outcome))
    }
}
