//! Where a host keeps its daemons' settings and data, and the writing of both.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::lchown;
use std::os::unix::net::UnixListener;
use std::path::{self, Path, PathBuf};

use berth_client::{Authority, DEFAULT_SOCKET, Identity, Role, ShortPath, remember_roll};
use berth_proto as pb;
use nix::unistd::User;
use toml::{Table, Value};

use crate::cluster::create::{self, FIRST_PORT, IDENTITY, STATE};
use crate::cluster::error::{At, Error, Result};
use crate::cluster::layout::{Daemon, Layout, PID, SETTINGS, SOCKET, SPOOL};
use crate::cluster::settings::{self, Members};

#[derive(clap::Args)]
pub struct Directory {
    /// Keep settings, data and the socket here, in place of /etc/berth, /var/lib/berth and /run/berth
    #[arg(long)]
    pub dir: Option<PathBuf>,
}

#[derive(clap::Args, Default)]
pub struct ControllerOptions {
    /// What a controller binds [default: its address if that is numeric, else its port on 0.0.0.0]
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: Option<String>,
    /// Give a controller's files to this user, who is to run it
    #[arg(long, value_name = "NAME", value_parser = user_named)]
    pub user: Option<User>,
}

fn user_named(name: &str) -> Result<User, String> {
    User::from_name(name).map_err(|error| error.to_string())?.ok_or_else(|| "there is no such user".into())
}

/// `HOST:PORT`, from that or from a host alone.
pub fn address(text: &str) -> Result<String, String> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => {
            (host, port.parse().ok().filter(|&port: &u16| port > 0))
        }
        _ => (text, Some(FIRST_PORT)),
    };
    let is_name =
        !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let address = port.map(|port| format!("{host}:{port}"));
    let is_usable =
        |address: &String| address.parse().map_or(is_name, |at: SocketAddr| !at.ip().is_unspecified());
    address
        .filter(is_usable)
        .ok_or_else(|| format!("{text:?} is not a HOST[:PORT] that other hosts could reach"))
}

pub enum Place {
    System,
    Directory(PathBuf),
    /// A cluster that `berth up` made.
    Local(Layout),
}

impl Directory {
    pub fn place(&self) -> Result<Place> {
        let Some(dir) = &self.dir else { return Ok(Place::System) };
        let layout = Layout::new(Some(dir.clone()))?;
        Ok(if layout.has_cluster() {
            Place::Local(layout)
        } else {
            Place::Directory(path::absolute(dir).at(dir)?)
        })
    }
}

impl Place {
    pub fn data(&self) -> &Path {
        match self {
            Self::System => Path::new("/var/lib/berth"),
            Self::Directory(dir) => dir,
            Self::Local(layout) => layout.root(),
        }
    }

    /// Makes the directories that are missing, which jobs' users must be able to pass through.
    pub fn prepare(&self) -> Result<()> {
        open_directory(self.data())?;
        if matches!(self, Self::System) { open_directory(Path::new("/etc/berth")) } else { Ok(()) }
    }

    pub fn home(&self, daemon: &Daemon) -> Home {
        let name = if matches!(daemon, Daemon::Controller(_)) { "controller" } else { "agent" };
        let (dir, file) = (self.data().join(name), format!("{name}.toml"));
        match self {
            Self::System => {
                Home { settings: Path::new("/etc/berth").join(file), dir, socket: None, pid_file: None }
            }
            Self::Directory(root) => {
                Home { settings: root.join(file), dir, socket: Some(SOCKET), pid_file: None }
            }
            Self::Local(layout) => Home {
                settings: layout.home(daemon).join(SETTINGS),
                dir: layout.home(daemon),
                socket: Some(SOCKET),
                pid_file: Some(format!("../{PID}/{daemon}")),
            },
        }
    }
}

pub fn open_directory(dir: &Path) -> Result<()> {
    let missing: Vec<_> = dir.ancestors().take_while(|path| !path.exists()).collect();
    fs::create_dir_all(dir).at(dir)?;
    missing.into_iter().try_for_each(|path| create::share(path, 0o755))
}

/// One daemon's part of a place.
pub struct Home {
    /// Written last, so that it marks a whole daemon.
    pub settings: PathBuf,
    pub dir: PathBuf,
    socket: Option<&'static str>,
    pid_file: Option<String>,
}

impl Home {
    pub fn identity(&self) -> PathBuf {
        self.dir.join(IDENTITY)
    }

    pub fn state(&self) -> PathBuf {
        self.dir.join(STATE)
    }

    /// The setting for something in the daemon's directory.
    pub fn entry(&self, name: &str) -> Value {
        let path = self.dir.join(name);
        let beside = self.settings.parent().and_then(|base| path.strip_prefix(base).ok());
        beside.unwrap_or(&path).display().to_string().into()
    }

    /// Takes away the keys of the member that was here before.
    fn install_identity(&self, identity: &Identity, roll: &pb::Roll) -> Result<()> {
        let dir = self.identity();
        if dir.exists() {
            fs::remove_dir_all(&dir).at(&dir)?;
        }
        identity.save(&dir)?;
        Ok(remember_roll(&dir, roll)?)
    }

