//! The settings for policy, in both formats.

use berth_proto::{Enrolment, PreemptMode, Site};
use berth_slurm::config;
use berth_slurm::policy::{format_weights, parse_weights};

fn load(name: &str, text: &str) -> Site {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join(name), text).unwrap();
    config::load(dir.path().join(name)).unwrap()
}

const NODES: &str = "[[nodes]]\nnames = 'n1'\ncpus = 1\nmemory = '1G'\n";

#[test]
fn both_formats_can_say_the_same() {
    let toml = load(
        "site.toml",
        &format!(
            "require_account = 'always'\ndeny_on_limit = false\npriority_weight_age = 7\nusage_half_life = '1d'
             preempt_by = 'partition'\n{NODES}[[partitions]]\nname = 'p'\ntier = 3\nmax_nodes = 2
             allow_accounts = ['A', 'b']\nbilling = 'cpu=1,mem=0.25G'\npreempt_mode = 'cancel'"
        ),
    );
    let slurm = load(
        "slurm.conf",
        "AccountingStorageEnforce=limits,qos\nPriorityType=priority/multifactor\nPriorityWeightAge=7
         PriorityDecayHalfLife=1-0\nPreemptType=preempt/partition_prio\nPreemptMode=REQUEUE\nNodeName=n1
         PartitionName=p Nodes=n1 Default=YES PriorityTier=3 MaxNodes=2 AllowAccounts=a,B \
         TRESBillingWeights=\"CPU=1.0,Mem=.25g\" PreemptMode=CANCEL",
    );
    assert_eq!((&toml.policy, &toml.partitions), (&slurm.policy, &slurm.partitions));
    assert_eq!(toml.partitions[0].policy.as_ref().unwrap().preempt_mode(), PreemptMode::Cancel);
}

#[test]
fn limits_hold_by_default_except_in_a_slurm_conf() {
    let own = load("site.toml", NODES).policy.unwrap();
    assert!(own.enforce_limits && own.enrolment() == Enrolment::WhereDefined && own.multifactor.is_none());
    let slurms = load("slurm.conf", "NodeName=n1\nPartitionName=p Nodes=n1").policy.unwrap();
    assert!(!slurms.enforce_limits && slurms.enrolment() == Enrolment::Never);
}

#[test]
fn weights_are_exact_or_refused() {
    let text = "cpu=-0.1,mem=0.25G,gres/gpu:a100=2K";
    assert_eq!(format_weights(&parse_weights(text).unwrap()), text);
    for bad in ["cpu", "cpu=.", "cpu=1e3", "cpu=0.0000001", "cpu=99999999999999999999", "gres/=1", "cpu=é"] {
        assert!(parse_weights(bad).is_err(), "{bad}");
    }
}
