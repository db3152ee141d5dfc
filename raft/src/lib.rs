//! openraft wiring: transport, membership and the read barrier.
