//! Writing objects. Nothing that is written here counts until the controller has committed it.

use std::rc::Rc;

use bytes::Bytes;
use futures_channel::oneshot;

use super::format::{BlockBuilder, encode_extents};
use super::{Extent, Index, Location, ObjectId, RemoteError, RemoteLog, RemoteStorage};
use crate::io::Permit;
use crate::log::{AbortedTxn, LogId};
use crate::wire::Offset;
use crate::wire::batch::BatchHeader;

/// For the envelope, and a few aborted transactions.
const BLOCK_OVERHEAD_BYTES: usize = 512;

struct Object {
    id: ObjectId,
    parts: Vec<Bytes>,
    len: usize,
    _permit: Permit,
}

impl Object {
    fn add(&mut self, envelope: Bytes) -> Location {
        let at = Location {
            object: self.id,
            position: self.len as u32,
            len: envelope.len() as u32,
        };
        self.len += envelope.len();
        self.parts.push(envelope);
        at
    }
}

/// The objects of one commit, for any number of partitions.
pub(crate) struct Upload {
    storage: Rc<RemoteStorage>,
    pub(crate) generation: u64,
    is_owner_checked: bool,
    shared: Option<Object>,
    puts: Vec<oneshot::Receiver<Result<(), RemoteError>>>,
}

impl Upload {
    pub(crate) fn new(storage: &Rc<RemoteStorage>) -> Self {
        Self {
            storage: storage.clone(),
            generation: storage.generation(),
            is_owner_checked: false,
            shared: None,
            puts: Vec::new(),
        }
    }

    pub(crate) fn object_count(&self) -> usize {
        self.puts.len()
    }

    async fn new_object(&mut self) -> Result<Object, RemoteError> {
        if !self.is_owner_checked {
            self.storage.check_owner().await?;
            self.is_owner_checked = true;
        }
        let id = ObjectId {
            store: self.storage.own_store(),
            generation: self.generation,
            name: self.storage.random_id(),
        };
        Ok(Object {
            id,
            parts: Vec::new(),
            len: 0,
            _permit: self.storage.objects.take(1).await,
        })
    }

    fn send(&mut self, mut object: Object) {
        let ((done, outcome), storage) = (oneshot::channel(), self.storage.clone());
        self.puts.push(outcome);
        self.storage.host.spawn(Box::pin(async move {
            let _ = done.send(
                storage
                    .put(object.id, std::mem::take(&mut object.parts))
                    .await,
            );
            drop(object);
        }));
    }

    async fn add(&mut self, envelope: Bytes, is_shared: bool) -> Result<Location, RemoteError> {
        let mut object = match self.shared.take_if(|_| is_shared) {
            Some(object) => object,
            None => self.new_object().await?,
        };
        let at = object.add(envelope);
        match is_shared && object.len < self.storage.object_bytes {
            true => self.shared = Some(object),
            false => self.send(object),
        }
        Ok(at)
    }

    /// Makes `index` that of `log`. Extents before `frozen` stay in the root.
    pub(crate) async fn add_index(
        &mut self,
        (id, log): (LogId, &mut RemoteLog),
        mut index: Index,
        frozen: Offset,
        is_shared: bool,
    ) -> Result<(), RemoteError> {
        let own_store = self.storage.own_store();
        while let Some(places) = index.to_fold(frozen, own_store) {
            let children = &index.0[places.clone()];
            let list = Extent::over(
                children,
                self.add(encode_extents(id, children), false).await?,
            );
            index.0.splice(
                places,
                [Extent {
                    depth: list.depth.max(2),
                    ..list
                }],
            );
        }
        let at = self.add(encode_extents(id, &index.0), is_shared).await?;
        log.index
            .replace(at)
            .inspect(|old| self.storage.cache.remove(old));
        log.index_shared_ms = is_shared.then(|| self.storage.host.now_ms());
        log.bytes = index.bytes();
        log.origin_bytes = index
            .0
            .iter()
            .filter(|it| it.at.object.store != own_store)
            .map(|it| it.bytes.max(1))
            .sum();
        self.storage.cache.add_list(at, Rc::new(index.0));
        Ok(())
    }

