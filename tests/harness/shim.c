/* Preloaded into a daemon, to shift its date, slow its syncs and its directory, and rename its users. The file that
 * SHIM_CONTROL names holds the settings, and a change to it takes effect at once. Monotonic clocks are left alone, as
 * when a date is set. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

struct control {
  int64_t clock_shift_s;
  int64_t sync_delay_ms;
  int64_t renames_users;
  int64_t look_up_delay_ms;
};

static const struct control none;
static const volatile struct control *control = &none;
static int (*real_clock_gettime)(clockid_t, struct timespec *);

__attribute__((constructor)) static void attach(void) {
  real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
  const char *path = getenv("SHIM_CONTROL");
  int file = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
  if (file < 0) return;
  control = mmap(NULL, sizeof *control, PROT_READ, MAP_SHARED, file, 0);
  if (control == MAP_FAILED) abort();
  close(file);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
  /* Another library's constructor may ask before ours has run. */
  int result = real_clock_gettime ? real_clock_gettime(clock, now) : syscall(SYS_clock_gettime, clock, now);
  if (result == 0 && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) now->tv_sec += control->clock_shift_s;
  return result;
}

time_t time(time_t *copy) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  if (copy) *copy = now.tv_sec;
  return now.tv_sec;
}

static void rest(int64_t ms) {
  struct timespec left = {ms / 1000, ms % 1000 * 1000000};
  while (ms > 0 && nanosleep(&left, &left) != 0 && errno == EINTR) continue;
}

#define SLOW_LOOK_UP(name, key_type, entry_type)                                                    \
  int name(key_type key, entry_type *entry, char *room, size_t size, entry_type **found) {          \
    int (*real)(key_type, entry_type *, char *, size_t, entry_type **) = dlsym(RTLD_NEXT, #name);   \
    rest(control->look_up_delay_ms);                                                                \
    return real(key, entry, room, size, found);                                                     \
  }

SLOW_LOOK_UP(getpwnam_r, const char *, struct passwd)
SLOW_LOOK_UP(getgrnam_r, const char *, struct group)
SLOW_LOOK_UP(getgrgid_r, gid_t, struct group)

int getpwuid_r(uid_t uid, struct passwd *user, char *room, size_t size, struct passwd **found) {
  int (*real)(uid_t, struct passwd *, char *, size_t, struct passwd **) = dlsym(RTLD_NEXT, "getpwuid_r");
  rest(control->look_up_delay_ms);
  int result = real(uid, user, room, size, found);
  if (result != 0 || !control->renames_users) return result;
  if (!*found) *user = (struct passwd){.pw_passwd = "", .pw_uid = uid, .pw_gecos = "", .pw_dir = "/", .pw_shell = ""};
  user->pw_name = "successor";
  *found = user;
  return 0;
}

static int slowly(long call, int file) {
  rest(control->sync_delay_ms);
  return syscall(call, file);
}

int fsync(int file) { return slowly(SYS_fsync, file); }

int fdatasync(int file) { return slowly(SYS_fdatasync, file); }
