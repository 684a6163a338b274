#include "spawner/process_scan.h"

#include <fcntl.h>
#include <linux/kcmp.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>

#include "base/clock.h"
#include "base/directory.h"
#include "base/io.h"

enum { STAT_BLOCK_BYTES = 512, MAX_MEMFD_SEARCH_NS = 50 * 1000 * 1000, MAX_REFINING_CPU_S = 2 };

struct process {
    pid_t pid;
    pid_t thread; /* one that is alive, since a first thread that has exited shows no memory; or 0 */
    size_t parent;
    uint64_t bytes;
    uint64_t table_bytes;
};

static size_t count_of(const struct process_scan *scan)
{
    return scan->processes.length / sizeof(struct process);
}

static struct process *process_at(const struct process_scan *scan, size_t index)
{
    return (struct process *)scan->processes.data + index;
}

static int read_about(pid_t pid, pid_t thread, const char *name, struct buffer *text)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/%s", pid, thread, name);
    text->length = 0;
    return read_text_file(AT_FDCWD, path, text);
}

static DIR *list(pid_t task, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", task, name);
    return opendir(path);
}

static int next_number(DIR *directory)
{
    const struct dirent *entry;
    return directory && directory_next(directory, &entry) > 0 ? (int)strtol(entry->d_name, NULL, 10) : -1;
}

/* `key` begins with a line break, which the kernel escapes in every name that a program can choose. */
static uint64_t bytes_at(const char *text, const char *key)
{
    const char *line = strstr(text, key);
    return line ? strtoull(line + strlen(key), NULL, 10) * 1024 : 0;
}

static void read_status(struct process *process, pid_t thread)
{
    auto_buffer struct buffer status = {0};
    if (read_about(process->pid, thread, "status", &status) < 0 || !strstr(status.data, "\nRssAnon:"))
        return;
    process->thread = thread;
    process->table_bytes = bytes_at(status.data, "\nVmPTE:");
    process->bytes = process->table_bytes + bytes_at(status.data, "\nRssAnon:") +
                     bytes_at(status.data, "\nRssShmem:") + bytes_at(status.data, "\nVmSwap:");
}

static void add_process(struct process_scan *scan, pid_t pid, size_t parent)
{
    buffer_append(&scan->processes, &(struct process){.pid = pid, .parent = parent}, sizeof(struct process));
}

/* Each thread has its own list of children. */
static void visit(struct process_scan *scan, size_t index)
{
    pid_t pid = process_at(scan, index)->pid;
    auto_buffer struct buffer children = {0};
    auto_directory DIR *threads = list(pid, "task");
    for (pid_t thread; (thread = next_number(threads)) > 0;) {
        scan->tasks += index > 0;
        if (index > 0 && !process_at(scan, index)->thread)
            read_status(process_at(scan, index), thread);
        char *rest = read_about(pid, thread, "children", &children) < 0 ? NULL : children.data;
        for (pid_t child; rest && (child = (pid_t)strtol(rest, &rest, 10)) > 0;) {
            /* One whose parent has just died may be listed again, under its new one. */
            size_t known = 0;
            while (known < count_of(scan) && process_at(scan, known)->pid != child)
                known++;
            if (known == count_of(scan))
                add_process(scan, child, index);
        }
    }
}

static void add_up(struct process_scan *scan)
{
    uint64_t most = 0;
    scan->process_bytes = 0;
    scan->largest = 0;
    for (size_t i = 0; i < count_of(scan); i++) {
        const struct process *process = process_at(scan, i);
        scan->process_bytes += process->bytes;
        if (process->bytes > most) {
            most = process->bytes;
            scan->largest = process->pid;
        }
    }
}

void process_scan_run(struct process_scan *scan, pid_t init)
{
    scan->processes.length = scan->memfds.length = 0;
    scan->tasks = 0;
    add_process(scan, init, 0);
    for (size_t i = 0; i < count_of(scan); i++)
        visit(scan, i);
    add_up(scan);
}

static bool knows_memfd(const struct process_scan *scan, ino_t inode)
{
    const ino_t *known = (const ino_t *)scan->memfds.data;
    for (size_t i = 0; i < scan->memfds.length / sizeof *known; i++)
        if (known[i] == inode)
            return true;
    return false;
}

