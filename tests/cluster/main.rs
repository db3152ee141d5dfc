//! Black-box tests: real daemons, real jobs, and the commands that users type.

#[path = "../harness/mod.rs"]
mod harness;

mod api;
mod audit;
mod backups;
mod changes;
mod clocks;
mod confinement;
mod conformance;
mod dashboard;
mod disks;
mod extras;
mod failover;
mod health;
mod identity;
mod input;
mod jobs_on_nodes;
mod joining;
mod limits;
mod listings;
mod live_config;
mod lost_replies;
mod manual;
mod membership;
mod moving;
mod mpi;
mod node_loss;
mod packaging;
mod placement;
mod policy;
mod polling;
mod power_cut;
mod reads;
mod refusals;
mod replicas;
mod reports;
mod reservations;
mod retention;
mod signals;
mod site_rules;
mod step_limits;
mod steps;
mod tools;
mod up_and_down;
mod upgrades;
mod verify;
mod waiting;
mod watching;

/// Two nodes that take 16 jobs each. Tests add settings of their own to it.
const TWO_NODES: &str = "SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
MaxArraySize=1000001
MaxJobCount=5000000
KillWait=2
NodeName=n[1-2] CPUs=16 RealMemory=16000
PartitionName=main Nodes=n[1-2] Default=YES State=UP
";

/// For a job's script: blocks until the test writes the file `gate`.
const GATE: &str = "until [ -e gate ]; do sleep 0.1; done";
