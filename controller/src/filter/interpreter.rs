//! One run of the filter: Lua under a limit of time and memory, with Slurm's `slurm` table.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_proto::{Cause, Refusal};
use berth_slurm::text::printable;
use berth_slurm::values::parse_duration;
use berth_storage::Published;
use mlua::{
    AnyUserData, Function, HookTriggers, IntoLuaMulti, Lua, LuaOptions, LuaString, StdLib, Value, VmState,
};

use super::fields::{CONSTANTS, Description, minutes};
use super::{failed, site};

pub const OUT_OF_TIME: &str = "it ran out of time";
const MAX_MEMORY_BYTES: usize = 64 << 20;
const MAX_NOTES: usize = 100;
const MAX_LINE_CHARS: usize = 1000;

/// Slurm's numbers for the errors that a filter may return.
const ERRORS: [(&str, i64, Cause); 10] = [
    ("ERROR", -1, Cause::SiteRule),
    ("FAILURE", -1, Cause::SiteRule),
    ("ESLURM_ACCESS_DENIED", 2002, Cause::Denied),
    ("ESLURM_INVALID_NODE_COUNT", 2006, Cause::NodeCount),
    ("ESLURM_JOB_MISSING_SIZE_SPECIFICATION", 2008, Cause::SiteRule),
    ("ESLURM_INVALID_ACCOUNT", 2045, Cause::InvalidAccount),
    ("ESLURM_INVALID_LICENSES", 2048, Cause::InvalidLicense),
    ("ESLURM_ACCOUNTING_POLICY", 2050, Cause::OverLimit),
    ("ESLURM_INVALID_TIME_LIMIT", 2051, Cause::TimeLimit),
    ("ESLURM_MISSING_TIME_LIMIT", 8000, Cause::TimeLimit),
];

pub struct Interpreter {
    lua: Lua,
    at: Arc<Published>,
    notes: Rc<RefCell<Vec<String>>>,
}

pub fn compile(lua: &Lua, script: &str) -> mlua::Result<Function> {
    lua.load(script).set_name("@job_submit.lua").into_function()
}

fn one_line(text: &str) -> String {
    printable(&text.chars().take(MAX_LINE_CHARS).collect::<String>()).into_owned()
}

/// One line, without Lua's trace of the stack.
pub fn cause(error: &mlua::Error) -> String {
    match error {
        mlua::Error::CallbackError { cause: inner, .. } => cause(inner),
        mlua::Error::MemoryError(_) => format!("it needs more than {} MiB of memory", MAX_MEMORY_BYTES >> 20),
        mlua::Error::RuntimeError(message) | mlua::Error::SyntaxError { message, .. } => {
            one_line(message.lines().next().unwrap_or_default())
        }
        other => one_line(&other.to_string()),
    }
}

impl Interpreter {
    /// Runs the script's top level.
    pub fn new(at: Arc<Published>, limit: Duration) -> mlua::Result<Self> {
        let libraries = StdLib::TABLE
            | StdLib::STRING
            | StdLib::UTF8
            | StdLib::MATH
            | StdLib::OS
            | StdLib::IO
            | StdLib::PACKAGE;
        let lua = Lua::new_with(libraries, LuaOptions::default())?;
        lua.set_memory_limit(MAX_MEMORY_BYTES)?;
        let deadline = Instant::now() + limit;
        let check_time =
            move || if Instant::now() < deadline { Ok(()) } else { Err(mlua::Error::runtime(OUT_OF_TIME)) };
        let often = HookTriggers::new().every_nth_instruction(1000);
        lua.set_hook(often, move |_, _| check_time().map(|()| VmState::Continue))?;

        let slurm = lua.create_table_from(CONSTANTS.iter().copied())?;
        ERRORS.iter().try_for_each(|&(name, code, _)| slurm.set(name, code))?;
        for name in ["NO_VAL64", "INFINITE64"] {
            slurm.set(name, super::fields::NO_VAL64)?;
        }
        slurm.set("MEM_PER_CPU", super::fields::MEM_PER_CPU)?;
        slurm.set("CLUSTER_NAME", at.state.site().name())?;
        let to_minutes = |_: &Lua, text: String| Ok(minutes(parse_duration(&text).unwrap_or(0)));
        slurm.set("time_str2mins", lua.create_function(to_minutes)?)?;
        lua.globals().set("slurm", slurm)?;

        let notes = Rc::<RefCell<Vec<String>>>::default();
        let told = notes.clone();
        let tell = lua.create_function(move |_, text: LuaString| {
            let room = MAX_NOTES.saturating_sub(told.borrow().len());
            told.borrow_mut().extend(text.to_string_lossy().lines().take(room).map(one_line));
            Ok(())
        })?;
        let lent = (lua.create_function(move |_, ()| check_time())?, tell, lua.create_function(log)?);
        lua.load(include_str!("prelude.lua")).set_name("=slurm").call::<()>(lent)?;
        compile(&lua, &at.state.site().rules.submit_filter)?.call::<()>(())?;
        Ok(Self { lua, at, notes })
    }

    pub fn notes(&self) -> Vec<String> {
        self.notes.take()
    }

    pub fn submit(&self, job: Description, uid: u32) -> Result<Description, Refusal> {
        self.call("slurm_job_submit", job, |job, partitions| (job, partitions, uid))
    }

    pub fn modify(
        &self,
        changes: Description,
        record: Description,
        uid: u32,
    ) -> Result<Description, Refusal> {
        self.call("slurm_job_modify", changes, |changes, partitions| (changes, record, partitions, uid))
    }

    fn call<A: IntoLuaMulti>(
        &self,
        name: &str,
        job: Description,
        arguments: impl FnOnce(AnyUserData, mlua::Table) -> A,
    ) -> Result<Description, Refusal> {
        let run = || {
            let function: Option<Function> = self.lua.globals().get(name)?;
            let function =
                function.ok_or_else(|| mlua::Error::runtime(format!("it has no function {name}")))?;
            let partitions = site::partitions(&self.lua, &self.at, &job.owner)?;
            let job = self.lua.create_userdata(job)?;
            let code: Value = function.call(arguments(job.clone(), partitions))?;
            mlua::Result::Ok((self.lua.coerce_integer(code)?, job.take::<Description>()?))
        };
        match run().map_err(|error| failed(cause(&error)))? {
            (Some(0), job) => Ok(job),
            (Some(code), _) => {
                let known = ERRORS.iter().find(|error| error.1 == code);
                let detail =
                    if self.notes.borrow().is_empty() { "the site's submit filter refused it" } else { "" };
                Err(Refusal::new(known.map_or(Cause::SiteRule, |error| error.2), detail))
            }
            (None, _) => Err(failed(format_args!("{name} returned no number, such as slurm.SUCCESS"))),
        }
    }
}

fn log(_: &Lua, (level, text): (i64, LuaString)) -> mlua::Result<()> {
    let text = one_line(&text.to_string_lossy());
    match level {
        ..0 => tracing::warn!("job_submit.lua: {text}"),
        0 => tracing::info!("job_submit.lua: {text}"),
        1.. => tracing::debug!("job_submit.lua: {text}"),
    }
    Ok(())
}
