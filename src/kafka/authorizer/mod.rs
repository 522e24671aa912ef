//! Checks requests against the ACLs. Every protocol's requests pass through here, and
//! `dispatch` takes no API that is not [`Authorize`].
//!
//! The operations that each request needs, and the errors, are Kafka's.

mod cluster;
mod groups;
mod share_groups;
mod topics;
mod transactions;

use std::rc::Rc;
use std::sync::Arc;

use crate::auth::acl::{CLUSTER_NAME, Kind, Operation};
use crate::auth::{AccessLevel, Principal};
use crate::metrics::{self, Counter};
use crate::shard::{Shard, TopicView, View};
use crate::wire::{ErrorCode, Request, Uuid};

/// What a principal may do, at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub(crate) shard: &'a Rc<Shard>,
    pub(crate) view: &'a View,
    pub(crate) principal: &'a Principal,
}

/// Completes a response with the refusals of what was taken out of its request, and removes what
/// the principal may not see.
pub(super) type ResponseFilter<T> = Box<dyn FnOnce(&mut T, Access<'_>)>;

/// `Err` is the whole response to a request that is not to be handled.
type Authorized<R> = Result<ResponseFilter<<R as Request>::Response>, <R as Request>::Response>;

pub(super) trait Authorize: Request {
    /// Takes out of the request what the principal may not do. An unrestricted one skips this.
    fn authorize(&mut self, access: Access<'_>, version: i16) -> Authorized<Self>;
}

fn amend<T, E>(change: impl FnOnce(&mut T, Access<'_>) + 'static) -> Result<ResponseFilter<T>, E> {
    Ok(Box::new(change))
}

fn pass<T, E>() -> Result<ResponseFilter<T>, E> {
    amend(|_, _| {})
}

/// A response that has only this error.
macro_rules! refusal {
    ($Response:ident) => {
        |error_code| $Response {
            error_code,
            ..Default::default()
        }
    };
}
use refusal;

/// For requests that are allowed or refused as a whole.
macro_rules! whole {
    ($($Request:ident => $Response:ident: |$request:pat_param, $access:ident| $outcome:expr;)*) => {$(
        impl Authorize for $Request {
            fn authorize(&mut self, $access: Access<'_>, _: i16) -> Authorized<Self> {
                let $request = &*self;
                $outcome.map_err(refusal!($Response))?;
                pass()
            }
        }
    )*};
}
use whole;

fn denial(kind: Kind) -> ErrorCode {
    match kind {
        Kind::Topic => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
        Kind::Group => ErrorCode::GROUP_AUTHORIZATION_FAILED,
        Kind::Cluster => ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
        Kind::TransactionalId => ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    }
}

impl<'a> Access<'a> {
    /// For leaving things out of a list, which is no refusal.
    pub(crate) fn allows(self, operation: Operation, kind: Kind, name: &str) -> bool {
        let (acls, who) = (&self.view.image.security.acls, self.principal.identity());
        match self.principal.access_level {
            AccessLevel::Unrestricted => true,
            AccessLevel::Restricted => acls.allow(who, operation, kind, name),
            AccessLevel::Unauthenticated => false,
        }
    }

    pub(super) fn shows(self, kind: Kind, name: &str) -> bool {
        self.allows(Operation::Describe, kind, name)
    }

    fn allows_on_cluster(self, operation: Operation) -> bool {
        self.allows(operation, Kind::Cluster, CLUSTER_NAME)
    }

    pub(crate) fn check(
        self,
        operation: Operation,
        kind: Kind,
        name: &str,
    ) -> Result<(), ErrorCode> {
        if self.allows(operation, kind, name) {
            return Ok(());
        }
        metrics::add(Counter::AuthorizationFailures, 1);
        let (user, address) = self.principal.identity();
        let name = &name[..name.floor_char_boundary(crate::auth::NAME_BYTES_MAX)];
        let (operation, kind_name) = (operation.name(), kind.name());
        tracing::debug!(?user, %address, "denying {operation} on {kind_name} {name:?}");
        Err(denial(kind))
    }

    pub(crate) fn check_cluster(self, operation: Operation) -> Result<(), ErrorCode> {
        self.check(operation, Kind::Cluster, CLUSTER_NAME)
    }

    /// For Produce and Fetch, which find and check each topic as they come to it.
    pub(super) fn topic(
        self,
        operation: Operation,
        name: &str,
        id: Option<Uuid>,
    ) -> Result<&'a Arc<TopicView>, ErrorCode> {
        let known = id.map(|id| self.view.with_id(id)).transpose()?;
        self.check(
            operation,
            Kind::Topic,
            known.map_or(name, |it| &it.topic.name),
        )?;
        known.map_or_else(|| self.view.named(name), Ok)
    }

    /// Takes out the items whose resource the principal may not use.
    fn take_denied<T>(
        self,
        items: &mut Vec<T>,
        (operation, kind): (Operation, Kind),
        name_of: impl Fn(&T) -> &String,
    ) -> Vec<T> {
        let is_denied = |item: &mut T| self.check(operation, kind, name_of(item)).is_err();
        items.extract_if(.., is_denied).collect()
    }

    /// Clears those of a response's `authorized_operations` that are not.
    fn narrow(self, operations: &mut i32, kind: Kind, name: &str) {
        for &operation in Operation::ALL {
            let bit = 1 << operation as i8;
            if *operations & bit != 0 && !self.allows(operation, kind, name) {
                *operations &= !bit;
            }
        }
    }
}
