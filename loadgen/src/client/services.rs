//! What a run asks of a cluster besides its topics: producer ids, coordinators and settings.

use std::collections::{BTreeMap, HashMap};

use ringmill::admin::{self, ClassicMember};
use ringmill::wire::ErrorCode;
use ringmill::wire::messages::*;

use super::CLIENT_ID;
use super::admin::Admin;
use super::cluster::{Cluster, address, address_of, only};
use crate::error::{Error, Result};

const TRANSACTION_KEY: i8 = 1;
/// The level of the feature that stands for KIP-890.
const TRANSACTION_VERSION_MIN: i16 = 2;

impl Cluster {
    /// Returns a producer id and its epoch.
    pub fn new_producer_id(&mut self) -> Result<(i64, i16)> {
        let reply = self.controller()?.call(&InitProducerIdRequest::default())?;
        Error::check(reply.error_code, &None, || "give a producer id".into())?;
        Ok((reply.producer_id, reply.producer_epoch))
    }

    pub fn check_transaction_version(&mut self) -> Result<()> {
        let request = ApiVersionsRequest {
            client_software_name: CLIENT_ID.to_owned(),
            client_software_version: env!("CARGO_PKG_VERSION").to_owned(),
            ..Default::default()
        };
        let reply = self.controller()?.call(&request)?;
        Error::check(reply.error_code, &None, || "list its features".into())?;
        let mut features = reply.finalized_features.iter();
        let feature = features.find(|it| it.name == "transaction.version");
        match feature.map_or(0, |it| it.max_version_level) {
            TRANSACTION_VERSION_MIN.. => Ok(()),
            level => Err(Error::Broker(format!(
                "the cluster has transaction.version {level}, and loadgen's transactions need {TRANSACTION_VERSION_MIN}, as in Kafka 4"
            ))),
        }
    }

    pub fn delete_group<'a>(
        &mut self,
        group: &str,
        members: impl Iterator<Item = &'a ClassicMember>,
    ) -> Result<()> {
        let mut coordinator = Admin::connect(&find_coordinator(&mut self.controller()?, group)?)?;
        for request in members.filter_map(ClassicMember::leave) {
            coordinator.call(&request)?;
        }
        let groups_names = vec![group.to_owned()];
        let reply = coordinator.call(&DeleteGroupsRequest { groups_names })?;
        match only(reply.results)?.error_code {
            ErrorCode::GROUP_ID_NOT_FOUND => Ok(()),
            code => Error::check(code, &None, || "delete a group".into()),
        }
    }

    /// One broker's configs, without the sensitive ones, which it withholds.
    pub fn broker_settings(&mut self) -> Result<BTreeMap<String, String>> {
        let brokers = self.metadata(&admin::metadata(Some(&[]), false))?.brokers;
        let broker = brokers.iter().min_by_key(|it| it.node_id);
        let broker = broker.ok_or_else(|| Error::bad_reply("it lists no broker"))?;
        let request = admin::describe_configs(BROKER_RESOURCE, &broker.node_id.to_string());
        let configs = only(Admin::connect(&address_of(broker))?.call(&request)?.results)?.configs;
        Ok(configs
            .into_iter()
            .filter_map(|it| Some((it.name, it.value?)))
            .collect())
    }
}

/// Returns each id's coordinator address, from one request.
pub(super) fn find_transaction_coordinators(
    admin: &mut Admin,
    ids: &[String],
) -> Result<Vec<Result<String>>> {
    let reply = admin.call(&FindCoordinatorRequest {
        key_type: TRANSACTION_KEY,
        coordinator_keys: ids.to_vec(),
        ..Default::default()
    })?;
    let found: HashMap<_, _> = reply.coordinators.iter().map(|it| (&it.key, it)).collect();
    let address_for = |id| {
        let it =
            (found.get(id)).ok_or_else(|| Error::bad_reply("FindCoordinator leaves out a key"))?;
        Error::check(it.error_code, &it.error_message, || {
            "name a transaction's coordinator".into()
        })?;
        Ok(address(&it.host, it.port))
    };
    Ok(ids.iter().map(address_for).collect())
}

/// Returns the coordinator's address.
pub(super) fn find_coordinator(admin: &mut Admin, group: &str) -> Result<String> {
    let request = FindCoordinatorRequest {
        key: group.to_owned(),
        coordinator_keys: vec![group.to_owned()],
        ..Default::default()
    };
    let mut reply = admin.call(&request)?;
    let (code, message, address) = match reply.coordinators.pop() {
        Some(it) => (it.error_code, it.error_message, address(&it.host, it.port)),
        None => (
            reply.error_code,
            reply.error_message,
            address(&reply.host, reply.port),
        ),
    };
    Error::check(code, &message, || "name a group's coordinator".into())?;
    Ok(address)
}
