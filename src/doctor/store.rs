//! Whether the object store can be reached, and whose it is.

use futures_util::FutureExt;

use super::Finding;
use crate::io::{BlockingStore, StoreAddress};
use crate::log::remote::read_owner;
use crate::node::remote::PointName;
use crate::wire::Uuid;

/// It only reads. `cluster` is that of the data directory, if it has one.
pub(super) fn check(address: Option<StoreAddress>, cluster: Option<Uuid>) -> Finding {
    let Some(store) = address.map(BlockingStore) else {
        return Finding::skipped("remote.storage.url is not given");
    };
    let found = async {
        std::io::Result::Ok((
            PointName::list(&store).await?.len(),
            read_owner(&store).await?,
        ))
    };
    let url = &store.0.url;
    match found.now_or_never().expect("the store blocks") {
        Err(cause) => Finding::ok(format!("cannot read {url}: {cause}")).fail_unless(
            false,
            "check the bucket, the endpoint, the region and the keys",
        ),
        Ok((_, None)) => Finding::ok(format!("{url} can be read, and no cluster has claimed it")),
        Ok((points, Some(owner))) => Finding::ok(format!(
            "{url} belongs to cluster {}, and has {points} restore points",
            owner.cluster
        ))
        .fail_unless(
            cluster.is_none_or(|it| it == owner.cluster),
            "give this cluster a prefix of its own",
        ),
    }
}
