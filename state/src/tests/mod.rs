mod control;
mod dependencies;
mod jobs;
mod policy;
mod random;
mod random_policy;
mod reconfigure;
mod steps;
