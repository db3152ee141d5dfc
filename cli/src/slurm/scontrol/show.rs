//! `scontrol show job`, `node`, `partition`, `reservation`, `licenses` and `config`.

use std::process::ExitCode;

use berth_proto::query_request::Table;
use berth_proto::{JobFilter, Names, QueueTable, SettingsTable, SortKey};
use berth_slurm::format::{Command, Record};
use berth_slurm::values::{parse_job_refs, parse_step_ref};
use berth_slurm::{SLURM_VERSION, hostlist};

use super::too_many;
use crate::slurm::listing::Listing;
use crate::slurm::{Error, print};

/// What begins every line of a record but its first.
const NEW_LINE: &str = "\n   ";

const JOB: &str = "\
JobId={raw_id}{ ArrayJobId=?array_id}{ ArrayTaskId=?tasks}{ ArrayTaskThrottle=?throttle} JobName={name}
   UserId={user}({uid}) GroupId={group}({gid}) MCS_label=N/A
   Priority={priority} Nice={nice} Account={account|(null)} QOS={qos}
   JobState={state} Reason={reason} Dependency={dependency|(null)}
   Requeue={requeue} Restarts={restarts} BatchFlag={is_batch} Reboot=0 ExitCode={exit_code}
   RunTime={elapsed} TimeLimit={time_limit} TimeMin={time_min|N/A}
   SubmitTime={submit} EligibleTime={eligible|Unknown}
   AccrueTime={accrue|Unknown}
   StartTime={expected_start|Unknown} EndTime={expected_end|Unknown} Deadline={deadline|N/A}{
   PreemptTime=?preempt_time}
   SuspendTime={suspended_since|None} SecsPreSuspend=0 LastSchedEval=Unknown Scheduler=Main
   Partition={partition} AllocNode:Sid={submit_host|(null)}:N/A
   ReqNodeList={required_nodes|(null)} ExcNodeList={excluded_nodes|(null)}
   NodeList={node_list}{ SchedNodeList=?planned_nodes}{
   BatchHost=?batch_host}
   NumNodes={node_range} NumCPUs={cpus} NumTasks={task_count} CPUs/Task={cpus_per_task} ReqB:S:C:T=0:0:*:{threads}
   TRES={tres}
   Socks/Node=* NtasksPerN:B:S:C={tasks_per_node}:0:{tasks_per_socket|*}:* CoreSpec=*
   MinCPUsNode={min_cpus} MinMemory{memory_per}={memory} MinTmpDiskNode={tmp_disk}
   Features={features|(null)} DelayBoot=00:00:00{
   Prefer=?prefer}{
   Reservation=?reservation}
   OverSubscribe={oversubscribe} Contiguous={contiguous} Licenses={licenses|(null)} Network=(null)
   Command={command|(null)}
   WorkDir={work_dir}{
   SystemComment=?failure? }{
   Comment=?comment? }
   StdErr={stderr}
   StdIn={stdin}
   StdOut={stdout}
   Power={
   CpusPerTres=?cpus_per_gpu}{
   MemPerTres=?memory_per_gpu}{
   TresBind=?gpu_binding}{
   TresPerJob=?gres_per_job}{
   TresPerNode=?gres_per_node}{
   TresPerTask=?gres_per_task}{
   NtasksPerTRES=?tasks_per_gpu}
   ";

const STEP: &str = "\
StepId={id} UserId={uid} StartTime={start|Unknown}
   State={accounted_state} Partition={partition} NodeList={node_list}
   Nodes={accounted_nodes} CPUs={cpus} Tasks={step_tasks} Name={name} Network=(null)
   TRES={allocated_tres|(null)}
   ResvPorts=(null)
   CPUFreqReq=Default";

