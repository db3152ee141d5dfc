//! Writes a cluster's directory: certificates, each daemon's settings, the commands and `env`.

use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, io};

use berth_client::{Authority, Peer, Role, SOCKET_VARIABLE};
use nix::unistd::{geteuid, gethostname};
use prost::Message;

use super::error::{At, Error, Result};
use super::layout::{
    AUTHORITY, BIN, Daemon, ENV, LOCK, LOG, Layout, MANIFEST, PID, Plan, SETTINGS, SITE, SOCKET, SPOOL,
};
use super::settings::{self, AgentSettings, ControllerSettings, Members, SharedHost};

pub const IDENTITY: &str = "identity";
pub const STATE: &str = "state";
/// Below 32768, where Linux's ephemeral ports begin, so no outgoing connection takes a stopped daemon's.
pub const FIRST_PORT: u16 = 17801;

/// Everything that a cluster puts at the top of its directory, but the lock.
fn entries(layout: &Layout, plan: &Plan) -> Vec<PathBuf> {
    let fixed = [MANIFEST, AUTHORITY, BIN, ENV, LOG, PID, SITE].map(|name| layout.path(name));
    fixed.into_iter().chain(plan.daemons().iter().map(|daemon| layout.home(daemon))).collect()
}

/// Makes the directory if need be, and refuses one where a cluster would overwrite something.
pub fn prepare(layout: &Layout, plan: &Plan) -> Result<()> {
    let root = layout.root();
    if root.as_os_str().as_bytes().contains(&b':') {
        return Err(Error::unusable(root, "a directory with ':' in its path cannot go on PATH"));
    }
    fs::create_dir_all(root).at(root)?;
    layout.check_owner()?;
    if layout.has_cluster() {
        return Ok(());
    }
    if fs::read_dir(root).at(root)?.next().is_none() {
        return share(root, 0o755);
    }
    // Only a whole cluster is ever started, so this is damage, and making a new one would erase its jobs.
    let has_state = |daemon: &Daemon| layout.home(daemon).join(STATE).exists();
    if plan.daemons().iter().any(has_state) && !layout.has_cluster() {
        return Err(Error::unusable(root, format!("holds a cluster's state, but no {MANIFEST}")));
    }
    let taken = entries(layout, plan).into_iter().find(|entry| entry.symlink_metadata().is_ok());
    match taken {
        // With the lock there, it is what an interrupted `up` left.
        Some(entry) if !layout.path(LOCK).exists() => {
            Err(Error::unusable(&entry, "exists, and is not berth's"))
        }
        _ => Ok(()),
    }
}

pub fn create(layout: &Layout, plan: &Plan) -> Result<()> {
    remove(layout, plan);
    let authority = Authority::create()?;
    authority.save(&layout.path(AUTHORITY))?;
    fs::write(layout.path(SITE), plan.site.encode_to_vec()).at(&layout.path(SITE))?;
    for (name, mode) in [(BIN, 0o755), (PID, 0o755), (LOG, 0o700)] {
        make_dir(&layout.path(name), mode)?;
    }
    let controllers = choose_addresses(plan.manifest.controllers)?;
    for daemon in plan.daemons() {
        create_daemon(layout, plan, &daemon, &authority, controllers.clone())?;
    }
    // Jobs that survive a power cut are of no use without the keys.
    entries(layout, plan)
        .iter()
        .filter(|entry| entry.exists())
        .try_for_each(|entry| sync(entry).at(entry))?;
    settings::write(&layout.path(MANIFEST), &plan.manifest)?;
    sync(&layout.path(MANIFEST)).and_then(|()| File::open(layout.root())?.sync_all()).at(layout.root())
}

/// For a node that has been added to a running cluster. One that it has had before keeps its spool.
pub fn add_agent(layout: &Layout, plan: &Plan, daemon: &Daemon) -> Result<()> {
    let home = layout.home(daemon);
    if home.join(SETTINGS).exists() {
        return Ok(());
    }
    fs::remove_dir_all(&home).ok();
    let login: AgentSettings = settings::read(&layout.home(&Daemon::Login).join(SETTINGS))?;
    create_daemon(layout, plan, daemon, &Authority::load(&layout.path(AUTHORITY))?, login.controllers)?;
    sync(&home).at(&home)
}

/// Undoes [`create`], as far as it can.
pub fn remove(layout: &Layout, plan: &Plan) {
    for entry in entries(layout, plan) {
        fs::remove_file(&entry).or_else(|_| fs::remove_dir_all(&entry)).ok();
    }
}

