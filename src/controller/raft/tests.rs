//! openraft's own suite for storage, on a simulated disk.

use std::path::PathBuf;
use std::rc::Rc;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};

use super::log::RaftLog;
use super::machine::StateMachine;
use super::{Applied, MetadataFile, Types};
use crate::io::Host;
use crate::io::sim::{self, SimHost};
use crate::log::superblock::SuperblockFile;

struct NewDirectory;

impl StoreBuilder<Types, RaftLog, StateMachine> for NewDirectory {
    async fn build(&self) -> Result<((), RaftLog, StateMachine), StorageError<Types>> {
        let host = Rc::new(sim::current().unwrap());
        let dir = PathBuf::from(format!("/{}", host.random()));
        host.create_dir(dir.clone()).await.unwrap();
        let superblock = SuperblockFile::open(host.clone(), &dir).await.unwrap();
        let file = MetadataFile::open(host, &dir, superblock).await.unwrap();
        Ok(((), RaftLog(file.clone()), StateMachine(Applied::new(file))))
    }
}

#[test]
fn the_storage_suite_passes() {
    let host = SimHost::new(1, None);
    let outcome = host.run(1_000_000, Suite::test_all(NewDirectory));
    outcome.expect("the suite ends").unwrap();
    host.kill();
}
