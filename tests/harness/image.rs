//! A controller's data directory on a small ext4 image, whose power can be cut.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Command;

use nix::fcntl::posix_fallocate;
use nix::libc;
use nix::mount::{MntFlags, MsFlags, mount, umount, umount2};
use nix::sched::{CloneFlags, unshare};

use super::cluster::Cluster;
use super::command::{Run, eventually, skip};

const IMAGE_BYTES: u64 = 256 << 20;
const FILLER: &str = "filler";
/// `EXT4_IOC_SHUTDOWN`, and its flag `EXT4_GOING_FLAGS_NOLOGFLUSH`.
const SHUT_DOWN: libc::Ioctl = libc::_IOR::<u32>(b'X' as u32, 125);
const WITHOUT_FLUSHING: u32 = 2;

pub struct Image {
    file: PathBuf,
    dir: PathBuf,
}

impl Image {
    /// Stops a controller and moves its data onto an image, or says why `test` is skipped.
    ///
    /// The mount is private to this thread and what it starts from now on, so it goes when they do.
    pub fn under(cluster: &Cluster, daemon: &str, test: &str) -> Option<Self> {
        if !Self::isolate_mounts() {
            skip(test, "mounting a disk image needs root");
            return None;
        }
        cluster.terminate(daemon);
        let file = cluster.work_dir().join(format!("{daemon}.img"));
        let image = Self::over(cluster.dir().join(daemon).join("state"), file);
        if image.is_none() {
            skip(test, "it needs mkfs.ext4 and a loop device");
        }
        image
    }

    /// Gives this thread mounts of its own. Only once, since a daemon left in an earlier copy of them
    /// would keep an image mounted through a power cut.
    pub fn isolate_mounts() -> bool {
        thread_local!(static ISOLATED: bool = {
            let private = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
            let isolate = || mount(None::<&str>, "/", None::<&str>, private, None::<&str>);
            unshare(CloneFlags::CLONE_NEWNS).and_then(|()| isolate()).is_ok()
        });
        ISOLATED.with(|&isolated| isolated)
    }

    /// Copies `dir` into a new image, and mounts that in its place. Mounts must have been isolated.
    pub fn over(dir: PathBuf, file: PathBuf) -> Option<Self> {
        let image = Self { file, dir };
        File::create(&image.file).unwrap().set_len(IMAGE_BYTES).unwrap();
        let mut make = Command::new("mkfs.ext4");
        make.args(["-q", "-b", "4096", "-m", "0", "-d"]).args([&image.dir, &image.file]);
        let works = |step: &mut Command| step.output().is_ok_and(|ran| ran.status.success());
        [make, image.mount()].iter_mut().all(works).then_some(image)
    }

    fn mount(&self) -> Command {
        let mut command = Command::new("mount");
        command.args(["-n", "-o", "loop"]).args([&self.file, &self.dir]);
        command
    }

    /// A path on the image.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// Takes all the free space, to within a megabyte.
    pub fn fill(&self) {
        let filler = File::create(self.path(FILLER)).unwrap();
        while posix_fallocate(&filler, filler.metadata().unwrap().len() as i64, 1 << 20).is_ok() {}
    }

    /// Undoes [`fill`](Self::fill), unless a power cut has.
    pub fn free(&self) {
        fs::remove_file(self.path(FILLER)).ok();
    }

    /// Drops every page and journal entry that has not reached the device, and mounts what is left.
    pub fn cut_power(&self) {
        let root = File::open(&self.dir).unwrap();
        // SAFETY: the descriptor is open, and this request reads one u32 through the pointer.
        assert_eq!(unsafe { libc::ioctl(root.as_raw_fd(), SHUT_DOWN, &WITHOUT_FLUSHING) }, 0);
        drop(root);
        eventually("the image is unmounted", || umount(&self.dir).is_ok());
        self.mount().succeeds();
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        umount2(&self.dir, MntFlags::MNT_DETACH).ok();
    }
}
