//! openraft's own test of a storage implementation.

use berth_storage::types::Types;
use berth_storage::{Log, Machine};
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

struct Fresh;

impl StoreBuilder<Types, Log, Machine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let storage = crate::open(dir.path()).unwrap();
        Ok((dir, storage.log, storage.machine))
    }
}

#[tokio::test]
async fn openraft_storage_suite() {
    Suite::test_all(Fresh).await.unwrap();
}
