//! The node daemon, its job supervisors and the local socket.
