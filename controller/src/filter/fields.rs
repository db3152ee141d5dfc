//! `job_desc` and `job_rec`: a job under the names, units and marks for "not given" that Slurm has.

use std::error::Error;
use std::sync::Arc;

use berth_proto::{self as pb, MailType, Per, UNLIMITED, memory::Kind};
use berth_slurm::text::quoted;
use berth_slurm::values::{
    format_dependency_option, format_licenses, format_tasks, gres_name, parse_array, parse_dependencies,
    parse_gres_requests, parse_licenses, split_list,
};
use berth_slurm::{env, hostlist};
use berth_state::State;
use bytes::Bytes;
use mlua::{IntoLua, Lua, MetaMethod, UserData, UserDataMethods, Value};

pub const NO_VAL: i64 = 0xffff_fffe;
const NO_VAL16: i64 = 0xfffe;
const INFINITE: i64 = 0xffff_ffff;
const NICE_OFFSET: i64 = 1 << 31;
/// Slurm hands these to Lua as floats.
pub const NO_VAL64: f64 = u64::MAX as f64;
pub const MEM_PER_CPU: f64 = (1_u64 << 63) as f64;

pub const CONSTANTS: &[(&str, i64)] = &[
    ("SUCCESS", 0),
    ("NO_VAL", NO_VAL),
    ("NO_VAL16", NO_VAL16),
    ("NO_VAL8", 0xfe),
    ("INFINITE", INFINITE),
    ("NICE_OFFSET", NICE_OFFSET),
    ("JOB_SHARED_NONE", 0),
    ("JOB_SHARED_OK", 1),
    ("JOB_SHARED_USER", 2),
    ("MAIL_JOB_BEGIN", 1),
    ("MAIL_JOB_END", 2),
    ("MAIL_JOB_FAIL", 4),
    ("MAIL_JOB_REQUEUE", 8),
    ("MAIL_JOB_TIME100", 16),
    ("MAIL_JOB_TIME90", 32),
    ("MAIL_JOB_TIME80", 64),
    ("MAIL_JOB_TIME50", 128),
    ("MAIL_INVALID_DEPEND", 1024),
];

const MAIL_BITS: [(MailType, i64); 10] = [
    (MailType::Begin, 1),
    (MailType::End, 2),
    (MailType::Fail, 4),
    (MailType::Requeue, 8),
    (MailType::TimeLimit, 16),
    (MailType::TimeLimit90, 32),
    (MailType::TimeLimit80, 64),
    (MailType::TimeLimit50, 128),
    (MailType::ArrayTasks, 512),
    (MailType::InvalidDepend, 1024),
];

/// A submission, the changes of an update, or a job as it is.
#[derive(Clone, PartialEq)]
pub struct Description {
    pub request: pb::JobRequest,
    pub spec: pb::JobSpec,
    pub resources: pb::Resources,
    pub nice: Option<i32>,
    pub owner: Arc<pb::User>,
    pub id: Option<u64>,
    /// Set for a job as it is, which a script cannot change.
    pub state: Option<pb::JobState>,
    pub script: Bytes,
    pub environment: Bytes,
    /// The texts that an update empties. They read as "", where one that it leaves alone is nil.
    pub cleared: Vec<&'static str>,
    default_account: String,
    default_qos: String,
}

pub fn minutes(seconds: u32) -> i64 {
    match seconds {
        0 => NO_VAL,
        UNLIMITED => INFINITE,
        _ => seconds.div_ceil(60).into(),
    }
}

fn or_unset(count: u32, unset: i64) -> i64 {
    if count == 0 { unset } else { count.into() }
}

