/* Only what the kernel must do for each execution: namespaces with a loopback, cgroups, an init and
 * /bin/true. No mount, limit, filter, request or evidence. Prints how many times it got through in that many
 * seconds.
 *
 * Usage: floor SECONDS ENTRANCE CGROUP...    where ENTRANCE is "tasks" or "cgroup.procs" */
#include <err.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void await_success(pid_t child)
{
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0)
        errx(EXIT_FAILURE, "a child failed");
}

static _Noreturn void be_init(const char *entrance, char **cgroups)
{
    for (; *cgroups; cgroups++)
        if (chdir(*cgroups) < 0 || write(open(entrance, O_WRONLY | O_CLOEXEC), "0", 1) < 0)
            err(EXIT_FAILURE, "join %s", *cgroups);
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    if (ioctl(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), SIOCSIFFLAGS, &loopback) < 0)
        err(EXIT_FAILURE, "bring up loopback");
    pid_t program = vfork(); // NOLINT(clang-analyzer-security.insecureAPI.vfork)
    if (program == 0) {
        execl("/bin/true", "true", NULL);
        _exit(EXIT_FAILURE);
    }
    await_success(program);
    _exit(EXIT_SUCCESS);
}

static void run_once(const char *entrance, char **cgroups)
{
    const long namespaces = CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS;
    for (char **each = cgroups; *each; each++)
        if (mkdir(*each, 0755) < 0)
            err(EXIT_FAILURE, "create %s", *each);
    pid_t init = (pid_t)syscall(SYS_clone, namespaces | SIGCHLD, NULL, NULL, NULL, NULL);
    if (init == 0)
        be_init(entrance, cgroups);
    await_success(init);
    for (char **each = cgroups; *each; each++)
        if (rmdir(*each) < 0)
            err(EXIT_FAILURE, "remove %s", *each);
}

int main(int argc, char **argv)
{
    if (argc < 4)
        errx(EXIT_FAILURE, "usage: floor SECONDS ENTRANCE CGROUP...");
    unsigned count = 0;
    for (double end = now_s() + strtod(argv[1], NULL); now_s() < end; count++)
        run_once(argv[2], argv + 3);
    printf("%u\n", count);
    return EXIT_SUCCESS;
}
