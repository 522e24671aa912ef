//! Cluster metadata: a state machine of [`Record`]s, and the controller that decides them.
//!
//! State changes only by committing records to a [`Quorum`] and applying them,
//! at start-up and in service alike. A single node is a quorum of one.

mod configure;
mod controller;
mod decide;
mod image;
mod internal;
mod record;
mod sole_voter;

pub(crate) use controller::{Controller, Quorum, id_from};
pub(crate) use decide::{Change, NewTopic, Refusal, TopicKey, check_topic_name};
#[cfg(test)]
pub(crate) use image::Leadership;
pub(crate) use image::{Broker, Image, Topic};
pub(crate) use internal::OFFSETS_TOPIC;
pub(crate) use record::Record;
pub(crate) use sole_voter::SoleVoter;
