//! Loads the blocks that a reader will probably want next.
//!
//! A request costs a store more than a megabyte does, so neighbours in an object share one.

use std::rc::Rc;
use std::task::Poll;

use futures_util::future::join_all;

use super::cache::{Lookup, Need};
use super::{Extent, Location, RemoteLog, RemoteStorage};
use crate::io::yield_now;
use crate::log::LogId;

/// For a reader that may want only a few records.
const BLOCKS_AT_FIRST: usize = 8;
/// For one that has also read the block before.
const BLOCKS_MAX: usize = 32;
const BLOCKS_PER_REQUEST: usize = 8;

fn are_neighbours(first: &Location, second: &Location) -> bool {
    first.object == second.object && first.range().end == second.range().start
}

impl RemoteStorage {
    pub(super) fn read_ahead(self: &Rc<Self>, id: LogId, log: &RemoteLog, current: &Extent) {
        let extent_at = |offset| match self.poll_extent(id, log, offset) {
            Poll::Ready(found) => found.ok(),
            Poll::Pending => None,
        };
        let is_sequential = extent_at(current.start - 1)
            .is_some_and(|it| it.at != current.at && self.cache.is_read(&it.at));
        let (count, per_request) = match is_sequential {
            true => (BLOCKS_MAX, BLOCKS_PER_REQUEST),
            false => (BLOCKS_AT_FIRST, 1),
        };
        let later = std::iter::successors(extent_at(current.end), |it| extent_at(it.end));
        let mut reserved = Vec::new();
        for (place, extent) in later.take(count).enumerate() {
            // The last few wait until they fill a request.
            if place + per_request > count
                && reserved.is_empty()
                && !self.cache.contains(&extent.at)
            {
                break;
            }
            match self.cache.look_up(extent.at, Need::ReadAhead) {
                Lookup::Reserved => reserved.push(extent.at),
                Lookup::Wait if !self.cache.contains(&extent.at) => break,
                _ => {}
            }
        }
        let runs = reserved.chunk_by(are_neighbours);
        for blocks in runs.flat_map(|it| it.chunks(per_request)) {
            self.host
                .spawn(Box::pin(self.clone().load_neighbours(id, blocks.to_vec())));
        }
    }

    async fn load_neighbours(self: Rc<Self>, id: LogId, blocks: Vec<Location>) {
        let whole = Location {
            len: blocks.iter().map(|it| it.len).sum(),
            ..blocks[0]
        };
        let bytes = match blocks.len() {
            1 => None,
            _ => self.get(whole, |it| Ok(it.clone())).await.ok(),
        };
        let (mut rest, mut missing) = (bytes.as_deref().unwrap_or_default(), Vec::new());
        for at in blocks {
            let own = rest
                .split_off(..rest.len().min(at.len as usize))
                .unwrap_or_default();
            match self.to_block(id, own) {
                Ok(block) => self.cache.fill(at, Ok(Rc::new(block)), Need::ReadAhead),
                Err(_) => missing.push(at),
            }
            yield_now().await;
        }
        // Each then gets an error of its own, and damage spoils no neighbour.
        let load_alone = async |at| {
            let block = self.get(at, |bytes| self.to_block(id, bytes)).await;
            self.cache
                .fill(at, block.map(|it| Rc::new(it) as _), Need::ReadAhead);
        };
        join_all(missing.into_iter().map(load_alone)).await;
    }
}
