#include "spawner/cell.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/process.h"
#include "spawner/lease.h"
#include "spawner/mould.h"
#include "spawner/mounter.h"
#include "spawner/nest.h"
#include "spawner/resize.h"
#include "spawner/root.h"
#include "spawner/rootless.h"
#include "spawner/scratch.h"
#include "spawner/setup.h"
#include "spawner/shares.h"
#include "spawner/sockets.h"
#include "spawner/watcher.h"
#include "spawner/worker.h"

static void kill_child(pid_t pid)
{
    if (pid > 0)
        kill(pid, SIGKILL);
}

static void kill_init(const struct cell *cell)
{
    if (cell->init > 0)
        kill(cell->init, cell->is_nested ? NEST_KILL_SIGNAL : SIGKILL);
}

void cell_destroy(struct cell *cell)
{
    close_fd(&cell->control);
    close_fd(&cell->plan_channel);
    message_free(&cell->incoming);
    kill_init(cell);
    close_fd(&cell->ipc_namespace);
    kill_child(cell->mounter);
    kill_child(cell->watcher);
    if (!cell->clearing_started)
        kill_child(cell->worker);
}

/* The spawner never waits for a host. One that lets its socket fill up loses the sandbox. */
static void tell_host(struct cell *cell, struct message message)
{
    if (message_send(cell->control, message) < 0)
        cell_destroy(cell);
}

static void fail(struct cell *cell, const struct error *err)
{
    tell_host(cell, message_from_error(err));
    cell_destroy(cell);
}

static struct cell *add_cell(struct spawner *spawner, int control)
{
    struct cell *cell = allocate_zeroed(sizeof *cell);
    *cell = (struct cell){.next = spawner->cells,
                          .spawner = spawner,
                          .control = control,
                          .lease = -1,
                          .plan_channel = -1,
                          .ipc_namespace = -1};
    spawner->cells = cell;
    return cell;
}

void cell_adopt(struct spawner *spawner, uid_t uid, int lease)
{
    struct cell *cell = add_cell(spawner, -1);
    cell->uid = uid;
    cell->ids = (struct ids){uid, uid};
    cell->lease = lease;
}

/* A uid is only as good as new if its last holder left no process and no file. */
static int take_clean_uid(struct cell *cell, struct error *err)
{
    struct spawner *spawner = cell->spawner;
    const struct ceiling *ceiling = &spawner->ceiling;
    for (uid_t last = spawner->next_uid;; last = cell->uid - 1) {
        auto_close int lease = lease_uid(ceiling->first_uid, last, &cell->uid, err);
        if (lease < 0) {
            bool tried_all = spawner->next_uid == ceiling->last_uid;
            spawner->next_uid = ceiling->last_uid;
            return tried_all ? -1 : take_clean_uid(cell, err);
        }
        cell->ids = (struct ids){cell->uid, cell->uid};
        if (!scratch_remove(cell->uid)) {
            cell_adopt(spawner, cell->uid, take_fd(&lease));
        } else if (cgroup_claim(&cell->cgroup, &cell->spawner->hierarchy, cell->uid) == 0) {
            cell->lease = take_fd(&lease);
            spawner->next_uid = cell->uid - 1;
            return 0;
        }
    }
}

static int announce_lease(struct cell *cell, struct error *err)
{
    struct message message = message_new("leased");
    message_add_number(&message, "uid", cell->uid);
    return message_send(cell->control, message) < 0 ? error_errno(err, "reach the host") : 0;
}

/* Returns its PID 1, or 0. */
static pid_t find_template(const struct spawner *spawner, uint64_t uid)
{
    for (const struct cell *cell = spawner->cells; cell && uid; cell = cell->next)
        if (cell->is_template && cell->uid == uid)
            return cell->init;
    return 0;
}

