//! An object store that fails, delays, loses replies, and stores an object long after it gave up.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::SimHost;
use crate::io::{Host, Io, ObjectStore};

const DELAY_MAX_US: u64 = 300_000;

#[derive(Default)]
pub(crate) struct Bucket {
    pub(crate) objects: RefCell<BTreeMap<String, Bytes>>,
    /// Of a hundred requests. With 100, the store is down.
    pub(crate) fault_percent: Cell<u64>,
}

pub(super) struct SimStore {
    pub(super) host: SimHost,
    pub(super) bucket: Rc<Bucket>,
}

impl SimStore {
    fn call<T: 'static>(
        &self,
        action: impl FnOnce(&mut BTreeMap<String, Bytes>) -> io::Result<T> + 'static,
    ) -> Io<T> {
        let (host, bucket) = (self.host.clone(), self.bucket.clone());
        let fault = (host.random() % 100 < bucket.fault_percent.get()).then(|| host.random() % 4);
        let (delay, is_down) = (
            Duration::from_micros(host.random() % DELAY_MAX_US),
            bucket.fault_percent.get() == 100,
        );
        let act = move || action(&mut bucket.objects.borrow_mut());
        Box::pin(async move {
            host.delay().await;
            match fault {
                None => return act(),
                Some(0) if !is_down => {
                    host.sleep(delay).await;
                    return act();
                }
                Some(1) if !is_down => drop(act()),
                Some(2) if !is_down => {
                    let pause = host.sleep(delay);
                    host.spawn(Box::pin(async {
                        pause.await;
                        drop(act());
                    }));
                }
                _ => {}
            }
            Err(ErrorKind::TimedOut.into())
        })
    }
}

impl ObjectStore for SimStore {
    fn get(&self, key: String, range: Option<Range<u64>>) -> Io<Bytes> {
        self.call(move |all| {
            let whole = all.get(&key).ok_or(ErrorKind::NotFound)?;
            Ok(range.map_or(whole.clone(), |it| {
                whole.slice(it.start as usize..it.end as usize)
            }))
        })
    }

    fn put(&self, key: String, parts: Vec<Bytes>) -> Io<()> {
        self.call(move |all| {
            // Only the owner object is in no directory.
            let may_change = !key.contains('/');
            assert!(
                all.insert(key, parts.concat().into()).is_none() || may_change,
                "an object is overwritten"
            );
            Ok(())
        })
    }

    fn put_if_absent(&self, key: String, bytes: Bytes) -> Io<()> {
        self.call(|all| {
            all.entry(key).or_insert(bytes);
            Ok(())
        })
    }

    fn list(&self, directory: &'static str) -> Io<Vec<String>> {
        self.call(move |all| {
            Ok(all
                .keys()
                .filter(|it| it.split_once('/').is_some_and(|it| it.0 == directory))
                .cloned()
                .collect())
        })
    }

    fn delete(&self, keys: Vec<String>) -> Io<()> {
        self.call(move |all| {
            keys.iter().for_each(|it| drop(all.remove(it)));
            Ok(())
        })
    }
}
