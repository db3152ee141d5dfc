//! Denies devices to a cgroup of version 2, which takes a BPF program for it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use berth_proto as pb;
use nix::errno::Errno;
use nix::sys::stat::{major, minor};

// From linux/bpf.h.
const PROG_LOAD: u32 = 5;
const PROG_ATTACH: u32 = 8;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const CGROUP_DEVICE: u32 = 6;
const ALLOW_MULTI: u32 = 2;
const DEV_BLOCK: u32 = 1;
const DEV_CHAR: u32 = 2;
const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const MOVE: u8 = 0xb7;
const SKIP_UNLESS_EQUAL: u8 = 0x55;
const EXIT: u8 = 0x95;

#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: u32,
}

fn instruction(code: u8, target: u8, source: u8, offset: i16, value: u32) -> Instruction {
    let registers = if cfg!(target_endian = "little") { source << 4 | target } else { target << 4 | source };
    Instruction { code, registers, offset, value }
}

#[repr(C)]
struct Load {
    kind: u32,
    count: u32,
    instructions: u64,
    license: u64,
}

/// `None` if there is no such device.
pub fn named(file: &str) -> Option<pb::Device> {
    let found = fs::metadata(file).ok()?;
    let (kind, number) = (found.file_type(), found.rdev());
    let device = pb::Device {
        is_block: kind.is_block_device(),
        major: major(number) as u32,
        minor: minor(number) as u32,
    };
    (kind.is_block_device() || kind.is_char_device()).then_some(device)
}

pub fn can_filter() -> bool {
    load(&[]).is_ok()
}

/// The filter lasts as long as the cgroup, and adds to those of its ancestors.
pub fn filter(cgroup: &Path, denied: &[pb::Device]) -> io::Result<()> {
    let (cgroup, program) = (File::open(cgroup)?, load(denied)?);
    bpf(PROG_ATTACH, &[cgroup.as_raw_fd() as u32, program.as_raw_fd() as u32, CGROUP_DEVICE, ALLOW_MULTI])
        .map(drop)
}

/// The program is given three words: access and kind, major number, and minor number.
fn load(denied: &[pb::Device]) -> io::Result<OwnedFd> {
    let answer = |allowed| [instruction(MOVE, 0, 0, 0, allowed), instruction(EXIT, 0, 0, 0, 0)];
    let mut program = vec![
        instruction(LOAD_WORD, 2, 1, 0, 0),
        instruction(AND, 2, 0, 0, 0xffff),
        instruction(LOAD_WORD, 3, 1, 4, 0),
        instruction(LOAD_WORD, 4, 1, 8, 0),
    ];
    for device in denied {
        program.extend([
            instruction(SKIP_UNLESS_EQUAL, 2, 0, 4, if device.is_block { DEV_BLOCK } else { DEV_CHAR }),
            instruction(SKIP_UNLESS_EQUAL, 3, 0, 3, device.major),
            instruction(SKIP_UNLESS_EQUAL, 4, 0, 2, device.minor),
        ]);
        program.extend(answer(0));
    }
    program.extend(answer(1));
    let request = Load {
        kind: PROG_TYPE_CGROUP_DEVICE,
        count: program.len() as u32,
        instructions: program.as_ptr() as u64,
        license: c"Apache-2.0".as_ptr() as u64,
    };
    // SAFETY: the call returns a new descriptor, which nothing else owns.
    bpf(PROG_LOAD, &request).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

fn bpf<T>(command: u32, request: &T) -> io::Result<i32> {
    // SAFETY: these commands only read the request, and what it points to.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, request as *const T, size_of::<T>()) };
    Ok(Errno::result(result)? as i32)
}
