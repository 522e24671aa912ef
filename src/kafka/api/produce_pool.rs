//! Keeps the memory of finished Produce requests for the next ones.

use std::cell::RefCell;

use crate::shard::{Append, AppendResults};
use crate::wire::messages::{ProduceRequest, ProduceResponse};

/// For each of a shard's pools.
const POOL_BYTES_MAX: usize = 512 << 10;

thread_local! {
    static REQUESTS: RefCell<Pool<ProduceRequest>> = RefCell::default();
    static APPENDS: RefCell<Pool<Vec<Append>>> = RefCell::default();
    static RESPONSES: RefCell<Pool<(ProduceResponse, AppendResults)>> = RefCell::default();
}

#[derive(Default)]
struct Pool<T> {
    /// Each with its size.
    items: Vec<(T, usize)>,
    bytes: usize,
}

impl<T: Default> Pool<T> {
    fn take(&mut self) -> T {
        let (item, bytes) = self.items.pop().unwrap_or_default();
        self.bytes -= bytes;
        item
    }

    fn put(&mut self, item: T, heap_bytes: usize) {
        let bytes = size_of::<T>() + heap_bytes;
        if self.bytes + bytes <= POOL_BYTES_MAX {
            self.bytes += bytes;
            self.items.push((item, bytes));
        }
    }
}

fn heap_bytes<T>(items: &Vec<T>, of_one: impl Fn(&T) -> usize) -> usize {
    items.capacity() * size_of::<T>() + items.iter().map(of_one).sum::<usize>()
}

/// Its contents are stale.
pub(super) fn take_request() -> ProduceRequest {
    REQUESTS.with_borrow_mut(Pool::take)
}

/// Its records must have been taken out.
pub(super) fn put_request(request: ProduceRequest) {
    let bytes = heap_bytes(&request.topic_data, |topic| {
        topic.name.capacity() + heap_bytes(&topic.partition_data, |_| 0)
    });
    REQUESTS.with_borrow_mut(|pool| pool.put(request, bytes));
}

pub(super) fn take_appends() -> Vec<Append> {
    APPENDS.with_borrow_mut(Pool::take)
}

/// It must be empty.
pub(super) fn put_appends(appends: Vec<Append>) {
    let bytes = heap_bytes(&appends, |_| 0);
    APPENDS.with_borrow_mut(|pool| pool.put(appends, bytes));
}

/// The response's topics are stale, and have no partitions.
pub(super) fn take_response() -> (ProduceResponse, AppendResults) {
    RESPONSES.with_borrow_mut(Pool::take)
}

/// `results` must have been drained.
pub(super) fn put_response(mut response: ProduceResponse, results: AppendResults) {
    response.node_endpoints = Vec::new();
    (response.responses.iter_mut()).for_each(|topic| topic.partition_responses.clear());
    let bytes = heap_bytes(&response.responses, |topic| {
        topic.name.capacity() + heap_bytes(&topic.partition_responses, |_| 0)
    });
    let bytes = bytes + results.heap_bytes();
    RESPONSES.with_borrow_mut(|pool| pool.put((response, results), bytes));
}