    /// Succeeds only if the store has every object.
    pub(crate) async fn finish(mut self) -> Result<(), RemoteError> {
        self.shared.take().into_iter().for_each(|it| self.send(it));
        for put in self.puts {
            put.await.expect("the task sends its outcome")?;
        }
        Ok(())
    }
}

/// Packs one partition's batches into blocks, and those into objects.
pub(crate) struct ExtentWriter<'a> {
    upload: &'a mut Upload,
    id: LogId,
    /// Where the next block starts.
    start: Offset,
    block: Option<BlockBuilder>,
    object: Option<(Object, Vec<Extent>)>,
    done: Vec<Extent>,
    /// So that a small upload takes little memory.
    expected_bytes: usize,
}

impl<'a> ExtentWriter<'a> {
    pub(crate) fn new(
        upload: &'a mut Upload,
        id: LogId,
        start: Offset,
        expected_bytes: u64,
    ) -> Self {
        Self {
            upload,
            id,
            start,
            block: None,
            object: None,
            done: Vec::new(),
            expected_bytes: expected_bytes as usize,
        }
    }

    pub(crate) fn object_count(&self) -> usize {
        self.done.len()
    }

    /// Each batch must hold the offset after the last one. Replicas that have compacted by themselves differ in where a gap begins.
    pub(crate) async fn push(
        &mut self,
        header: &BatchHeader,
        batch: &[u8],
        aborted_in: Option<AbortedTxn>,
    ) -> Result<(), RemoteError> {
        let (block_bytes, id) = (self.upload.storage.block_bytes, self.id);
        let end = self.block.as_ref().map_or(self.start, |it| it.end);
        assert!(
            (header.base_offset..header.next_offset()).contains(&end),
            "offsets have no gaps"
        );
        if self.block.as_ref().is_some_and(|it| {
            it.batch_bytes() + batch.len() > block_bytes
                || header.base_offset < end
                || (aborted_in.is_none() && it.would_hide(header))
        }) {
            self.close_block().await?;
        }
        let capacity = self.expected_bytes.min(block_bytes) + BLOCK_OVERHEAD_BYTES;
        self.block
            .get_or_insert_with(|| BlockBuilder::new(id, capacity))
            .push(header, batch, aborted_in);
        Ok(())
    }

    fn extent_of(&mut self, block: &BlockBuilder) -> impl FnOnce(Location, bool) -> Extent + use<> {
        let (start, now_ms) = (
            std::mem::replace(&mut self.start, block.end),
            self.upload.storage.host.now_ms(),
        );
        let (end, bytes, max_timestamp) =
            (block.end, block.batch_bytes() as u64, block.max_timestamp);
        move |at, is_shared| Extent {
            start,
            end,
            at,
            depth: 0,
            is_shared,
            bytes,
            max_timestamp,
            first_ms: now_ms,
            last_ms: now_ms,
        }
    }

    async fn close_block(&mut self) -> Result<(), RemoteError> {
        let Some(block) = self.block.take() else {
            return Ok(());
        };
        let (mut object, mut blocks) = match self.object.take() {
            Some(open) => open,
            None => (self.upload.new_object().await?, Vec::new()),
        };
        blocks.push(self.extent_of(&block)(object.add(block.finish()), false));
        let is_full =
            object.len + self.upload.storage.block_bytes / 2 >= self.upload.storage.object_bytes;
        self.object = Some((object, blocks));
        if is_full {
            self.close_object();
        }
        Ok(())
    }

    fn close_object(&mut self) {
        if let Some((mut object, blocks)) = self.object.take() {
            self.done.push(match blocks[..] {
                [only] => only,
                _ => Extent::over(&blocks, object.add(encode_extents(self.id, &blocks))),
            });
            self.upload.send(object);
        }
    }

    /// Drops the batches that are not in a full object.
    pub(crate) fn full_objects(self) -> Vec<Extent> {
        self.done
    }

    /// With `may_share`, a last block that would be alone in its object goes into the shared one.
    pub(crate) async fn finish(mut self, may_share: bool) -> Result<Vec<Extent>, RemoteError> {
        if let Some(block) = self.block.take_if(|_| may_share && self.object.is_none()) {
            let extent = self.extent_of(&block);
            self.done
                .push(extent(self.upload.add(block.finish(), true).await?, true));
        }
        self.close_block().await?;
        self.close_object();
        Ok(self.done)
    }
}
