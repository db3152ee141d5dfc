//! The controller daemon: services, authorisation and the leader's loop.
