//! What MPI libraries ask of `srun`, with small clients in their place.

use std::os::unix::process::CommandExt;

use nix::unistd::{User, geteuid};

use crate::harness::{Cluster, eventually, repository, skip};
use crate::{GATE, TWO_NODES};

/// Each rank reads what the next has put, in the words that MPICH uses.
const PMI_1: &str = r#"ask() { echo "cmd=$*" >&$PMI_FD; read -r answer <&$PMI_FD; }
ask init pmi_version=1 pmi_subversion=1
[ "$1$PMI_RANK" = abort1 ] && ask abort exitcode=7
ask put kvsname=x key=k$PMI_RANK value=v=$PMI_RANK
ask barrier_in
ask get kvsname=x key=k$(((PMI_RANK + 1) % PMI_SIZE)); next=${answer#*value=}
ask get kvsname=x key=PMI_process_mapping; echo "$next ${answer#*value=}"
ask finalize"#;

const PMI_2: &str = r#"echo cmd=init pmi_version=2 pmi_subversion=0 >&$PMI_FD; read -r answer <&$PMI_FD
ask() { printf '%-6d%s' ${#1} "$1" >&$PMI_FD; read -r -N6 length <&$PMI_FD; read -r -N$length answer <&$PMI_FD; }
ask "cmd=fullinit;pmirank=$PMI_RANK;"
ask "cmd=kvs-put;key=k$PMI_RANK;value=a;;$PMI_RANK;"
ask 'cmd=kvs-fence;'
ask "cmd=kvs-get;key=k$((1 - PMI_RANK));"; echo "$answer"
ask 'cmd=finalize;'"#;

#[test]
fn pmi_joins_ranks_across_nodes_and_an_abort_ends_them_all() {
    let cluster = Cluster::start_with(TWO_NODES, &["--controllers", "1"]);
    cluster.write("one", PMI_1);
    cluster.write("two", PMI_2);
    let map = "(vector,(0,2,1))";
    let printed = cluster.sh("srun -l -N2 --ntasks-per-node=2 -m cyclic bash one | sort");
    assert_eq!(printed, format!("0: v=1 {map}\n1: v=2 {map}\n2: v=3 {map}\n3: v=0 {map}\n"));
    assert_eq!(cluster.sh("srun -N2 -n4 bash one abort 2> /dev/null || echo $?"), "7\n");
    let found = "cmd=kvs-get-response;found=TRUE;value=a;;";
    assert_eq!(cluster.sh("srun -l -N2 bash two | sort"), format!("0: {found}1;rc=0;\n1: {found}0;rc=0;\n"));
    assert_eq!(cluster.sh("srun --mpi=none env | grep -c ^PMI || true"), "0\n");
}

#[test]
fn pmix_shares_data_in_a_fence_or_on_request() {
    let cluster = Cluster::start_with(TWO_NODES, &["--controllers", "1"]);
    let build = format!(
        "cc {} $(pkg-config --cflags --libs pmix)",
        repository("tests/cluster/pmix_client.c").display()
    );
    if !cluster.command("sh").args(["-c", &build]).output().unwrap().status.success() {
        return skip("the test of PMIx", "it needs pkg-config, and libpmix with its headers");
    }
    for mode in ["collect", "request"] {
        let printed = cluster.sh(&format!("srun -N2 --ntasks-per-node=2 ./a.out {mode} | sort | xargs"));
        assert_eq!(printed, "0/4:0:2 1/4:1:3 2/4:0:0 3/4:1:1\n", "{mode}");
    }
}

#[test]
fn another_user_is_hung_up_on_even_with_the_namespace() {
    let (true, Some(other)) = (geteuid().is_root(), User::from_name("nobody").unwrap()) else {
        return skip("the test of another user's call to PMIx", "it needs root, and the user nobody");
    };
    let cluster = Cluster::start_with(TWO_NODES, &["--controllers", "1"]);
    let task = format!("echo ${{PMIX_SERVER_URI4##*:}} $PMIX_NAMESPACE > address; {GATE}");
    cluster.write("task", task);
    let job = cluster.submit(&["-o", "out", "--wrap", "srun sh task"]);
    eventually("the task runs", || cluster.read("address").ends_with('\n'));
    let call = "trap '' PIPE; set -- $0; exec 3<> /dev/tcp/127.0.0.1/$1 && { echo $2 >&3; read -t 30 <&3; echo $?; }";
    let mut caller = cluster.command("bash");
    let heard = caller.args(["-c", call, &cluster.read("address")]).uid(other.uid.as_raw()).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&heard.stdout), "1\n");
    cluster.write("gate", "");
    cluster.await_state(job, "COMPLETED");
    assert_eq!(cluster.read("out"), "");
}