const NODE: &str = "\
NodeName={node} CoresPerSocket={cores_per_socket}\x20
   CPUAlloc={allocated_cpus} CPUEfctv={cpus} CPUTot={cpus} CPULoad=N/A
   AvailableFeatures={features|(null)}
   ActiveFeatures={active_features|(null)}
   Gres={gres|(null)}
   NodeHostName={node}
   RealMemory={memory_mb} AllocMem={allocated_memory} FreeMem=N/A Sockets={sockets} Boards=1
   State={state_flags} ThreadsPerCore={threads_per_core} TmpDisk={tmp_disk_mb} Weight={weight} Owner=N/A MCS_label=N/A{
   Partitions=?partitions? }
   CfgTRES={tres}
   AllocTRES={allocated_tres}
   CapWatts=n/a
   CurrentWatts=0 AveWatts=0
   ExtSensorsJoules=n/s ExtSensorsWatts=0 ExtSensorsTemp=n/s{
   NotEnforced=?not_enforced}{
   Reason=?reason}{ [?reason_user}{@?reason_time?]}";

const PARTITION: &str = "\
PartitionName={partition}
   AllowGroups={groups|ALL} {account_access} {qos_access}
   AllocNodes=ALL Default={is_default} QoS={partition_qos|N/A}
   DefaultTime={default_time|NONE} DisableRootJobs=NO ExclusiveUser=NO GraceTime={grace_time} Hidden=NO
   MaxNodes={max_nodes|UNLIMITED} MaxTime={max_time} MinNodes={min_nodes} LLN=NO MaxCPUsPerNode=UNLIMITED
   Nodes={node_list|(null)}
   PriorityJobFactor={job_factor} PriorityTier={tier} RootOnly={root_only} ReqResv=NO OverSubscribe={oversubscribe}
   OverTimeLimit=NONE PreemptMode={preempt_mode}
   State={partition_state} TotalCPUs={total_cpus} TotalNodes={node_count} SelectTypeParameters=NONE
   JobDefaults={job_defaults|(null)}
   {DefMemPerCPU=?partition_memory_per_cpu}{DefMemPerNode=?partition_memory_per_node} {MaxMemPerCPU=?partition_max_memory_per_cpu}{MaxMemPerNode=?partition_max_memory_per_node}
   TRES={tres}{
   TRESBillingWeights=?billing_weights}";

const RESERVATION: &str = "\
ReservationName={name} StartTime={start} EndTime={end|Unknown} Duration={duration}
   Nodes={node_list} NodeCnt={node_count} CoreCnt={core_count} Features=(null) PartitionName={partition|(null)} Flags={flags}
   TRES=cpu={cpus}
   Users={users|(null)} Groups=(null) Accounts={accounts|(null)} Licenses=(null) State={state} BurstBuffer=(null) Watts=n/a
   MaxStartDelay=(null)";

const CONFIG: &str = "\
AccountingStorageEnforce = {enforcement|none}
ClusterName             = {cluster}
{DefMemPerCPU            = ?default_memory_per_cpu}{DefMemPerNode           = ?default_memory_per_node}
EnforcePartLimits       = {enforce_partition_limits}
FirstJobId              = {first_job_id}
JobRequeue              = {requeue_by_default}
JobSubmitPlugins        = {submit_plugins|(null)}
KillWait                = {kill_wait} sec
Licenses                = {licenses|(null)}
MaxArraySize            = {max_array_size}
MaxJobCount             = {max_jobs}
{MaxMemPerCPU            = ?max_memory_per_cpu}{MaxMemPerNode           = ?max_memory_per_node}
MinJobAge               = {min_job_age} sec
NEXT_JOB_ID             = {next_job_id}
PreemptMode             = {preempt_mode}
PreemptType             = {preempt_type}
PriorityDecayHalfLife   = {half_life}
PriorityCalcPeriod      = {priority_period}
PriorityFavorSmall      = {favor_small|No}
PriorityFlags           = {priority_flags}
PriorityMaxAge          = {max_age|00:00:00}
PriorityUsageResetPeriod = {usage_reset}
PriorityType            = {priority_type|priority/basic}
PriorityWeightAge       = {weight_age|0}
PriorityWeightAssoc     = {weight_association|0}
PriorityWeightFairShare = {weight_fair_share|0}
PriorityWeightJobSize   = {weight_job_size|0}
PriorityWeightPartition = {weight_partition|0}
PriorityWeightQOS       = {weight_qos|0}
PriorityWeightTRES      = {weight_tres|(null)}
PrivateData             = {private_data|none}
ReturnToService         = {return_to_service}
SchedulerType           = {scheduler}
SelectType              = select/cons_tres
SelectTypeParameters    = {consumables}
SlurmdTimeout           = {node_timeout} sec
";

