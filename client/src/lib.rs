//! Typed access to a cluster: TLS, finding the leader, retries.
