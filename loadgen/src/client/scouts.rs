//! Asks every broker about the cluster, each on a thread, so that a silent one delays nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use ringmill::wire::messages::{MetadataRequest, MetadataResponse};

use super::Versions;
use super::admin::Admin;
use super::cluster::{address_of, metadata_request};
use super::services::{find_coordinator, find_transaction_coordinators};
use crate::error::{Error, Result};

/// What one broker said.
pub struct Sighting {
    pub versions: Versions,
    pub metadata: MetadataResponse,
    /// An address for each group, then for each transactional id.
    pub coordinators: Vec<Result<String>>,
}

struct Questions {
    metadata: MetadataRequest,
    groups: Vec<String>,
    transactional_ids: Vec<String>,
}

type Answer = (String, Result<Sighting>);

pub struct Scouts {
    questions: Arc<Questions>,
    /// Every address heard of, and whether a scout is out to it.
    addresses: BTreeMap<String, bool>,
    sender: Sender<Answer>,
    answers: Receiver<Answer>,
}

impl Questions {
    fn ask(&self, address: &str) -> Result<Sighting> {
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
        Ok(Sighting {
            metadata,
            coordinators,
            versions: admin.versions(),
        })
    }
}

impl Scouts {
    pub fn new(
        addresses: &[String],
        topics: &[&str],
        groups: Vec<String>,
        transactional_ids: Vec<String>,
    ) -> Self {
        let (sender, answers) = mpsc::channel();
        let metadata = metadata_request(topics);
        Self {
            questions: Arc::new(Questions {
                metadata,
                groups,
                transactional_ids,
            }),
            addresses: addresses.iter().map(|it| (it.clone(), false)).collect(),
            sender,
            answers,
        }
    }

    /// To each broker that owes no answer.
    pub fn send_out(&mut self) -> Result<()> {
        for (address, is_out) in self.addresses.iter_mut().filter(|(_, is_out)| !**is_out) {
            *is_out = true;
            let (address, sender) = (address.clone(), self.sender.clone());
            let questions = Arc::clone(&self.questions);
            let scout = move || {
                let outcome = questions.ask(&address);
                // The run may be over.
                let _ = sender.send((address, outcome));
            };
            (std::thread::Builder::new().spawn(scout)).map_err(Error::EventLoop)?;
        }
        Ok(())
    }

    /// Does not wait.
    pub fn next_answer(&mut self) -> Option<Answer> {
        let (address, outcome) = self.answers.try_recv().ok()?;
        self.addresses.insert(address.clone(), false);
        for broker in outcome.iter().flat_map(|it| &it.metadata.brokers) {
            self.addresses.entry(address_of(broker)).or_default();
        }
        Some((address, outcome))
    }
}