/* The link is read first, because asking a file of a slow filesystem for its size could block. */
static uint64_t measure_if_memfd(struct process_scan *scan, const char *link)
{
    static const char prefix[] = "/memfd:";
    char target[sizeof prefix - 1];
    struct stat status;
    if (readlink(link, target, sizeof target) != sizeof target ||
        memcmp(target, prefix, sizeof target) != 0 || stat(link, &status) < 0 ||
        knows_memfd(scan, status.st_ino))
        return 0;
    buffer_append(&scan->memfds, &status.st_ino, sizeof status.st_ino);
    return (uint64_t)status.st_blocks * STAT_BLOCK_BYTES;
}

/* A process can close its folder fd/ to us with PR_SET_DUMPABLE. We then borrow its descriptors. */
static uint64_t measure_memfds_of(struct process_scan *scan, const struct process *process)
{
    auto_directory DIR *links = list(process->thread, "fd");
    auto_directory DIR *numbers = links ? NULL : list(process->thread, "fdinfo");
    auto_close int pidfd = numbers ? pidfd_open(process->pid, 0) : -1;
    uint64_t bytes = 0;
    for (int number; (number = next_number(links ? links : numbers)) >= 0;) {
        char link[64];
        auto_close int copy = links ? -1 : pidfd_getfd(pidfd, number, 0);
        snprintf(link, sizeof link, "/proc/%d/fd/%d", links ? process->thread : getpid(),
                 links ? number : copy);
        bytes += measure_if_memfd(scan, link);
    }
    return bytes;
}

uint64_t process_scan_measure_memfds(struct process_scan *scan, size_t round)
{
    uint64_t bytes = 0;
    uint64_t deadline_ns = monotonic_ns() + MAX_MEMFD_SEARCH_NS;
    for (size_t i = 0; i < count_of(scan) && monotonic_ns() < deadline_ns; i++) {
        const struct process *process = process_at(scan, (i + round) % count_of(scan));
        bytes += process->thread ? measure_memfds_of(scan, process) : 0;
    }
    return bytes;
}

/* Shared memory that no filesystem of the sandbox, open memfd or System V segment accounts for. */
static bool is_only_mapped(const struct process_scan *scan, char *mapping)
{
    for (int field = 0; field < 4 && mapping; field++)
        strsep(&mapping, " ");
    if (!mapping)
        return false;
    ino_t inode = strtoull(mapping, &mapping, 10);
    const char *name = mapping + strspn(mapping, " ");
    return strcmp(name, "/dev/zero (deleted)") == 0 || strncmp(name, "[anon_shmem:", 12) == 0 ||
           (strncmp(name, "/memfd:", 7) == 0 && !knows_memfd(scan, inode));
}

static uint64_t measure_shared_mappings(const struct process_scan *scan, const struct process *process)
{
    auto_buffer struct buffer text = {0};
    uint64_t bytes = 0;
    bool counts = false;
    for (char *rest = read_about(process->pid, process->thread, "smaps", &text) < 0 ? NULL : text.data;
         rest;) {
        char *line = strsep(&rest, "\n");
        /* A mapping's first line begins with its address, and the others with a capital letter. */
        if (line[0] < 'A' || line[0] > 'Z')
            counts = is_only_mapped(scan, line);
        else if (counts && strncmp(line, "Pss:", 4) == 0)
            bytes += bytes_at(line, "Pss:");
    }
    return bytes;
}

/* As between vfork and exec. Where the kernel will not say, having the same size has to do. */
static bool uses_memory_of(const struct process *process, const struct process *parent)
{
    long order = syscall(SYS_kcmp, process->thread, parent->thread, KCMP_VM, 0, 0);
    return parent->thread && (order == 0 || (order < 0 && process->bytes == parent->bytes));
}

void process_scan_refine(struct process_scan *scan)
{
    auto_buffer struct buffer rollup = {0};
    clock_t deadline = clock() + MAX_REFINING_CPU_S * CLOCKS_PER_SEC;
    /* Children first, so that each is compared with its parent's rough size. */
    for (size_t i = count_of(scan); i-- > 1 && clock() < deadline;) {
        struct process *process = process_at(scan, i);
        if (!process->thread || uses_memory_of(process, process_at(scan, process->parent))) {
            process->bytes = 0;
        } else if (read_about(process->pid, process->thread, "smaps_rollup", &rollup) == 0) {
            process->bytes = process->table_bytes + bytes_at(rollup.data, "\nPss_Anon:") +
                             bytes_at(rollup.data, "\nSwapPss:");
            if (bytes_at(rollup.data, "\nPss_Shmem:") > 0)
                process->bytes += measure_shared_mappings(scan, process);
        } else {
            /* It has ended, and its pages have gone to the others; or it is closed to us, and counts in full.
             */
            process->bytes = 0;
            read_status(process, process->thread);
        }
    }
    add_up(scan);
}
