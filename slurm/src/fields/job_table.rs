//! The fields of jobs.

use berth_proto::memory::Kind::{PerCpuMb, PerGpuMb, PerNodeMb};
use berth_proto::{JobState, Per};
use berth_state::Time;

use super::Value::{self, Absent, Elapsed, Kilobytes, Megabytes};
use super::usage::{cpu_ms, largest_task_kb, tres_usage};
use super::{Field, Getter, JobRow, Jobs, Unknown};
use crate::values::{format_dependencies, format_licenses, state_code, state_name};

const fn field(name: &'static str, get: Getter<Jobs>) -> Field<Jobs> {
    Field::<Jobs>::new(name, get)
}

/// A field of `squeue` for a feature that no job here uses, with what Slurm prints then.
const fn unused(
    letters: &'static str,
    names: &'static str,
    header: &'static str,
    word: &'static str,
) -> Field<Jobs> {
    field("unused", |_| Absent).listed(letters, names, header).or(word)
}

/// The same for `sacct`.
const fn unaccounted(names: &'static str, width: i16) -> Field<Jobs> {
    field("unused", |_| Absent).sacct(names, width)
}

/// A field that only steps have.
const fn of_step(name: &'static str, get: Getter<Jobs>) -> Field<Jobs> {
    field(name, |_| Absent).in_step(get)
}

fn time<'a>(time: Option<Time>) -> Value<'a> {
    Value::time(time.map(|time| time.0))
}

fn if_asked<'a>(count: u32) -> Value<'a> {
    if count == 0 { Absent } else { Value::number(count) }
}

fn hosts(names: &[String]) -> Value<'_> {
    Value::hosts(names.iter().map(String::as_str))
}

