//! The login environment of a job's user, for jobs submitted without their own: a site's `module`
//! command and a user's `PATH` both come from there.

use std::collections::HashSet;
use std::ffi::CString;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use berth_slurm::env::{self, Environment};
use nix::unistd::{User, chdir};

use super::child::{self, Strings};
use super::starter::Start;

const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";
const MAX_OUTPUT_BYTES: u64 = 4 << 20;

/// Prints the variables between two markers, as start-up files may print too, and may leave a daemon
/// holding the pipe. Every kind of shell reads this line alike.
const PRINT: &std::ffi::CStr =
    c"/usr/bin/env -0 -i A= BERTH_BEGIN=; /usr/bin/env -0; /usr/bin/env -0 -i BERTH_END=";

/// Adds the variables that `environment` lacks. If the shell gives none, only the usual few are added.
pub fn complete(environment: &mut Vec<u8>, start: &Start) {
    let user = &start.user;
    let account = User::from_uid(user.uid.into()).ok().flatten();
    let home = account.as_ref().map_or(Path::new("/"), |account| &account.dir);
    let shell = account.as_ref().map(|account| account.shell.as_path()).filter(|shell| shell.is_absolute());
    let shell = shell.unwrap_or(Path::new("/bin/sh"));

    let mut usual = Environment::default();
    usual.set_bytes("HOME", home.as_os_str().as_bytes());
    usual.set_bytes("SHELL", shell.as_os_str().as_bytes());
    usual.set_bytes("USER", user.name.as_bytes());
    usual.set_bytes("LOGNAME", user.name.as_bytes());
    usual.set_bytes("PATH", DEFAULT_PATH);
    let usual = usual.over(b"");
    let printed = ask_shell(start, shell, home, &usual).unwrap_or_default();
    let found = printed.iter().find_map(|entry| entry.strip_prefix(b"PATH=")).unwrap_or(DEFAULT_PATH);
    let commands = start.assignment.commands_dir.as_slice();
    let path = (!commands.is_empty()).then(|| [b"PATH=", commands, b":", found].concat());

    let mut names: HashSet<&[u8]> = env::entries(environment).map(env::name_of).collect();
    let offered = path.iter().chain(&printed).map(Vec::as_slice).chain(env::entries(&usual));
    let added: Vec<_> =
        offered.filter(|entry| names.insert(env::name_of(entry))).flat_map(|entry| [entry, b"\0"]).collect();
    let added = added.concat();
    environment.extend(added);
}

fn ask_shell(start: &Start, shell: &Path, home: &Path, environment: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    let program = CString::new(shell.as_os_str().as_bytes())?;
    let home = CString::new(home.as_os_str().as_bytes())?;
    // A dash before its name makes a login shell.
    let name = CString::new([b"-", shell.file_name().unwrap_or_default().as_bytes()].concat())?;
    let arguments = Strings::new([name.as_c_str(), c"-c", PRINT]);
    let variables = Strings::new(child::split(environment));
    let (reader, writer) = io::pipe()?;
    let body = || {
        if child::redirect(writer.as_raw_fd(), libc::STDOUT_FILENO)
            .and_then(|()| start.door.enter())
            .and_then(|()| child::become_user(&start.user))
            .is_ok()
        {
            chdir(home.as_c_str()).ok();
            child::exec(&program, &arguments, &variables);
        }
        1
    };
    // SAFETY: the body only makes system calls.
    unsafe { child::vfork(body) }?;
    drop(writer);
    let output = BufReader::new(reader.take(MAX_OUTPUT_BYTES)).split(0).map_while(Result::ok);
    let variables = output.skip_while(|entry| entry != b"BERTH_BEGIN=").skip(1);
    Ok(variables.take_while(|entry| entry != b"BERTH_END=").collect())
}
