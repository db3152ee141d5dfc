//! The Raft log on sled, snapshot files and job history.