pub static JOB_FIELDS: &[Field<Jobs>] = &[
    // Who and what.
    field("id", |r| r.full_id())
        .listed("i", "JobArrayID,StepID", "JOBID")
        .sacct("JobID", -12)
        .in_step(|r| r.step_id())
        .ordered_by(|r| Value::Task { array: r.job.origin().0, index: r.first_task() }),
    field("raw_id", |r| Value::number(r.job.id.0))
        .listed("A", "JobID", "JOBID")
        .sacct("JobIDRaw", -12)
        .in_step(|r| Value::text(format!("{}.{}", r.job.id, r.step_suffix()))),
    field("origin_id", |r| Value::number(r.job.origin().0)).listed("F", "ArrayJobID", "ARRAY_JOB_ID"),
    field("array_id", |r| r.job.array.as_ref().map_or(Absent, |part| Value::number(part.id.0))),
    field("tasks", |r| r.task_ids())
        .listed("K", "ArrayTaskID", "ARRAY_TASK_ID")
        .or("N/A")
        .ordered_by(|r| Value::number(r.first_task())),
    field("throttle", |r| r.throttle().map_or(Absent, Value::number)),
    field("name", |r| Value::text(&r.job.spec.name))
        .listed("j", "Name", "NAME")
        .sacct("JobName", 10)
        .in_step(|r| r.step_name()),
    field("user", |r| Value::text(&r.job.owner.name)).listed("u", "UserName", "USER").sacct("User", 9),
    field("uid", |r| Value::number(r.job.owner.uid)).listed("U", "UserID", "UID").sacct("UID", 6),
    field("group", |r| Value::text(&r.job.owner.group_name))
        .listed("g", "GroupName", "GROUP")
        .sacct("Group", 9),
    field("gid", |r| Value::number(r.job.owner.gid)).listed("G", "GroupID", "GROUP").sacct("GID", 6),
    field("account", |r| Value::filled(&r.job.spec.account))
        .listed("a", "Account", "ACCOUNT")
        .sacct("Account", 10)
        .also_in_step(),
    field("partition", |r| Value::list(r.partitions))
        .listed("P", "Partition", "PARTITION")
        .sacct("Partition", 10),
    field("cluster", |r| Value::text(r.context.state.site().name()))
        .listed("", "Cluster", "CLUSTER")
        .sacct("Cluster", 10)
        .also_in_step(),
    field("qos", |r| Value::filled(&r.job.spec.qos)).listed("q", "QOS", "QOS").sacct("QOS", 10),
    field("comment", |r| Value::filled(&r.job.spec.comment))
        .listed("k", "Comment", "COMMENT")
        .sacct("Comment", 14),
    field("association_id", |r| {
        let id =
            r.partition().and_then(|partition| r.context.state.policy().association_id(r.job, partition.id));
        Value::number(id.unwrap_or(0))
    })
    .listed("", "AssocID", "ASSOC_ID")
    .sacct("AssocID", 7)
    .also_in_step(),
    // State.
    field("state", |r| Value::text(state_name(r.job.state))).listed("T", "State", "STATE"),
    field("state_code", |r| Value::text(state_code(r.job.state))).listed("t", "StateCompact", "ST"),
    field("accounted_state", |r| r.accounted_state()).sacct("State", 10).in_step(|r| r.step_state()),
    field("reason", |r| Value::text(r.reason())).listed("r", "Reason", "REASON"),
    field("waiting_reason", |r| {
        Value::text(if r.job.state == JobState::Pending { r.reason() } else { "None".into() })
    })
    .sacct("Reason", 22),
    field("nodes_or_reason", |r| r.nodes_or_reason()).listed("R", "ReasonList", "NODELIST(REASON)").or(""),
    field("failure", |r| r.job.exit.as_ref().map_or(Absent, |exit| Value::filled(&exit.failure)))
        .listed("", "system_comment", "SYSTEM_COMMENT")
        .sacct("SystemComment", 15),
    field("dependency", |r| {
        r.job.dependencies.as_ref().map_or(Absent, |d| Value::filled(format_dependencies(d)))
    })
    .listed("E", "Dependency", "DEPENDENCY"),
    field("priority", |r| Value::number(r.priority()))
        .listed("Q", "PriorityLong", "PRIORITY")
        .sacct("Priority", 10),
    field("priority_fraction", |r| Value::Fraction(r.priority())).listed("p", "Priority", "PRIORITY"),
    field("nice", |r| Value::number(r.job.spec.nice)).listed("y", "Nice", "NICE"),
    field("requeue", |r| Value::number(r.job.spec.requeue())).listed("", "Requeue", "REQUEUE"),
    field("restarts", |r| Value::number(r.job.attempt)).listed("", "RestartCnt", "RESTART_COUNT"),
    field("exit_code", |r| r.exit_code()),
    field("wait_status", |r| Value::number(u64::from(r.exit().0) << 8 | u64::from(r.exit().1))).listed(
        "",
        "exit_code",
        "EXIT_CODE",
    ),
    // How the script of a job that was stopped ended shows only in its step.
    field("accounted_exit_code", |r| match r.job.state {
        JobState::Failed | JobState::OutOfMemory => r.exit_code(),
        _ => Value::Exit { code: 0, signal: 0 },
    })
    .sacct("ExitCode", 8)
    .in_step(|r| r.exit_code()),
    // Times.
    field("submit", |r| time(Some(r.job.submit)))
        .listed("V", "SubmitTime", "SUBMIT_TIME")
        .sacct("Submit", 19)
        .in_step(|r| time(r.step_start())),
    field("eligible", |r| time(r.eligible()))
        .listed("", "EligibleTime", "ELIGIBLE_TIME")
        .or("N/A")
        .sacct("Eligible", 19)
        .or("Unknown")
        .in_step(|r| time(r.step_start())),
    field("accrue", |r| time(r.eligible())).listed("", "AccrueTime", "ACCRUE_TIME").or("N/A"),
    field("start", |r| time(r.start())).sacct("Start", 19).or("Unknown").also_in_step(),
    field("end", |r| time(r.end())).sacct("End", 19).or("Unknown").also_in_step(),
    field("expected_start", |r| time(r.expected_start()))
        .listed("S", "StartTime", "START_TIME")
        .or("N/A")
        .ordered_by(|r| time(r.expected_start().or(Some(Time::NEVER)))),
    field("expected_end", |r| time(r.expected_end())),
    field("end_or_none", |r| match r.expected_end() {
        None if r.limit().is_none() => Value::text("NONE"),
        end => time(end),
    })
    .listed("e", "EndTime", "END_TIME")
    .or("N/A"),
    field("time_limit", |r| Value::Limit(r.job.spec.time_limit_s))
        .listed("l", "TimeLimit", "TIME_LIMIT")
        .sacct("Timelimit", 10),
    field("time_limit_minutes", |r| {
        r.limit().map_or(Value::text("UNLIMITED"), |s| Value::number(s.div_ceil(60)))
    })
    .sacct("TimelimitRaw", 10),
    field(
        "time_min",
        |r| if r.job.spec.time_min_s == 0 { Absent } else { Value::Limit(r.job.spec.time_min_s) },
    )
    .listed("", "MinTime", "TIME_MIN")
    .or("0:00"),
    field("deadline", |r| Value::time(Some(r.job.spec.deadline_ms).filter(|&ms| ms != 0)))
        .listed("", "Deadline", "DEADLINE")
        .or("N/A"),
    field("preempt_time", |r| Value::time(r.job.eviction.as_ref().map(|notice| notice.notice_ms)))
        .listed("", "PreemptTime", "PREEMPT_TIME")
        .or("N/A"),
    field("time_left", |r| r.time_left()).listed("L", "TimeLeft", "TIME_LEFT"),
    field("elapsed", |r| Elapsed(r.elapsed()))
        .listed("M", "TimeUsed", "TIME")
        .sacct("Elapsed", 10)
        .also_in_step(),
    field("elapsed_seconds", |r| Value::number(r.elapsed())).sacct("ElapsedRaw", 10).also_in_step(),
    field("pending_seconds", |r| Value::number(r.seconds_between(Some(r.job.submit), r.start()))).listed(
        "",
        "PendingTime",
        "PENDING_TIME",
    ),
    field("suspended", |r| Elapsed(r.suspended_s())).sacct("Suspended", 10).also_in_step(),
    field("suspended_since", |r| {
        Value::time(r.job.course.as_ref().and_then(|course| course.suspended_since_ms))
    }),
    field("waited", |r| Elapsed(r.waited())).sacct("Reserved", 10),
    field("cpu_waited", |r| Elapsed(r.waited().saturating_mul(r.asked_cpus()))).sacct("ResvCPU", 10),
    field("cpu_waited_seconds", |r| Value::number(r.waited().saturating_mul(r.asked_cpus())))
        .sacct("ResvCPURAW", 10),
    field("cpu_time", |r| Elapsed(r.elapsed().saturating_mul(r.cpus())))
        .sacct("CPUTime", 10)
        .in_step(|r| Elapsed(r.elapsed().saturating_mul(r.in_batch().cpus))),
    field("cpu_seconds", |r| Value::number(r.elapsed().saturating_mul(r.cpus())))
        .sacct("CPUTimeRAW", 10)
        .in_step(|r| Value::number(r.elapsed().saturating_mul(r.in_batch().cpus))),
    // Resources.
    field("cpus", |r| Value::number(r.cpus()))
        .listed("C", "NumCPUs", "CPUS")
        .sacct("AllocCPUS,NCPUS", 10)
        .in_step(|r| Value::number(r.in_batch().cpus)),
    field("max_cpus", |r| Value::number(r.cpus())).listed("", "MaxCPUs", "MAX_CPUS"),
    field("asked_cpus", |r| Value::number(r.asked_cpus()))
        .sacct("ReqCPUS", 8)
        .in_step(|r| Value::number(r.in_batch().cpus)),
    field("cpus_per_task", |r| Value::number(r.cpus_per_task())).listed("", "cpus-per-task", "CPUS_PER_TASK"),
    field("min_cpus", |r| {
        let asked = r.job.resources();
        Value::number((r.cpus_per_task() * u64::from(asked.tasks_per_node.max(1))).max(asked.min_cpus.into()))
    })
    .listed("c", "MinCpus", "MIN_CPUS"),
    field("wckey", |r| Value::filled(&r.job.spec.wckey)).listed("w", "WCKey", "WCKEY").sacct("WCKey", 10),
    field("sockets_per_node", |r| if_asked(r.job.resources().sockets_per_node))
        .listed("H", "Sockets", "SOCKETS_PER_NODE")
        .or("*"),
    field("cores_per_socket", |r| if_asked(r.job.resources().cores_per_socket))
        .listed("I", "Cores", "CORES_PER_SOCKET")
        .or("*"),
    field("tasks_per_core", |r| if_asked(r.job.resources().tasks_per_core))
        .listed("", "NTPerCore", "NTASKS_PER_CORE")
        .or("N/A"),
    field("task_count", |r| Value::number(r.task_count())).listed("", "NumTasks", "TASKS"),
    field("step_tasks", |_| Absent).sacct("NTasks", 8).in_step(|r| Value::number(r.step_tasks())),
    field("tasks_per_node", |r| Value::number(r.job.resources().tasks_per_node)).listed(
        "",
        "NTPerNode",
        "NTASKS_PER_NODE",
    ),
    field("node_count", |r| Value::number(r.node_count())).listed("D", "NumNodes", "NODES"),
    field("node_range", |r| r.node_range()),
    field("max_nodes", |r| Value::number(r.max_nodes())).listed("", "MaxNodes", "MAX_NODES"),
    field("asked_nodes", |r| Value::number(r.asked_nodes()))
        .sacct("ReqNodes", 8)
        .in_step(|r| Value::number(r.step_shares().len())),
    field("allocated_nodes", |r| Value::number(r.job.shares.len()))
        .sacct("AllocNodes", 10)
        .in_step(|r| Value::number(r.step_shares().len())),
    field("accounted_nodes", |r| {
        Value::number(if r.job.shares.is_empty() { r.asked_nodes() } else { r.node_count() })
    })
    .sacct("NNodes", 8)
    .in_step(|r| Value::number(r.step_shares().len())),
    field("node_list", |r| r.node_list())
        .listed("N", "NodeList", "NODELIST")
        .or("")
        .sacct("NodeList", 15)
        .or("None assigned")
        .in_step(|r| r.step_nodes()),
    field("placement", |r| r.placement()),
    field("batch_host", |r| r.batch_host()).listed("B", "BatchHost", "EXEC_HOST").or("n/a"),
    field("required_nodes", |r| hosts(&r.job.resources().required_nodes))
        .listed("n", "ReqNodes", "REQ_NODES")
        .or(""),
    field("excluded_nodes", |r| hosts(&r.job.resources().excluded_nodes))
        .listed("x", "ExcNodes", "EXC_NODES")
        .or(""),
    field("oversubscribe", |r| Value::text(r.sharing())).listed("h", "OverSubscribe", "OVER_SUBSCRIBE"),
    field("memory", |r| Megabytes(if let Some(PerNodeMb(mb) | PerCpuMb(mb)) = r.memory() { mb } else { 0 }))
        .listed("m", "MinMemory", "MIN_MEMORY"),
    field("memory_per", |r| {
        Value::text(if matches!(r.memory(), Some(PerCpuMb(_))) { "CPU" } else { "Node" })
    }),
    field("asked_memory", |r| Megabytes(r.asked().memory_mb)).sacct("ReqMem", 10),
    field("tres", |r| r.billed(r.allocated().unwrap_or_else(|| r.asked()))).listed(
        "",
        "tres-alloc",
        "TRES_ALLOC",
    ),
    field("asked_tres", |r| r.billed(r.asked())).sacct("ReqTRES", 10),
    field("allocated_tres", |r| r.allocated().map_or(Absent, |tres| r.billed(tres)))
        .sacct("AllocTRES", 10)
        .in_step(|r| Value::tres(r.in_batch(), 0)),
    field("planned_nodes", |r| r.planned_nodes()).listed("Y", "SchedNodes", "SCHEDNODES"),
    field("features", |r| Value::filled(&r.job.resources().features))
        .listed("f", "Feature", "FEATURES")
        .sacct("Constraints", 19),
    field("licenses", |r| Value::filled(format_licenses(&r.job.resources().licenses)))
        .listed("W", "Licenses", "LICENSES"),
    field("reservation", |r| Value::filled(&r.job.spec.reservation))
        .listed("v", "Reservation", "RESERVATION")
        .sacct("Reservation", 20),
    field("threads", |r| Value::text(r.threads_per_core())).listed("J", "Threads", "THREADS_PER_CORE"),
    field("asked_layout", |r| Value::text(format!("*:*:{}", r.threads_per_core())))
        .listed("z", "SCT", "S:C:T"),
    field("gres_per_job", |r| r.gres_per(Per::Job)).listed("", "tres-per-job", "TRES_PER_JOB").or("N/A"),
    field("gres_per_node", |r| r.gres_per(Per::Node))
        .listed("b", "tres-per-node,Gres", "TRES_PER_NODE")
        .or("N/A"),
    field("gres_per_task", |r| r.gres_per(Per::Task)).listed("", "tres-per-task", "TRES_PER_TASK").or("N/A"),
    field("cpus_per_gpu", |r| JobRow::per_gpu(r.job.resources().cpus_per_gpu.into()))
        .listed("", "cpus-per-tres", "CPUS_PER_TRES")
        .or("N/A"),
    field("memory_per_gpu", |r| JobRow::per_gpu(if let Some(PerGpuMb(mb)) = r.memory() { mb } else { 0 }))
        .listed("", "mem-per-tres", "MEM_PER_TRES")
        .or("N/A"),
    field("tasks_per_gpu", |r| {
        Some(r.job.resources().tasks_per_gpu).filter(|&count| count != 0).map_or(Absent, Value::number)
    }),
    field("tmp_disk", |r| Megabytes(r.job.resources().extras().tmp_mb)).listed(
        "d",
        "MinTmpDisk",
        "MIN_TMP_DISK",
    ),
    field("tasks_per_socket", |r| if_asked(r.job.resources().extras().tasks_per_socket))
        .listed("", "NTPerSocket", "NTASKS_PER_SOCKET")
        .or("N/A"),
    field("prefer", |r| Value::filled(&r.job.resources().extras().prefer)).listed("", "Prefer", "PREFER"),
    field("contiguous", |r| Value::number(r.job.resources().extras().contiguous)).listed(
        "O",
        "Contiguous",
        "CONTIGUOUS",
    ),
    field("gpu_binding", |r| match r.job.resources().extras().gpu_bind.as_str() {
        "" => Absent,
        kind => Value::text(format!("gpu:{kind}")),
    })
    .listed("", "tres-bind", "TRES_BIND")
    .or("N/A"),
    // The script's process.
    field("command", |r| r.command()).listed("o", "Command", "COMMAND"),
    field("work_dir", |r| r.process(|p| Value::path(&p.work_dir)))
        .listed("Z", "WorkDir", "WORK_DIR")
        .sacct("WorkDir", 20),
    field("submit_host", |r| r.process(|p| Value::filled(&p.submit_host))).listed(
        "",
        "AllocNodes",
        "ALLOC_NODES",
    ),
    field("stdin", |r| r.stream(|streams| streams.stdin)).listed("", "StdIn", "STDIN"),
    field("stdout", |r| r.stream(|streams| streams.stdout)).listed("", "StdOut", "STDOUT"),
    field("stderr", |r| r.stream(|streams| streams.stderr)).listed("", "StdErr", "STDERR"),
    field("is_batch", |r| Value::number(!r.job.is_allocation())).listed("", "BatchFlag", "BATCH_FLAG"),
    field("derived_exit_code", |r| r.derived_exit_code()).sacct("DerivedExitCode", 15),
    // Usage.
    field("total_cpu", |r| Value::CpuTime(r.job_total(cpu_ms)))
        .sacct("TotalCPU", 10)
        .in_step(|r| r.step_time(cpu_ms)),
    field("user_cpu", |r| Value::CpuTime(r.job_total(|used| used.user_ms)))
        .sacct("UserCPU", 10)
        .in_step(|r| r.step_time(|used| used.user_ms)),
    field("system_cpu", |r| Value::CpuTime(r.job_total(|used| used.system_ms)))
        .sacct("SystemCPU", 10)
        .in_step(|r| r.step_time(|used| used.system_ms)),
    field("cpu_ms", |r| Value::number(r.job_total(cpu_ms))),
    field("given_mb", |r| {
        Value::number(r.job.shares.iter().fold(0, |sum, share| share.memory_mb.saturating_add(sum)))
    }),
    field("peak_kb", |r| Value::number(r.job_peak_kb())),
    of_step("is_measured", |r| r.is_measured()),
    of_step("mean_cpu", |r| r.used(|used, tasks| Elapsed(cpu_ms(used) / tasks / 1000))).sacct("AveCPU", 10),
    of_step("max_rss", |r| r.used(|used, tasks| Kilobytes(largest_task_kb(used, tasks)))).sacct("MaxRSS", 10),
    of_step("mean_rss", |r| r.used(|used, tasks| Kilobytes(used.peak_kb / tasks))).sacct("AveRSS", 10),
    of_step("only_node", |r| if r.step_shares().len() == 1 { r.step_nodes() } else { Absent })
        .sacct("MaxRSSNode", 10),
    of_step("only_task", |r| if r.step_tasks() == 1 { Value::Number(0) } else { Absent })
        .sacct("MaxRSSTask", 10),
    of_step("total_usage", |r| r.used(|used, _| tres_usage(cpu_ms(used), used.peak_kb)))
        .sacct("TRESUsageInTot", 14),
    of_step("mean_usage", |r| r.used(|used, tasks| tres_usage(cpu_ms(used) / tasks, used.peak_kb / tasks)))
        .sacct("TRESUsageInAve", 14),
    // Not measured, and so blank, as in a Slurm that does not gather them.
    unaccounted("MaxPages", 8),
    unaccounted("AveCPUFreq,AvePages,AveVMSize,MaxVMSize,MinCPU,MinCPUNode,MinCPUTask", 10),
    unaccounted("MaxDiskRead,MaxDiskWrite,MaxPagesNode", 12),
    unaccounted(
        "AveDiskRead,AveDiskWrite,ConsumedEnergy,MaxPagesTask,MaxVMSizeNode,MaxVMSizeTask,TRESUsageInMax,TRESUsageInMin",
        14,
    ),
    unaccounted(
        "MaxDiskReadNode,MaxDiskReadTask,TRESUsageOutAve,TRESUsageOutMax,TRESUsageOutMin,TRESUsageOutTot",
        15,
    ),
    unaccounted("MaxDiskWriteNode,MaxDiskWriteTask", 16),
    unaccounted("ConsumedEnergyRaw", 17),
    unaccounted("TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMinNode,TRESUsageInMinTask", 18),
    unaccounted("TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutMinNode,TRESUsageOutMinTask", 19),
    // Features that no job here uses.
    field("layout", |_| Absent).sacct("Layout", 9).in_step(|_| Value::text("Unknown")),
    field("cpu_frequency", |_| Value::text("Unknown")).sacct("ReqCPUFreq", 10).in_step(|_| Value::Number(0)),
    field("cpu_frequency_bound", |_| Value::text("Unknown"))
        .sacct("ReqCPUFreqGov,ReqCPUFreqMax,ReqCPUFreqMin", 13)
        .in_step(|_| Value::Number(0)),
    field("qos_id", |r| {
        let all = &r.context.state.policy().registry().qos;
        all.iter().find(|qos| qos.name == r.job.spec.qos).map_or(Absent, |qos| Value::number(qos.id))
    })
    .sacct("QOSRAW", 6),
    field("wckey_id", |_| Value::Number(0)).sacct("WCKeyID", 10),
    unaccounted("AdminComment", 15),
    unaccounted("BlockID", 16),
    unaccounted("Container", 19),
    unaccounted("McsLabel", 12),
    unaccounted("ReservationId", 8),
    unused("", "admin_comment", "ADMIN_COMMENT", "(null)"),
    unused("", "BoardsPerNode", "BOARDS_PER_NODE", "0"),
    unused("", "BurstBuffer", "BURST_BUFFER", "(null)"),
    unused("", "BurstBufferState", "BURST_BUFFER_STATE", "(null)"),
    unused("", "ClusterFeature", "CLUSTER_FEATURES", "(null)"),
    unused("", "Container", "CONTAINER", "(null)"),
    unused("X", "CoreSpec", "CORE_SPEC", "N/A"),
    unused("", "DelayBoot", "DELAY_BOOT", "0:00"),
    unused("", "DerivedEC", "DERIVED_EC", "0"),
    unused("", "HetJobID", "HET_JOB_ID", "N/A"),
    unused("", "HetJobIDSet", "HET_JOB_ID_SET", "N/A"),
    unused("", "HetJobOffset", "HET_JOB_OFFSET", "N/A"),
    unused("", "MCSLabel", "MCSLABEL", "(null)"),
    unused("", "Network", "NETWORK", "(null)"),
    unused("", "NTPerBoard", "NTASKS_PER_BOARD", "0"),
    unused("", "Origin", "ORIGIN", "NA"),
    unused("", "OriginRaw", "ORIGIN_RAW", "NA"),
    unused("", "Profile", "PROFILE", "NotSet"),
    unused("", "Reboot", "REBOOT", "0"),
    unused("", "ReqSwitch", "REQ_SWITCH", "0"),
    unused("", "ResizeTime", "RESIZE_TIME", "N/A"),
    unused("s", "SelectJobInfo", "", ""),
    unused("", "SiblingsActive", "ACTIVE_SIBLINGS", "NA"),
    unused("", "SiblingsActiveRaw", "ACTIVE_SIBLINGS_RAW", "NA"),
    unused("", "SiblingsViable", "VIABLE_SIBLINGS", "NA"),
    unused("", "SiblingsViableRaw", "VIALBLE_SIBLINGS_RAW", "NA"),
    unused("", "SPerBoard", "SOCKETS_PER_BOARD", "0"),
    unused("", "tres-freq", "TRES_FREQ", "N/A"),
    unused("", "tres-per-socket", "TRES_PER_SOCKET", "N/A"),
    unused("", "Wait4Switch", "WAIT4SWITCH", "0:00"),
];

pub static SQUEUE_UNKNOWN: &[Unknown] = &[("", "AllocSID"), ("", "LastSchedEval")];

/// The names of `sacct`'s fields whose true value berth does not have.
pub static SACCT_UNKNOWN: &str = "DBIndex Flags SubmitLine";
