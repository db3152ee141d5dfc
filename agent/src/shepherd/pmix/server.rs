//! The few calls into libpmix, and out of it, that a host must make. They follow the PMIx Standard, version 4.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::sync::OnceLock;
use std::{io, ptr, slice};

use berth_proto::{self as pb, Topic};
use berth_slurm::ranks;
use libloading::Library;
use tempfile::TempDir;
use tokio::sync::mpsc::UnboundedSender;

/// The server's own namespace.
pub const NAME: &str = "berth-server";
/// The one store that needs no files, whose names tasks would have to be told before the server starts.
pub const STORE: &str = "hash";
const LIBRARY: &str = "libpmix.so.2";

const SUCCESS: c_int = 0;
pub const NOT_FOUND: c_int = -46;
/// Success, with no callback to follow.
const DONE: c_int = -157;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this node has no usable {LIBRARY} of version 4.1 or later: {0}")]
    Library(#[from] libloading::Error),
    #[error("{0} failed with status {1}")]
    Call(&'static str, c_int),
    #[error("its server cannot start: {0}")]
    Io(#[from] io::Error),
}

/// What the library asks of its host, from its own thread.
pub enum Call {
    Abort(i32),
    Fence {
        ranks: Vec<u32>,
        data: Vec<u8>,
        done: Completion,
    },
    Request {
        rank: u32,
        done: Completion,
    },
    /// To another node's request.
    Answer(pb::Exchange),
}

static CALLS: OnceLock<UnboundedSender<Call>> = OnceLock::new();

#[repr(C)]
struct Proc {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
struct Array {
    kind: u16,
    size: usize,
    items: *mut c_void,
}

type Pointer = *mut c_void;
type Release = unsafe extern "C" fn(Pointer);
type Deliver = unsafe extern "C" fn(c_int, *const u8, usize, Pointer, Release, Pointer);

/// The library's callback for one call, and its argument.
pub struct Completion(Deliver, usize);

impl Completion {
    pub fn complete(self, status: c_int, data: Vec<u8>) {
        unsafe extern "C" fn release(data: Pointer) {
            // SAFETY: this is the box below, which the library hands back once.
            drop(unsafe { Box::from_raw(data.cast::<Vec<u8>>()) });
        }
        let (start, length) = (if data.is_empty() { ptr::null() } else { data.as_ptr() }, data.len());
        // SAFETY: the callback may be called once, from any thread, and the data lives until it is released.
        unsafe {
            self.0(status, start, length, self.1 as Pointer, release, Box::into_raw(Box::new(data)).cast())
        };
    }
}

fn tell(call: Call) -> c_int {
    CALLS.get().and_then(|calls| calls.send(call).ok()).map_or(NOT_FOUND, |()| SUCCESS)
}

/// # Safety
/// `start` is null, or points to `length` items.
unsafe fn items<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: as the caller promises.
    if start.is_null() { &[] } else { unsafe { slice::from_raw_parts(start, length) } }
}

extern "C" fn abort(
    _: Pointer,
    _: Pointer,
    code: c_int,
    _: Pointer,
    _: Pointer,
    _: usize,
    _: Pointer,
    _: Pointer,
) -> c_int {
    tell(Call::Abort(code));
    DONE
}

unsafe extern "C" fn fence(
    procs: *const Proc,
    count: usize,
    _: Pointer,
    _: usize,
    data: *const u8,
    length: usize,
    deliver: Deliver,
    argument: Pointer,
) -> c_int {
    // SAFETY: the library passes both arrays with their lengths.
    let (procs, data) = unsafe { (items(procs, count), items(data, length).to_vec()) };
    let ranks = procs.iter().map(|proc| proc.rank).collect();
    tell(Call::Fence { ranks, data, done: Completion(deliver, argument as usize) })
}

extern "C" fn request(proc: &Proc, _: Pointer, _: usize, deliver: Deliver, argument: Pointer) -> c_int {
    tell(Call::Request { rank: proc.rank, done: Completion(deliver, argument as usize) })
}

unsafe extern "C" fn answer(status: c_int, data: *const u8, length: usize, request: Pointer) {
    // SAFETY: the library passes the data with its length, and hands back the box of `look_up` once.
    let (data, request) =
        unsafe { (items(data, length).to_vec(), Box::from_raw(request.cast::<pb::Exchange>())) };
    tell(Call::Answer(pb::Exchange { topic: Topic::PmixAnswer.into(), status, data, ..*request }));
}

enum Value<'a> {
    Text(&'a [u8]),
    Count(usize),
    Rank(u32),
    /// From `PMIx_generate_regex` or `PMIx_generate_ppn`.
    Map(*const c_char),
}

/// Calls a function of the library, whose parameters and result have the types given.
macro_rules! call {
    ($library:expr, $name:ident($($value:expr => $kind:ty),*) -> $result:ty) => {{
        let function = $library.get::<unsafe extern "C" fn($($kind),*) -> $result>(stringify!($name).as_bytes())?;
        function($($value),*)
    }};
    ($library:expr, $name:ident($($value:expr => $kind:ty),*)) => {
        match call!($library, $name($($value => $kind),*) -> c_int) {
            SUCCESS | DONE => {}
            status => return Err(Error::Call(stringify!($name), status)),
        }
    };
}

/// There is one in a process, and it lasts as long: what is handed to the library is never freed.
pub struct Server {
    library: &'static Library,
    namespace: String,
    /// Where it listens, as `HOST:PORT`.
    pub address: String,
    directory: TempDir,
}

fn text(bytes: &[u8]) -> io::Result<CString> {
    Ok(CString::new(bytes)?)
}

fn list(numbers: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    numbers.into_iter().map(|number| number.to_string()).collect::<Vec<_>>().join(separator)
}

impl Server {
    pub fn start(charge: &pb::Charge, namespace: &str, calls: UnboundedSender<Call>) -> Result<Self, Error> {
        CALLS.set(calls).ok();
        // SAFETY: the shepherd has one thread until the library starts its own. Loading runs only its
        // constructors, and its plug-ins need to see its symbols.
        let library = unsafe {
            std::env::set_var("PMIX_MCA_gds", STORE);
            libloading::os::unix::Library::open(Some(LIBRARY), libc::RTLD_NOW | libc::RTLD_GLOBAL)?
        };
        let directory = tempfile::Builder::new()
            .prefix("pmix.")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir()?;
        let library = Box::leak(Box::new(library.into()));
        let mut server = Self { library, namespace: namespace.into(), address: String::new(), directory };
        server.initialize(charge.node_names.get(charge.node_index as usize).map_or("", String::as_str))?;
        server.register(charge)?;
        server.address = server.find_address(charge.tasks.first().map_or(0, |task| task.rank))?;
        Ok(server)
    }

    fn proc(&self, rank: u32) -> Proc {
        let mut namespace = [0; 256];
        namespace.iter_mut().take(255).zip(self.namespace.bytes()).for_each(|(place, byte)| *place = byte);
        Proc { namespace, rank }
    }

    fn infos(&self, values: &[(&CStr, Value)]) -> Result<Array, Error> {
        let mut array = Array { kind: 0, size: 0, items: ptr::null_mut() };
        // SAFETY: each value is of the type that its code names, and the library copies it.
        unsafe {
            let list = call!(self.library, PMIx_Info_list_start() -> Pointer);
            for (key, value) in values {
                let (string, number);
                let (pointer, code): (*const c_void, u16) = match *value {
                    Value::Text(bytes) => {
                        string = text(bytes)?;
                        (string.as_ptr().cast(), 3)
                    }
                    Value::Count(count) => {
                        number = count as u32;
                        ((&raw const number).cast(), 14)
                    }
                    Value::Rank(ref rank) => (ptr::from_ref(rank).cast(), 40),
                    Value::Map(map) => (map.cast(), 49),
                };
                call!(self.library, PMIx_Info_list_add(list => Pointer, key.as_ptr() => *const c_char, pointer => *const c_void, code => u16));
            }
            call!(self.library, PMIx_Info_list_convert(list => Pointer, &mut array => *mut Array));
        }
        Ok(array)
    }

    fn initialize(&self, node: &str) -> Result<(), Error> {
        let directory = self.directory.path().as_os_str().as_bytes();
        let infos = self.infos(&[
            (c"pmix.srv.nspace", Value::Text(NAME.as_bytes())),
            (c"pmix.srv.rank", Value::Rank(0)),
            (c"pmix.srvr.tmpdir", Value::Text(directory)),
            (c"pmix.sys.tmpdir", Value::Text(directory)),
            (c"pmix.hname", Value::Text(node.as_bytes())),
        ])?;
        // The host's functions, with room for those that later versions add. A null one is not offered.
        let mut module = [ptr::null::<()>(); 64];
        module[2..5].copy_from_slice(&[abort as *const (), fence as *const (), request as *const ()]);
        let module = Box::leak(Box::new(module)).as_mut_ptr();
        // SAFETY: the functions are in the places, and of the types, that `pmix_server_module_t` gives them.
        unsafe {
            call!(self.library, PMIx_server_init(module => *mut *const (), infos.items => Pointer, infos.size => usize))
        };
        Ok(())
    }

    fn register(&self, charge: &pb::Charge) -> Result<(), Error> {
        let by_node = ranks::by_node(&charge.task_counts, charge.plane);
        let (size, here) = (by_node.iter().map(Vec::len).sum(), charge.tasks.len());
        let nodes = text(charge.node_names.join(",").as_bytes())?;
        let procs = text(list(by_node.iter().map(|ranks| list(ranks, ",")), ";").as_bytes())?;
        let peers = list(charge.tasks.iter().map(|task| task.rank), ",");
        let (mut node_map, mut proc_map) = (ptr::null(), ptr::null());
        // SAFETY: each call reads a string and sets a pointer.
        unsafe {
            call!(self.library, PMIx_generate_regex(nodes.as_ptr() => *const c_char, &mut node_map => *mut *const c_char));
            call!(self.library, PMIx_generate_ppn(procs.as_ptr() => *const c_char, &mut proc_map => *mut *const c_char));
        }
        let directory = self.directory.path().as_os_str().as_bytes();
        let infos = self.infos(&[
            (c"pmix.jobid", Value::Text(self.namespace.as_bytes())),
            (c"pmix.univ.size", Value::Count(size)),
            (c"pmix.job.size", Value::Count(size)),
            (c"pmix.max.size", Value::Count(size)),
            (c"pmix.job.napps", Value::Count(1)),
            (c"pmix.appnum", Value::Count(0)),
            (c"pmix.nmap", Value::Map(node_map)),
            (c"pmix.pmap", Value::Map(proc_map)),
            (c"pmix.local.size", Value::Count(here)),
            (c"pmix.node.size", Value::Count(here)),
            (c"pmix.lpeers", Value::Text(peers.as_bytes())),
            (c"pmix.lldr", Value::Rank(charge.tasks.first().map_or(0, |task| task.rank))),
            (c"pmix.tmpdir", Value::Text(directory)),
            (c"pmix.nsdir", Value::Text(directory)),
        ])?;
        let none = ptr::null_mut();
        // SAFETY: with no callback, these calls are done with their arguments when they return.
        unsafe {
            call!(self.library, PMIx_server_register_nspace(&self.proc(0) => &Proc, here as c_int => c_int, infos.items => Pointer, infos.size => usize, none => Pointer, none => Pointer));
            for task in &charge.tasks {
                call!(self.library, PMIx_server_register_client(&self.proc(task.rank) => &Proc, libc::getuid() => u32, libc::getgid() => u32, none => Pointer, none => Pointer, none => Pointer));
            }
        }
        Ok(())
    }

    /// The library names its address only in the variables that it would give a task.
    fn find_address(&self, rank: u32) -> Result<String, Error> {
        let mut variables: *mut *const c_char = ptr::null_mut();
        // SAFETY: the call makes a list of strings that ends in a null pointer.
        unsafe {
            call!(self.library, PMIx_server_setup_fork(&self.proc(rank) => &Proc, &mut variables => *mut *mut *const c_char));
            let all = (0..).map(|at| *variables.add(at)).take_while(|entry| !entry.is_null());
            let mut all = all.map(|entry| CStr::from_ptr(entry).to_string_lossy());
            let address = all.find_map(|entry| Some(entry.split_once(";tcp4://")?.1.to_owned()));
            Ok(address.ok_or_else(|| io::Error::other("it has no IPv4 address"))?)
        }
    }

    /// Asks for the data of a rank on this node. The answer comes as a [`Call`].
    pub fn look_up(&self, request: pb::Exchange) {
        type Answer = unsafe extern "C" fn(c_int, *const u8, usize, Pointer);
        let (proc, request) = (self.proc(request.rank), Box::into_raw(Box::new(request)).cast());
        // SAFETY: the library calls `answer` once if the call succeeds, and otherwise it is called here.
        unsafe {
            let ask = || {
                call!(self.library, PMIx_server_dmodex_request(&proc => &Proc, answer => Answer, request => Pointer));
                Ok(())
            };
            ask().unwrap_or_else(|_: Error| answer(NOT_FOUND, ptr::null(), 0, request));
        }
    }
}
