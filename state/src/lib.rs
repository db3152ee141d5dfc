//! The replicated state of a cluster, and the commands that change it.