/// What the command's options ask of `show`.
#[derive(Default)]
pub struct View {
    pub one_line: bool,
    pub details: bool,
    pub json: bool,
    pub clusters: Vec<String>,
}

/// `args` are an entity and perhaps a name, also written `entity=name`.
pub fn run(args: &[String], view: &View) -> Result<ExitCode, Error> {
    let one_line = view.one_line;
    let (word, name) = match args {
        [] => return Err(Error::bare("too few arguments for keyword:show")),
        [word] => word.split_once('=').map_or((word.as_str(), None), |(word, name)| (word, Some(name))),
        [word, name] => (word.as_str(), Some(name.as_str())),
        _ => return Err(too_many("show")),
    };
    let lower = word.to_ascii_lowercase();
    let is = |names: &[&str], least: usize| {
        lower.len() >= least && names.iter().any(|name| name.starts_with(&lower))
    };
    let listing = |lead| {
        let mut listing = Listing::new(Command::Scontrol, lead)?;
        listing.query.clusters.clone_from(&view.clusters);
        listing.json = view.json;
        Ok::<_, Error>(listing)
    };
    if is(&["jobs", "jobid"], 1) {
        show_jobs(listing("slurm_load_jobs error: ")?, name, view)
    } else if is(&["steps"], 1) {
        show_steps(listing("slurm_get_job_steps error: ")?, name, one_line)
    } else if is(&["nodes", "nodename"], 1) {
        let table = Table::Nodes(Names { names: hostlist::expand(name.unwrap_or_default())? });
        show(listing("slurm_load_node error: ")?, table, NODE, one_line)?;
        Ok(ExitCode::SUCCESS)
    } else if is(&["partitions", "partitionname"], 2) {
        let table = Table::Partitions(Names { names: name.into_iter().map(str::to_owned).collect() });
        show(listing("slurm_load_partitions error: ")?, table, PARTITION, one_line)?;
        Ok(ExitCode::SUCCESS)
    } else if is(&["reservations", "reservationname"], 1) {
        show_reservations(listing("slurm_load_reservations error: ")?, name, one_line)
    } else if is(&["licenses"], 1) {
        show_licenses(listing("slurm_load_licenses error: ")?, name, one_line)
    } else if is(&["config"], 1) {
        name.map_or_else(|| show_config(listing("slurm_load_ctl_conf error: ")?), |_| Err(too_many("show")))
    } else {
        Err(Error::bare(format!("invalid entity:{word} for keyword:show")))
    }
}

fn show_jobs(mut listing: Listing, name: Option<&str>, view: &View) -> Result<ExitCode, Error> {
    let invalid =
        |error| Error::bare(format!("scontrol_print_job error: Invalid job id specified ({error})"));
    let jobs = name.map(parse_job_refs).transpose().map_err(invalid)?.unwrap_or_default();
    listing.query.filter = Some(JobFilter { jobs, ..JobFilter::default() });
    listing.query.order = vec![SortKey { field: "raw_id".to_owned(), descending: false }];
    let table = QueueTable { must_exist: name.is_some(), with_history: true, ..QueueTable::default() };
    let mut template = JOB.to_owned();
    if view.details {
        template = template.replace("\n   RunTime=", "\n   DerivedExitCode={derived_exit_code}\n   RunTime=");
        template = template.replace("\n   MinCPUsNode=", "{\n     ?placement}\n   MinCPUsNode=");
    }
    conclude(
        show(listing, Table::Queue(table), &template, view.one_line)?,
        "Job",
        name,
        "No jobs in the system",
    )
}