static int start_init(struct cell *cell, int init_channel, const struct message *request, struct error *err)
{
    struct field unused;
    uint64_t template_uid = message_number(request, "template");
    pid_t template = find_template(cell->spawner, template_uid);
    if (template_uid && (!template || is_rootless))
        return error_set(err, ESRCH, "there is no such template");
    cell->is_nested = template != 0;
    cell->is_moulded = message_find(request, "mould", &unused);
    int mould = cell->is_moulded ? mould_namespace(message_number(request, "mould")) : -1;
    if (cell->is_moulded && mould < 0)
        return error_set(err, ESRCH, "there is no such mould");

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "create a socket pair");
    cell->plan_channel = ends[0];
    auto_close int init_end = ends[1];
    auto_close int birthplace = -1;
    if (cgroup_open_birthplace(&cell->cgroup, &birthplace, err) < 0)
        return -1;

    struct setup setup = {.asked_ns = cell->spawner->woken_ns,
                          .uid = cell->uid,
                          .shares_network = message_find(request, "share_net", &unused),
                          .awaits_writable = message_find(request, "awaits_writable", &unused),
                          .template_uid = (uid_t)template_uid,
                          .mould = mould,
                          .cgroup_procs = -1,
                          .spawner = cell->spawner->pidfd,
                          .plan_channel = init_end,
                          .host_channel = init_channel};
    pid_t pid =
        template ? nest_start(&setup, birthplace, template, err) : setup_start(&setup, birthplace, err);
    if (pid < 0)
        return -1;
    cell->init = pid;
    /* A busy host takes a while over its plan, which leaves time for the cgroups. */
    if (message_find(request, "awaited", &unused))
        process_start_on_other_core(pid);
    else
        cgroup_create(&cell->cgroup);
    cell->shares_network = setup.shares_network;
    cell->awaits_writable = setup.awaits_writable;
    return 0;
}

void cell_open(struct spawner *spawner, int control, int init_channel, const struct message *request)
{
    struct cell *cell = add_cell(spawner, control);
    struct error err;
    if (fcntl(control, F_SETFL, O_NONBLOCK) < 0)
        cell_destroy(cell);
    else if (spawner->handicap.text[0])
        fail(cell, &spawner->handicap);
    else if (take_clean_uid(cell, &err) < 0 || announce_lease(cell, &err) < 0 ||
             start_init(cell, init_channel, request, &err) < 0)
        fail(cell, &err);
}

static int do_without(const struct plan *plan, enum control control, const char *cause,
                      struct message *answer, struct error *err)
{
    if (!plan->best_effort[control])
        return error_set(err, ENOTSUP,
                         "%s; to run without it, set controls.%s = \"best_effort\" in the profile", cause,
                         control_names[control]);
    message_add_text(answer, "missing", control_names[control]);
    return 0;
}

static int name_handicaps(const struct cell *cell, const struct plan *plan, struct message *answer,
                          struct error *err)
{
    if (is_rootless &&
        do_without(plan, CONTROL_UID, "without root a sandbox has no uid of its own", answer, err) < 0)
        return -1;
    if (!cell->shares_network && !setup_can_start_loopback() &&
        do_without(plan, CONTROL_LOOPBACK, "a private loopback needs CAP_NET_ADMIN", answer, err) < 0)
        return -1;
    if (plan->may_show_sockets && !sockets_can_be_refused() &&
        do_without(plan, CONTROL_SOCKETS, "refusing the host's sockets needs Landlock and Linux 7.1", answer,
                   err) < 0)
        return -1;
    return root_can_pivot()
               ? 0
               : do_without(plan, CONTROL_PIVOT_ROOT, "pivot_root is forbidden here", answer, err);
}

static int admit(struct cell *cell, const struct plan *plan, struct message *answer, struct error *err)
{
    struct ids ids = plan_ids(plan, cell->uid);
    if (plan->pins_uid && lease_pin(cell->lease, ids.uid, err) < 0)
        return -1;
    if (cell->is_nested && (plan->pins_uid || plan->pins_gid || plan->awaits_shares || plan->is_template))
        return error_set(err, EINVAL, "a nested sandbox has leased ids and one plan, and is no template");
    if (cell->is_moulded && (plan->awaits_shares || plan->space_on_disk))
        return error_set(err, EINVAL, "a sandbox from a mould has one plan, and its space in memory");
    cell->ids = ids;
    cell->is_template = plan->is_template;
    cell->space_is_sized = !plan->space_on_disk;
    if (name_handicaps(cell, plan, answer, err) < 0)
        return -1;
    return plan->space_on_disk ? scratch_create(cell->uid, err) : 0;
}

/* Adds the shares' mounts to `request`. */
static int provide_shares(struct cell *cell, const struct plan *plan, struct message *request,
                          struct message *answer, struct error *err)
{
    bool unmapped = false;
    if (shares_prepare(&cell->spawner->ceiling, plan, rootless_host_ids(cell->ids), request, answer,
                       &unmapped, err) < 0)
        return -1;
    return unmapped ? do_without(plan, CONTROL_IDMAP,
                                 is_rootless ? "a workspace belongs to someone else"
                                             : "a workspace's filesystem cannot be idmapped",
                                 answer, err)
                    : 0;
}

