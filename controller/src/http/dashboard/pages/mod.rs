//! One module for each page. Each reads through its `Visit`, and so with its reader's rights.

pub mod controllers;
pub mod job;
pub mod node;
pub mod nodes;
pub mod overview;
pub mod plan;
pub mod queue;
pub mod shares;
pub mod usage;