fn show_steps(mut listing: Listing, name: Option<&str>, one_line: bool) -> Result<ExitCode, Error> {
    let invalid =
        |error| Error::bare(format!("slurm_get_job_steps error: Invalid job id specified ({error})"));
    let steps = Vec::from_iter(name.and_then(parse_step_ref).transpose().map_err(invalid)?);
    let job = name.and_then(|name| name.split('.').next());
    let jobs = job.map(parse_job_refs).transpose().map_err(invalid)?.unwrap_or_default();
    listing.query.filter = Some(JobFilter { jobs, ..JobFilter::default() });
    let table = QueueTable { must_exist: name.is_some(), row_per_step: true, steps, ..QueueTable::default() };
    conclude(
        show(listing, Table::Queue(table), STEP, one_line)?,
        "Job step",
        name,
        "No job steps in the system",
    )
}

/// Says so if a listing in text has come out empty.
fn conclude(is_blank: bool, noun: &str, name: Option<&str>, none: &str) -> Result<ExitCode, Error> {
    match (is_blank, name) {
        (true, Some(name)) => Err(Error::bare(format!("{noun} {name} not found")).on_stdout()),
        (true, None) => print(none),
        (false, _) => Ok(ExitCode::SUCCESS),
    }
}

fn show_reservations(listing: Listing, name: Option<&str>, one_line: bool) -> Result<ExitCode, Error> {
    let table = Table::Reservations(Names { names: name.into_iter().map(str::to_owned).collect() });
    conclude(
        show(listing, table, RESERVATION, one_line)?,
        "Reservation",
        name,
        "No reservations in the system",
    )
}

fn show_licenses(listing: Listing, name: Option<&str>, one_line: bool) -> Result<ExitCode, Error> {
    let table = Table::Licenses(Names { names: name.into_iter().map(str::to_owned).collect() });
    let gap = if one_line { " " } else { "\n    " };
    let template =
        ["LicenseName={name}", "Total={total} Used={used} Free={free} Reserved=0 Remote=no\n"].join(gap);
    match (print_records(listing, table, &template)?, name) {
        (true, None) => print("No licenses configured in Slurm."),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Returns whether it printed nothing.
fn show(listing: Listing, table: Table, template: &str, one_line: bool) -> Result<bool, Error> {
    let template = if one_line { template.replace(NEW_LINE, " ") + "\n" } else { format!("{template}\n\n") };
    print_records(listing, table, &template)
}

fn print_records(mut listing: Listing, table: Table, template: &str) -> Result<bool, Error> {
    let record = Record::new(template);
    listing.query.columns = record.fields();
    listing.query.table = Some(table);
    let mut is_blank = !listing.json;
    listing.print(
        |_, _| (),
        |out, row| {
            record.write(out, &listing.style, row);
            is_blank = false;
        },
    )?;
    Ok(is_blank)
}

fn show_config(mut listing: Listing) -> Result<ExitCode, Error> {
    let record = Record::new(&format!("{CONFIG}SLURM_VERSION           = {SLURM_VERSION}\n"));
    listing.query.columns = record.fields();
    listing.query.table = Some(Table::Settings(SettingsTable {}));
    let clock = &listing.style.clock;
    let head = |out: &mut String, _: &str| {
        out.push_str("Configuration data as of ");
        clock.write(out, clock.now().timestamp().as_second());
        out.push('\n');
    };
    listing.print(head, |out, row| record.write(out, &listing.style, row))?;
    Ok(ExitCode::SUCCESS)
}