/* If the receiver is gone, the host learns why from it or from the sandbox's end. */
static int pass_on(int channel, struct message *message, struct error *err)
{
    bool passed =
        fcntl(channel, F_SETFL, O_NONBLOCK) == 0 && message_write(channel, message) == TRANSFER_DONE;
    return passed || errno == ECONNRESET ? 0 : error_errno(err, "pass the plan on");
}

/* Only possible until init has dropped its privileges, which it does once it has its cgroups. */
static void open_ipc_namespace(struct cell *cell)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/ns/ipc", cell->init);
    cell->ipc_namespace = open(path, O_RDONLY | O_CLOEXEC);
}

static int provide_cgroups(struct cell *cell, const struct plan *plan, int channel, struct message *answer,
                           struct error *err)
{
    cgroup_create(&cell->cgroup);
    for (int control = 0; control < CONTROL_IDMAP; control++) {
        struct error cause;
        if (cgroup_limit(&cell->cgroup, control, &plan->limits, &cause) == 0)
            continue;
        if (do_without(plan, control, cause.text, answer, err) < 0)
            return -1;
        if (control == CONTROL_MEMORY)
            open_ipc_namespace(cell);
    }
    auto_message struct message entrances = message_new("cgroups");
    return cgroup_add_entrances(&cell->cgroup, &entrances, err) < 0 ? -1 : pass_on(channel, &entrances, err);
}

static int start_mounter(struct cell *cell, int init_channel, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "create a socket pair");
    cell->plan_channel = ends[0];
    auto_close int mounter_end = ends[1];
    pid_t pid = mounter_start(
        &(struct mounter){.ids = cell->ids, .init_channel = init_channel, .plan_channel = mounter_end});
    if (pid < 0)
        return error_errno(err, "start the mounter");
    cell->mounter = pid;
    return 0;
}

static int accept_plan(struct cell *cell, struct message *request, struct error *err)
{
    auto_close int channel = take_fd(&cell->plan_channel);
    if (channel < 0 || request->fd_count > 0)
        return error_set(err, EINVAL, "a sandbox takes one plan, without descriptors");
    struct plan plan;
    if (plan_read(&plan, request, err) < 0 || ceiling_check(&cell->spawner->ceiling, &plan, err) < 0)
        return -1;
    bool is_first = !cell->has_plan;
    cell->has_plan = true;
    if (!is_first && !plan_is_addition(&plan))
        return error_set(err, EINVAL, "a second plan may bring only shares and masks");
    /* A running init can get no further filter, and a template's child does not inherit init's. */
    if (setup_writes_to_host(&plan) && (cell->is_nested || (!is_first && !cell->awaits_writable)))
        return error_set(err, EPERM, "this sandbox lacks the set-id rules, so it cannot write to the host");

    auto_message struct message answer = message_new(plan.awaits_shares ? "prepared" : "accepted");
    if ((is_first && admit(cell, &plan, &answer, err) < 0) ||
        provide_shares(cell, &plan, request, &answer, err) < 0 || pass_on(channel, request, err) < 0)
        return -1;
    /* Only now, so that init has its mounts to make meanwhile. */
    if ((is_first && provide_cgroups(cell, &plan, channel, &answer, err) < 0) ||
        (plan.awaits_shares && start_mounter(cell, channel, err) < 0))
        return -1;
    return message_write(cell->control, &answer) == TRANSFER_DONE ? 0 : error_errno(err, "reach the host");
}

static int start_worker(struct cell *cell, int directory, int channel)
{
    struct worker worker = {
        .ids = &cell->ids,
        .clears = channel < 0,
        .spawner = cell->spawner->pidfd,
        .executable = cell->spawner->worker_executable,
        .directory = directory,
        .channel = channel,
    };
    /* A host that replaces a worker may have seen it end before it is reaped. */
    kill_child(cell->worker);
    pid_t pid = worker_start(&worker);
    if (pid < 0)
        return -1;
    cell->worker = pid;
    return 0;
}

static int start_watcher(struct cell *cell, const struct message *request, struct error *err)
{
    auto_close int ipc_namespace = take_fd(&cell->ipc_namespace);
    if (!cell->init)
        return 0;
    pid_t pid = watcher_start(&(struct watcher){.ids = cell->ids,
                                                .init = cell->init,
                                                .is_nested = cell->is_nested,
                                                .ipc_namespace = ipc_namespace,
                                                .spawner = cell->spawner->pidfd,
                                                .control = cell->control,
                                                .request = request});
    if (pid < 0)
        return error_errno(err, "start the watch on the sandbox's limits");
    cell->watcher = pid;
    return 0;
}

