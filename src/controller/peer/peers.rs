//! The other nodes as this one sees them: their addresses, and connecting to them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::admission::Admission;
use super::{DialError, Handshake, Purpose, Rejection, dial};
use crate::codec::Codec;
use crate::config::{HostPort, Settings, Timing};
use crate::controller::raft::{MemberId, Membership, MetadataFile};
use crate::io::{Host, Link};
use crate::log::superblock::SuperblockFile;
use crate::rpc::{RpcError, RpcPool};
use crate::wire::Uuid;

/// A member's address in the Raft membership, and the seed at which it has answered since.
type MemberAddresses = (Option<HostPort>, Option<HostPort>);

pub(crate) struct Peers {
    host: Rc<dyn Host>,
    pub(in crate::controller) settings: Arc<Settings>,
    pub(in crate::controller) timing: Timing,
    pub(in crate::controller) incarnation_id: u64,
    pub(in crate::controller) file: Rc<MetadataFile>,
    pub(in crate::controller) admission: Admission,
    /// The controller's last known address.
    pub(in crate::controller) hint: RefCell<Option<HostPort>>,
    /// The id of a cluster that has called this node as one of its members.
    pub(super) claimed_by: Cell<Option<Uuid>>,
    own_address: RefCell<Option<HostPort>>,
    addresses: RefCell<BTreeMap<MemberId, MemberAddresses>>,
    pool: Rc<RpcPool>,
}

impl Peers {
    /// Opens the metadata file. `stopped_cleanly` is whether the previous process shut down
    /// cleanly.
    pub(crate) async fn open(
        host: Rc<dyn Host>,
        settings: Arc<Settings>,
        (superblock, stopped_cleanly): (Rc<SuperblockFile>, bool),
        own_address: Option<HostPort>,
    ) -> io::Result<Rc<Self>> {
        let file = MetadataFile::open(host.clone(), &settings.data_dir, superblock.clone()).await?;
        let (incarnation_id, registration_id) = (host.random(), host.random());
        (superblock.update(|it| _ = it.registration_id.get_or_insert(registration_id))).await?;
        let timing = Timing::of(&settings);
        Ok(Rc::new(Self {
            host,
            timing,
            settings,
            incarnation_id,
            admission: Admission::new(file.image(), stopped_cleanly),
            file,
            hint: RefCell::default(),
            claimed_by: Cell::new(None),
            own_address: RefCell::new(own_address),
            addresses: RefCell::default(),
            pool: RpcPool::new(timing),
        }))
    }

    pub(in crate::controller) fn own_address(&self) -> Option<HostPort> {
        self.own_address.borrow().clone()
    }

    pub(super) fn set_own_address(&self, address: Option<HostPort>) {
        self.own_address.replace(address);
    }

    pub(in crate::controller) fn update_membership(&self, membership: &Membership) {
        (self.admission).retain(|id| membership.get_node(id).is_some());
        let addresses = &mut *self.addresses.borrow_mut();
        addresses.retain(|id, (listed, _)| membership.get_node(id) == Some(listed));
        for (id, listed) in membership.nodes() {
            addresses
                .entry(*id)
                .or_insert_with(|| (listed.clone(), None));
        }
    }

    /// Only a controller can change a listed address, but electing one needs the right addresses.
    pub(super) fn found_at_seed(&self, member: MemberId, seed: HostPort) {
        if let Some((_, found)) = self.addresses.borrow_mut().get_mut(&member) {
            *found = Some(seed);
        }
    }

    pub(in crate::controller) fn address_of(&self, member: MemberId) -> Option<HostPort> {
        let (listed, found) = self.addresses.borrow().get(&member)?.clone();
        found.or(listed)
    }

    async fn dial(
        &self,
        address: &HostPort,
        purpose: Purpose,
    ) -> Result<(Box<dyn Link>, Handshake), DialError> {
        let (own, version) = (self.handshake(purpose), self.admission.metadata_version());
        let (link, answer) = dial(&*self.host, address, (&own, version), self.timing).await?;
        // A cloned cluster cannot declare this directory out of date, and neither can a node that
        // was restored from a copy.
        let is_authoritative = self.check_peer(&answer) != Some(Rejection::OtherSeeds)
            && self.may_be_rejected_by(answer.is_copy());
        if let Some(why @ (Rejection::StaleEpoch | Rejection::LostEntries)) = answer.rejection
            && (own.member == self.member() && is_authoritative)
        {
            self.admission.rejection.set(Some(why));
        }
        Ok((link, answer))
    }

    pub(in crate::controller) async fn introduce(
        &self,
        address: &HostPort,
    ) -> Result<Handshake, DialError> {
        let seeds = self.settings.seeds.clone();
        Ok(self.dial(address, Purpose::Introduction { seeds }).await?.1)
    }

    pub(in crate::controller) async fn call<T: Codec>(
        self: &Rc<Self>,
        address: &HostPort,
        request: Bytes,
        limit: Duration,
    ) -> Result<T, RpcError> {
        let connect = || self.clone().connect_for_calls(address.clone());
        self.pool.call(address, request, limit, connect).await
    }

    async fn connect_for_calls(
        self: Rc<Self>,
        address: HostPort,
    ) -> Result<Box<dyn Link>, RpcError> {
        let from = self.own_address();
        match self.dial(&address, Purpose::Calls { from }).await {
            Ok((_, answer)) if answer.rejection.or(self.check_peer(&answer)).is_some() => {
                Err(RpcError::Absent)
            }
            Ok((link, answer)) => {
                self.admission.note_answer(&answer);
                Ok(link)
            }
            Err(DialError::Refused | DialError::OtherCluster) => Err(RpcError::Absent),
            Err(DialError::Silent | DialError::Other(_)) => Err(RpcError::Unsent),
        }
    }
}