fn create_daemon(
    layout: &Layout,
    plan: &Plan,
    daemon: &Daemon,
    authority: &Authority,
    controllers: Members,
) -> Result<()> {
    let home = layout.home(daemon);
    let beside = |name| Path::new("..").join(name);
    let pid_file = Some(beside(PID).join(daemon.to_string()));
    let issue = |role, host| -> Result<PathBuf> {
        let pass = Peer { role, host }.into();
        let address = if let Daemon::Controller(id) = daemon { controllers.get(id) } else { None };
        authority.issue_for(&pass, address.map(String::as_str))?.save(&home.join(IDENTITY))?;
        Ok(IDENTITY.into())
    };
    let serves_users = matches!(daemon, Daemon::Agent(_) | Daemon::Login);
    make_dir(&home, if serves_users { 0o755 } else { 0o700 })?;
    let (identity, spool, emulate) = match *daemon {
        Daemon::Controller(id) => {
            let controller = ControllerSettings {
                id,
                listen: None,
                http: None,
                http_certificate: None,
                http_key: None,
                identity: issue(Role::Controller, daemon.to_string())?,
                state: STATE.into(),
                site: Some(beside(SITE)),
                pid_file,
                snapshot_entries: None,
                controllers,
            };
            return settings::write(&home.join(SETTINGS), &controller);
        }
        Daemon::Agent(ref node) => (issue(Role::Compute, node.clone())?, Some(SPOOL.into()), None),
        Daemon::Login => (issue(Role::Login, host_name()?)?, None, None),
        Daemon::Emulator => (beside(AUTHORITY), None, Some(beside(SITE))),
    };
    let before =
        plan.site.nodes.iter().take_while(|node| !matches!(daemon, Daemon::Agent(own) if *own == node.name));
    let first_cpu = before.fold(0, |sum, node| node.cpus.wrapping_add(sum));
    let shared_host =
        matches!(daemon, Daemon::Agent(_)).then(|| SharedHost { first_cpu, commands: beside(BIN) });
    let socket = serves_users.then(|| SOCKET.into());
    settings::write(
        &home.join(SETTINGS),
        &AgentSettings {
            identity,
            socket,
            spool,
            emulate,
            pid_file,
            shared_host,
            streams: None,
            token: None,
            name: None,
            controllers,
        },
    )
}

/// This host's name, up to its first dot.
pub fn host_name() -> io::Result<String> {
    Ok(gethostname()?.to_string_lossy().split('.').next().unwrap_or_default().to_owned())
}

/// Gives the cluster a loopback address of its own, one in 16 million. A port that is merely free now
/// could go to another cluster while its controller is down.
fn choose_addresses(count: u64) -> Result<Members> {
    let host = Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255));
    let mut members = Members::new();
    for address in (FIRST_PORT..32768).map(|port| format!("{host}:{port}")) {
        match TcpListener::bind(&address) {
            Ok(_) => members.insert(members.len() as u64 + 1, address),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => continue,
            Err(cause) => return Err(Error::Listen { address, cause }),
        };
        if members.len() as u64 == count {
            return Ok(members);
        }
    }
    Err(Error::Listen { address: host.to_string(), cause: io::ErrorKind::AddrInUse.into() })
}

/// Gives the first controllers the authority's key, so that they can admit others. At every start, since
/// the first release kept it from them.
pub fn install_authority(layout: &Layout, plan: &Plan) -> Result<()> {
    let founders = plan.controllers.iter().filter(|&&id| id <= plan.manifest.controllers);
    let founders = founders.map(|&id| Daemon::Controller(id)).filter(|daemon| !layout.is_removed(daemon));
    for dir in founders.map(|daemon| layout.home(&daemon).join(IDENTITY)) {
        if !Authority::is_in(&dir) {
            Authority::load(&layout.path(AUTHORITY))?.save(&dir)?;
        }
    }
    Ok(())
}

/// Writes `bin` and `env`, at every start, since the binary or the directory may have moved.
pub fn install_commands(layout: &Layout) -> Result<()> {
    let (program, berth) = (env::current_exe()?, layout.command("berth"));
    if berth.canonicalize().ok().as_ref() != Some(&program) {
        if geteuid().is_root() && !is_open_to_all(&program) {
            replace(&berth, 0o755, |new| fs::copy(&program, new).map(drop))?;
        } else {
            replace(&berth, 0o755, |new| symlink(&program, new))?;
        }
    }
    for (name, _) in crate::SLURM_COMMANDS {
        replace(&layout.command(name), 0o755, |new| symlink("berth", new))?;
    }
    let script = [
        b"export PATH=".as_slice(),
        &shell_quoted(&layout.path(BIN)),
        format!(":\"$PATH\"\nexport {SOCKET_VARIABLE}=").as_bytes(),
        &shell_quoted(&layout.login_socket()),
        b"\n",
    ]
    .concat();
    replace(&layout.path(ENV), 0o644, |new| fs::write(new, script))
}

/// Whether any user may enter or run `path`.
pub fn is_open_to_all(path: &Path) -> bool {
    path.ancestors().all(|part| part.metadata().is_ok_and(|found| found.permissions().mode() & 0o001 != 0))
}

/// `path` as one word for a shell.
pub fn shell_quoted(path: &Path) -> Vec<u8> {
    let bytes = path.as_os_str().as_bytes();
    if bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(byte)) {
        return bytes.into();
    }
    let pieces: Vec<_> = bytes.split(|&byte| byte == b'\'').collect();
    [b"'".as_slice(), &pieces.join(br"'\''".as_slice()), b"'"].concat()
}

/// In one step, since commands may be starting from `path` at this moment.
pub fn replace(path: &Path, mode: u32, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let new = path.with_file_name(".berth.new");
    fs::remove_file(&new).ok();
    make(&new).at(path)?;
    if !new.is_symlink() {
        share(&new, mode)?;
    }
    fs::rename(&new, path).at(path)
}

fn make_dir(path: &Path, mode: u32) -> Result<()> {
    fs::create_dir(path).at(path)?;
    share(path, mode)
}

/// Sets `mode` whatever the umask. Only root's cluster serves other users, so only root's lets them in.
pub fn share(path: &Path, mode: u32) -> Result<()> {
    let mode = if geteuid().is_root() { mode } else { mode & 0o700 };
    fs::set_permissions(path, Permissions::from_mode(mode)).at(path)
}

fn sync(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync(&entry?.path()))?;
    }
    File::open(path)?.sync_all()
}