static void report_usage(struct cell *cell, const char *type)
{
    cgroup_read_usage(&cell->cgroup, &cell->usage);
    struct message message = message_new(type);
    usage_add_to(&message, &cell->usage);
    tell_host(cell, message);
}

static void lend_meters(struct cell *cell)
{
    struct message message = message_new("meters");
    cgroup_add_meters(&cell->cgroup, &message);
    tell_host(cell, message);
}

static int resize(struct cell *cell, const struct message *request, struct error *err)
{
    if (resize_space(cell->init, request, err) < 0)
        return -1;
    tell_host(cell, message_new("resized"));
    return 0;
}

static int obey(struct cell *cell, struct message *request, struct error *err)
{
    if (message_is(request, "plan"))
        return accept_plan(cell, request, err);
    if (message_is(request, "worker") && request->fd_count == 2)
        return start_worker(cell, request->fds[1], request->fds[0]) < 0
                   ? error_errno(err, "start a file worker")
                   : 0;
    if (message_is(request, "watch") && cell->has_plan && !cell->watcher)
        return start_watcher(cell, request, err);
    if (message_is(request, "resize") && cell->space_is_sized)
        return resize(cell, request, err);
    if (message_is(request, "usage"))
        report_usage(cell, "usage");
    else if (message_is(request, "meters"))
        lend_meters(cell);
    else if (message_is(request, "kill"))
        kill_init(cell);
    else
        return error_set(err, EINVAL, "the spawner does not take '%s' now", message_text(request, "type"));
    return 0;
}

void cell_serve(struct cell *cell)
{
    struct error err;
    enum transfer transfer = message_read(cell->control, &cell->incoming, PLAN_MAX_BYTES);
    if (transfer == TRANSFER_PARTIAL)
        return;
    if (transfer == TRANSFER_FAILED) {
        error_format_errno(&err, "read a request to the spawner");
        fail(cell, &err);
        return;
    }
    auto_message struct message request = cell->incoming;
    cell->incoming = (struct message){0};
    if (obey(cell, &request, &err) < 0)
        fail(cell, &err);
}

static uint64_t microseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * 1000000 + (uint64_t)time.tv_usec;
}

bool cell_reaped(struct cell *cell, pid_t pid, int status, const struct rusage *rusage)
{
    if (pid == cell->mounter) {
        cell->mounter = 0;
        if (status != 0)
            kill_init(cell);
        return true;
    }
    if (pid == cell->worker) {
        cell->worker = 0;
        return true;
    }
    if (pid == cell->watcher) {
        cell->watcher = 0;
        if (cell->init && cell->control >= 0)
            fail(cell, &(struct error){ESRCH, "the watch on the sandbox's limits ended unexpectedly"});
        return true;
    }
    if (pid != cell->init)
        return false;
    /* The kernel lets a PID 1 be reaped only after every other process in its namespace. These figures stand
     * where there is no cgroup to give better ones. */
    cell->init = 0;
    kill_child(cell->mounter);
    kill_child(cell->watcher);
    cell->usage.of[METER_CPU_US] = microseconds(rusage->ru_utime) + microseconds(rusage->ru_stime);
    cell->usage.of[METER_PEAK_MEMORY_BYTES] = (uint64_t)rusage->ru_maxrss * 1024;
    if (cell->control >= 0)
        report_usage(cell, "ended");
    cgroup_remove(&cell->cgroup);
    return true;
}

/* What a sandbox wrote is hostile, so root does not walk it: a file worker does. */
static bool start_clearing(struct cell *cell)
{
    if (cell->lease < 0 || scratch_remove(cell->uid) || cell->clearing_started)
        return false;
    cell->clearing_started = true;
    auto_close int directory = scratch_open(cell->uid);
    return directory >= 0 && start_worker(cell, directory, -1) == 0;
}

bool cell_collect(struct cell *cell)
{
    if (cell->control >= 0 || cell->init || cell->mounter || cell->worker || cell->watcher ||
        start_clearing(cell))
        return false;
    cgroup_remove(&cell->cgroup);
    if (cell->lease >= 0 && cell->uid > cell->spawner->next_uid)
        cell->spawner->next_uid = cell->uid;
    close_fd(&cell->lease);
    free(cell);
    return true;
}