impl Description {
    pub fn new(state: &State, owner: Arc<pb::User>, mut request: pb::JobRequest) -> Self {
        let mut spec = request.spec.take().unwrap_or_default();
        let (default_account, default_qos) = state.policy().defaults_of(&owner.name, &spec.account);
        Self {
            resources: spec.resources.take().unwrap_or_default().into_inner(),
            nice: Some(spec.nice).filter(|&nice| nice != 0),
            default_account: default_account.into(),
            default_qos: default_qos.into(),
            request,
            spec,
            owner,
            id: None,
            state: None,
            script: Bytes::new(),
            environment: Bytes::new(),
            cleared: Vec::new(),
        }
    }

    pub fn into_request(self) -> pb::JobRequest {
        let spec =
            pb::JobSpec { resources: Some(self.resources.into()), nice: self.nice.unwrap_or(0), ..self.spec };
        pb::JobRequest { spec: Some(spec), ..self.request }
    }

    fn gres(&self, per: Per) -> Bytes {
        let own = self.resources.gres.iter().filter(|gres| gres.per() == per);
        let items: Vec<_> =
            own.map(|gres| format!("gres:{}:{}", gres_name(&gres.name, &gres.r#type), gres.count)).collect();
        items.join(",").into()
    }

    fn text(&self, name: &str) -> Option<Bytes> {
        let (spec, own) = (&self.spec, &self.resources);
        let copy = |text: &str| Bytes::copy_from_slice(text.as_bytes());
        let path = |get: fn(&pb::Process) -> &Vec<u8>| {
            spec.process.as_deref().map(get).cloned().unwrap_or_default().into()
        };
        Some(match name {
            "name" => copy(&spec.name),
            "partition" => spec.partitions.join(",").into(),
            "account" => copy(&spec.account),
            "wckey" => copy(&spec.wckey),
            "qos" => copy(&spec.qos),
            "comment" => copy(&spec.comment),
            "reservation" | "resv_name" => copy(&spec.reservation),
            "features" => copy(&own.features),
            "prefer" => copy(&own.extras().prefer),
            "licenses" => format_licenses(&own.licenses).into(),
            "req_nodes" => hostlist::compress(&own.required_nodes).into(),
            "exc_nodes" => hostlist::compress(&own.excluded_nodes).into(),
            "gres" | "tres_per_node" => self.gres(Per::Node),
            "tres_per_job" => self.gres(Per::Job),
            "tres_per_task" => self.gres(Per::Task),
            "cpus_per_tres" if own.cpus_per_gpu != 0 => format!("gres:gpu:{}", own.cpus_per_gpu).into(),
            "mem_per_tres" => match own.memory?.kind? {
                Kind::PerGpuMb(mb) => format!("gres:gpu:{mb}").into(),
                Kind::PerNodeMb(_) | Kind::PerCpuMb(_) => return None,
            },
            "array_inx" if self.request.throttle == 0 => format_tasks(&self.request.tasks).into(),
            "array_inx" => format!("{}%{}", format_tasks(&self.request.tasks), self.request.throttle).into(),
            "dependency" => self.request.dependencies.as_ref().map(format_dependency_option)?.into(),
            "mail_user" => copy(&spec.mail.as_deref()?.to),
            "work_dir" => path(|process| &process.work_dir),
            "std_in" => path(|process| &process.stdin),
            "std_out" => path(|process| &process.stdout),
            "std_err" => path(|process| &process.stderr),
            "alloc_node" => copy(&spec.process.as_deref()?.submit_host),
            "script" => self.script.clone(),
            "user_name" => copy(&self.owner.name),
            "default_account" => copy(&self.default_account),
            "default_qos" => copy(&self.default_qos),
            _ => return None,
        })
    }

    fn number(&self, name: &str) -> Option<i64> {
        let (spec, own) = (&self.spec, &self.resources);
        let memory = own.memory.and_then(|memory| memory.kind);
        let tasks = own.tasks.max(own.min_nodes.max(1).saturating_mul(own.tasks_per_node.max(1)));
        Some(match (name, memory) {
            ("time_limit", _) => minutes(spec.time_limit_s),
            ("time_min", _) => minutes(spec.time_min_s),
            ("begin_time", _) => spec.begin_ms / 1000,
            ("deadline", _) => spec.deadline_ms / 1000,
            ("min_nodes", _) => or_unset(own.min_nodes, NO_VAL),
            ("max_nodes", _) => or_unset(own.max_nodes, NO_VAL),
            ("num_tasks", _) => or_unset(own.tasks, NO_VAL),
            ("cpus_per_task", _) => or_unset(own.cpus_per_task, NO_VAL16),
            ("pn_min_cpus", _) => or_unset(own.min_cpus.max(own.cpus_per_task), NO_VAL16),
            ("ntasks_per_core", _) => or_unset(own.tasks_per_core, NO_VAL16),
            ("ntasks_per_node", _) => or_unset(own.tasks_per_node, NO_VAL16),
            ("ntasks_per_tres" | "ntasks_per_gpu", _) => or_unset(own.tasks_per_gpu, NO_VAL16),
            ("threads_per_core", _) => or_unset(own.threads_per_core, NO_VAL16),
            ("min_cpus", _) => tasks.saturating_mul(own.cpus_per_task.max(1)).into(),
            ("max_cpus", _) => NO_VAL,
            ("pn_min_tmp_disk", _) => or_unset(own.extras().tmp_mb.try_into().unwrap_or(u32::MAX), NO_VAL),
            ("ntasks_per_socket", _) => or_unset(own.extras().tasks_per_socket, NO_VAL16),
            ("contiguous", _) => or_unset(own.extras().contiguous.into(), NO_VAL16),
            ("min_mem_per_node" | "pn_min_memory", Some(Kind::PerNodeMb(mb))) => mb.try_into().ok()?,
            ("min_mem_per_cpu", Some(Kind::PerCpuMb(mb))) => mb.try_into().ok()?,
            ("shared", _) if own.exclusive => 0,
            ("shared", _) if own.exclusive_user => 2,
            ("shared", _) => NO_VAL16,
            ("nice", _) => self.nice.map_or(NO_VAL, |nice| NICE_OFFSET + i64::from(nice)),
            ("priority", _) if self.request.hold => 0,
            ("priority", _) => or_unset(own.extras().priority, NO_VAL),
            ("requeue", _) => spec.requeue.map_or(NO_VAL16, Into::into),
            ("mail_type", _) => {
                let is_set = |kind| spec.mail.iter().flat_map(|mail| mail.types()).any(|own| own == kind);
                MAIL_BITS.iter().filter(|&&(kind, _)| is_set(kind)).map(|(_, bit)| bit).sum()
            }
            ("user_id", _) => self.owner.uid.into(),
            ("group_id", _) => self.owner.gid.into(),
            ("job_id", _) => self.id?.try_into().ok()?,
            ("job_state", _) => match self.state? {
                pb::JobState::Pending => 0,
                pb::JobState::Suspended => 2,
                _ => 1,
            },
            _ => return None,
        })
    }

    /// As in Slurm, a field that is empty or unknown is nil.
    fn get(&self, lua: &Lua, name: &str) -> mlua::Result<Value> {
        match (name, self.number(name), self.resources.memory.and_then(|memory| memory.kind)) {
            (_, Some(number), _) => number.into_lua(lua),
            ("pn_min_memory", _, Some(Kind::PerCpuMb(mb))) => (MEM_PER_CPU + mb as f64).into_lua(lua),
            ("pn_min_memory", ..) => NO_VAL64.into_lua(lua),
            ("environment", ..) => self.variables(lua).map(Value::Table),
            _ => self
                .text(name)
                .filter(|text| !text.is_empty() || self.cleared.contains(&name))
                .map(|text| lua.create_string(text))
                .transpose()?
                .into_lua(lua),
        }
    }

    fn variables(&self, lua: &Lua) -> mlua::Result<mlua::Table> {
        let values = lua.create_table()?;
        for entry in env::entries(&self.environment) {
            let name = env::name_of(entry);
            values.set(
                lua.create_string(name)?,
                lua.create_string(entry.get(name.len() + 1..).unwrap_or_default())?,
            )?;
        }
        let refuse = lua.create_function(|_, ()| {
            Err::<(), _>(mlua::Error::runtime("berth cannot set job_desc.environment"))
        })?;
        let (view, rules) = (lua.create_table()?, lua.create_table_from([("__index", values)])?);
        rules.set("__newindex", refuse)?;
        view.set_metatable(Some(rules))?;
        Ok(view)
    }

    /// False if there is no such text to set.
    fn set_text(&mut self, name: &str, bytes: &[u8]) -> Result<bool, Box<dyn Error>> {
        let (spec, own, text) =
            (&mut self.spec, &mut self.resources, String::from_utf8_lossy(bytes).into_owned());
        let mut set_gres = |per: Per| {
            own.gres.retain(|gres| gres.per() != per);
            own.has_gpus_per_node &= per != Per::Node;
            parse_gres_requests(&text).map(|new| {
                own.gres.extend(new.into_iter().map(|gres| pb::GresRequest { per: per.into(), ..gres }))
            })
        };
        match name {
            "gres" | "tres_per_node" => set_gres(Per::Node)?,
            "tres_per_job" => set_gres(Per::Job)?,
            "tres_per_task" => set_gres(Per::Task)?,
            "name" => spec.name = text,
            "partition" => spec.partitions = split_list(&text).map(String::from).collect(),
            "account" => spec.account = text,
            "wckey" => spec.wckey = text,
            "qos" => spec.qos = text,
            "comment" => spec.comment = text,
            "reservation" => spec.reservation = text,
            "features" => own.features = text,
            "prefer" => own.edit_extras(|extras| extras.prefer = text),
            "licenses" => own.licenses = parse_licenses(&text)?,
            "req_nodes" => own.required_nodes = hostlist::expand(&text)?,
            "exc_nodes" => own.excluded_nodes = hostlist::expand(&text)?,
            "array_inx" if text.is_empty() => (self.request.tasks, self.request.throttle) = (Vec::new(), 0),
            "array_inx" => (self.request.tasks, self.request.throttle) = parse_array(&text)?,
            "dependency" if text.is_empty() => self.request.dependencies = None,
            "dependency" => self.request.dependencies = Some(parse_dependencies(&text)?),
            "mail_user" => spec.mail.get_or_insert_default().to = text,
            "work_dir" if !text.starts_with('/') => return Err("it must be an absolute path".into()),
            "work_dir" => spec.process.get_or_insert_default().work_dir = bytes.into(),
            "std_in" => spec.process.get_or_insert_default().stdin = bytes.into(),
            "std_out" => spec.process.get_or_insert_default().stdout = bytes.into(),
            "std_err" => spec.process.get_or_insert_default().stderr = bytes.into(),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// False if there is no such number to set. A fraction is cut off, as in Slurm.
    fn set_number(&mut self, name: &str, value: Option<f64>) -> Result<bool, Box<dyn Error>> {
        let (spec, own) = (&mut self.spec, &mut self.resources);
        let number = || {
            value
                .filter(|value| *value >= 0.0)
                .map(|value| value as i64)
                .ok_or("it must be a number, from zero")
        };
        let count =
            |unset| Ok::<_, Box<dyn Error>>(if number()? == unset { 0 } else { number()?.try_into()? });
        let seconds = || match count(NO_VAL)? {
            UNLIMITED => Ok::<u32, Box<dyn Error>>(UNLIMITED),
            minutes => Ok(minutes.checked_mul(60).ok_or("it is too long")?),
        };
        let memory =
            |kind: fn(u64) -> Kind, mb: i64| Some(pb::Memory { kind: Some(kind(mb.unsigned_abs())) });
        match name {
            "time_limit" if number()? == 0 => spec.time_limit_s = UNLIMITED,
            "time_limit" => spec.time_limit_s = seconds()?,
            "time_min" => spec.time_min_s = seconds()?,
            "begin_time" => spec.begin_ms = number()?.saturating_mul(1000),
            "deadline" => spec.deadline_ms = number()?.saturating_mul(1000),
            "min_nodes" => own.min_nodes = count(NO_VAL)?,
            "max_nodes" => own.max_nodes = count(NO_VAL)?,
            "num_tasks" => own.tasks = count(NO_VAL)?,
            "cpus_per_task" => own.cpus_per_task = count(NO_VAL16)?,
            "pn_min_cpus" => own.min_cpus = count(NO_VAL16)?,
            "ntasks_per_core" => own.tasks_per_core = count(NO_VAL16)?,
            "ntasks_per_node" => own.tasks_per_node = count(NO_VAL16)?,
            "threads_per_core" => own.threads_per_core = count(NO_VAL16)?,
            "pn_min_tmp_disk" => {
                count(NO_VAL).map(|mb: u32| own.edit_extras(|extras| extras.tmp_mb = mb.into()))?
            }
            "pn_min_memory" if value == Some(NO_VAL64) => own.memory = None,
            "pn_min_memory" if value >= Some(MEM_PER_CPU) => return Err("set min_mem_per_cpu instead".into()),
            "pn_min_memory" | "min_mem_per_node" => own.memory = memory(Kind::PerNodeMb, number()?),
            "min_mem_per_cpu" if number()? == 0 => own.memory = memory(Kind::PerNodeMb, 0),
            "min_mem_per_cpu" => own.memory = memory(Kind::PerCpuMb, number()?),
            "shared" if ![0, 1, 2, NO_VAL16].contains(&number()?) => {
                return Err("it must be 0, 1 or 2".into());
            }
            "shared" => (own.exclusive, own.exclusive_user) = (number()? == 0, number()? == 2),
            "nice" if number()? == NO_VAL => self.nice = None,
            "nice" => self.nice = Some((number()? - NICE_OFFSET).try_into()?),
            "priority" if ![0, NO_VAL].contains(&number()?) => {
                return Err("it may only be 0, to hold the job".into());
            }
            "priority" => (self.request.hold, self.request.held_by_site) = (number()? == 0, number()? == 0),
            "requeue" => {
                spec.requeue = Some(number()?).filter(|&given| given != NO_VAL16).map(|given| given != 0)
            }
            "mail_type" => {
                let bits = number()?;
                let kinds = MAIL_BITS.iter().filter(|(_, bit)| bits & bit != 0);
                spec.mail.get_or_insert_default().types = kinds.map(|&(kind, _)| kind.into()).collect();
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn set(&mut self, lua: &Lua, name: &str, value: Value) -> Result<(), Box<dyn Error>> {
        if self.state.is_some() {
            return Err("job_rec cannot be changed".into());
        }
        let text = lua.coerce_string(value.clone())?.map(|text| text.as_bytes().to_vec());
        if text.is_none() && !value.is_nil() {
            return Err("it must be a string or a number".into());
        }
        if value.is_nil() {
            self.cleared.retain(|&cleared| cleared != name);
        }
        let is_set = self.set_number(name, lua.coerce_number(value)?)?
            || self.set_text(name, &text.unwrap_or_default())?;
        if is_set { Ok(()) } else { Err("berth has no such field for a filter to set".into()) }
    }
}

impl UserData for Description {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_meta_method(MetaMethod::Index, |lua, this, name: String| this.get(lua, &name));
        methods.add_meta_method_mut(MetaMethod::NewIndex, |lua, this, (name, value): (String, Value)| {
            this.set(lua, &name, value)
                .map_err(|cause| mlua::Error::runtime(format!("cannot set {}: {cause}", quoted(&name))))
        });
    }
}