    /// Writes a controller whose state is ready. The first has the authority and the site.
    pub fn install_controller(
        &self,
        (id, identity): (u64, &Identity),
        roll: &pb::Roll,
        founding: Option<(&Authority, &str)>,
        options: &ControllerOptions,
    ) -> Result<()> {
        self.install_identity(identity, roll)?;
        founding.map(|(authority, _)| authority.save(&self.identity())).transpose()?;
        if let Some(user) = &options.user {
            give(&self.dir, user)?;
        }
        let own =
            &roll.seats.iter().find(|seat| seat.id == id).ok_or(berth_raft::Error::NotAMember(id))?.address;
        // Many hosts know their own name as a loopback address, which no other could reach.
        let is_exact = own.parse::<SocketAddr>().is_ok() || pb::host_of(own) == "localhost";
        let anywhere = own.rsplit_once(':').filter(|_| !is_exact).map(|(_, port)| format!("0.0.0.0:{port}"));
        let keys = [
            ("id", Some(Value::Integer(id.cast_signed()))),
            ("state", Some(self.entry(STATE))),
            ("site", founding.map(|(_, site)| self.entry(site))),
            ("listen", options.listen.clone().or(anywhere).map(Value::from)),
        ];
        self.write_settings(keys, addresses(roll))
    }

    pub fn install_agent(&self, identity: &Identity, roll: &pb::Roll) -> Result<()> {
        open_directory(&self.dir)?;
        self.install_identity(identity, roll)?;
        self.write_agent_settings(identity.peer().role == Role::Compute, [None, None], addresses(roll))
    }

    /// Writes a node that joins by itself, under `name` or else its host's.
    pub fn install_diskless(&self, token: &berth_client::Token, name: Option<&str>) -> Result<()> {
        const FILE: &str = "diskless.token";
        open_directory(&self.dir)?;
        if self.identity().exists() {
            fs::remove_dir_all(self.identity()).at(&self.identity())?;
        }
        // With the settings, since a diskless node's data starts empty at each boot.
        berth_client::write_private(self.settings.parent().unwrap_or(&self.dir), FILE, format!("{token}\n"))?;
        self.write_agent_settings(true, [Some(FILE), name], token.controllers())
    }

    fn write_agent_settings(
        &self,
        runs_jobs: bool,
        [token, name]: [Option<&str>; 2],
        controllers: Members,
    ) -> Result<()> {
        let keys = [
            ("spool", runs_jobs.then(|| self.entry(SPOOL))),
            ("token", token.map(Value::from)),
            ("name", name.map(Value::from)),
        ];
        self.write_settings(
            keys.into_iter().chain(self.socket.map(|socket| ("socket", Some(socket.into())))),
            controllers,
        )
    }

    /// Sets or removes these keys, and keeps any others that the file has.
    fn write_settings(
        &self,
        keys: impl IntoIterator<Item = (&'static str, Option<Value>)>,
        controllers: Members,
    ) -> Result<()> {
        let mut table: Table =
            if self.settings.exists() { settings::read(&self.settings)? } else { Table::new() };
        let controllers = controllers.into_iter().map(|(id, address)| (id.to_string(), Value::from(address)));
        let common = [
            ("identity", Some(self.entry(IDENTITY))),
            ("controllers", Some(Value::Table(controllers.collect()))),
        ];
        let pid_file = self.pid_file.clone().map(|path| ("pid_file", Some(path.into())));
        for (key, value) in keys.into_iter().chain(common).chain(pid_file) {
            match value {
                Some(value) => table.insert(key.into(), value),
                None => table.remove(key),
            };
        }
        let write = |new: &Path| fs::write(new, table.to_string()).and_then(|()| File::open(new)?.sync_all());
        create::replace(&self.settings, 0o644, write)?;
        let base = self.settings.parent().unwrap_or(&self.dir);
        File::open(base).and_then(|dir| dir.sync_all()).at(base)
    }

    /// Moves an earlier controller's state out of the way, and never deletes it.
    pub fn set_state_aside(&self) -> Result<Option<PathBuf>> {
        let state = self.state();
        let free = (1..).map(|n| self.dir.join(format!("{STATE}.old-{n}"))).find(|path| !path.exists());
        let Some(aside) = free.filter(|_| state.exists()) else { return Ok(None) };
        self.check_stopped()?;
        fs::rename(&state, &aside).at(&state).map(|()| Some(aside))
    }

    pub fn check_stopped(&self) -> Result<()> {
        match File::open(self.state()).map(|state| state.try_lock()) {
            Ok(Err(_)) => Err(Error::unusable(&self.state(), "its controller is running: stop it first")),
            _ => Ok(()),
        }
    }

    /// Leaves a socket as a stopped agent would, so that a command given just as the first one starts waits
    /// for it. Failure costs only that.
    pub fn promise_agent(&self) {
        let socket =
            self.socket.map_or_else(|| DEFAULT_SOCKET.into(), |name| self.settings.with_file_name(name));
        socket.parent().map(open_directory).transpose().ok();
        ShortPath::new(&socket).and_then(|path| UnixListener::bind(&path)).ok();
    }

    pub fn make_private(&self) -> Result<()> {
        fs::create_dir_all(&self.dir).at(&self.dir)?;
        create::share(&self.dir, 0o700)
    }
}

fn addresses(roll: &pb::Roll) -> Members {
    roll.seats.iter().map(|seat| (seat.id, seat.address.clone())).collect()
}

/// From the inside out, and through no link.
fn give(path: &Path, user: &User) -> Result<()> {
    if path.symlink_metadata().at(path)?.is_dir() {
        fs::read_dir(path).at(path)?.try_for_each(|entry| give(&entry.at(path)?.path(), user))?;
    }
    lchown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw())).at(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_the_default_port_and_must_be_reachable() {
        for (text, whole) in [("ctl1", "ctl1:17801"), ("10.0.0.1:9", "10.0.0.1:9"), ("[::1]", "[::1]:17801")]
        {
            assert_eq!(address(text).unwrap(), whole);
        }
        for text in ["", ":1", "ctl1:", "ctl1:0", "ctl1:65536", "0.0.0.0", "[::]:1", "::1", "a b", "a/b:1"] {
            assert!(address(text).is_err(), "{text}");
        }
    }
}
