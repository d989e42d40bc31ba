#include "replica/replica.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utlist.h>

#include "base/text.h"
#include "clock.h"
#include "episode.h"
#include "replica/network.h"

/* Real time, after which control is taken to be in an endless loop. */
enum { HUNG_SECONDS = 120 };

struct inbound_call {
    struct replica *replica;
    int id;
    struct buf text;
    answer_fn *done; /* NULL once it has been called, or the connection is closed */
    void *arg;
    json_t *answer;
    enum { UNSENT, SENT, ENDED } stage;
    struct timer *step, *timeout;
    struct inbound_call *prev, *next;
};

struct replica replicas[N_REPLICAS] = {{.name = "kerf-a"}, {.name = "kerf-b"}};

/* The path of a file in memory. The caller frees it. */
static char *file_with(const char *text)
{
    int fd = memfd_create("storm", 0);
    if (fd < 0 || write(fd, text, strlen(text)) < 0)
        abort();
    return xprintf("/proc/self/fd/%d", fd);
}

static ssize_t write_log(void *name, const char *bytes, size_t length)
{
    return dprintf(STDOUT_FILENO, "%9.3f %s: %.*s", episode_seconds(), (const char *)name,
                   (int)length, bytes) < 0
               ? -1
               : (ssize_t)length;
}

__attribute__((noreturn)) static void become_control(const struct replica *replica, int socket,
                                                     uint64_t seed)
{
    clock_reset(seed);
    for (size_t i = 0; i < N_REPLICAS; i++)
        if (replicas[i].pid)
            close(replicas[i].socket);
    if (episode.is_traced) {
        stderr =
            fopencookie((void *)replica->name, "w", (cookie_io_functions_t){.write = write_log});
        setlinebuf(stderr);
    }
    AUTO_FREE char *settings = episode_settings();
    char *kubeconfig = file_with("current-context: c\n"
                                 "contexts: [{name: c, context: {cluster: c, user: u}}]\n"
                                 "clusters: [{name: c, cluster: {server: '" API_SERVER "'}}]\n"
                                 "users: [{name: u, user: {token: none}}]\n");
    struct strings arguments = {0};
    strings_split(&arguments, xprintf("control,--listen=,--namespace=" KERF_NAMESPACE
                                      ",--kubeconfig=%s,--config=%s,--identity=%s,--log-level=%s",
                                      kubeconfig, file_with(settings), replica->name,
                                      episode.is_traced ? "info" : "error"));
    episode_add_flags(&arguments);
    int count = (int)arguments.count;
    *APPEND(arguments.items, arguments.count) = NULL;
    seam_run_control(socket, count, arguments.items);
}

static void start(void *arg)
{
    struct replica *replica = arg;
    int ends[2];
    uint64_t seed = draw();
    trace("%s starts", replica->name);
    fflush(stdout);
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
        abort();
    pid_t pid = fork();
    if (pid < 0)
        abort();
    if (!pid) {
        close(ends[0]);
        become_control(replica, ends[1], seed);
    }
    close(ends[1]);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = HUNG_SECONDS},
               sizeof(struct timeval));
    replica->pid = pid;
    replica->socket = ends[0];
    timer_set(replica->wake, 0);
}

static void end_call(struct inbound_call *call)
{
    call->stage = ENDED;
    timer_set(call->step, 1);
}

void replica_kill(struct replica *replica)
{
    if (!replica->pid)
        return;
    trace("%s ends", replica->name);
    kill(replica->pid, SIGKILL);
    waitpid(replica->pid, NULL, 0);
    close(replica->socket);
    replica->pid = 0;
    replica->is_stopping = false;
    replica->frozen_until = 0;
    timer_cancel(replica->wake);
    network_disconnect(replica);
    for (struct inbound_call *call = replica->calls; call; call = call->next)
        end_call(call);
    timer_set(replica->restart, chance(80) ? between(100, 2000) : between(2000, 20000));
}

void replica_terminate(struct replica *replica)
{
    replica->is_stopping = true;
    replica_deliver(replica, (struct wire_message){.type = TERMINATE});
}

int64_t replica_thaw_delay(const struct replica *replica)
{
    if (now_ms() >= replica->frozen_until)
        return 0;
    return replica->frozen_until - now_ms() + between(0, 20);
}

static bool is_review(const struct inbound_call *call)
{
    return streq(call->text.data, "/webhook");
}

static void take_answer(struct replica *replica, const struct wire_message *message)
{
    struct inbound_call *call;
    DL_SEARCH_SCALAR(replica->calls, call, id, message->id);
    if (!call)
        return;
    if (!is_review(call))
        trace("%s answers #%d: %s", replica->name, call->id, message->text);
    if (message->status == 200)
        call->answer = json_loads(message->text, 0, NULL);
    end_call(call);
}

void replica_deliver(struct replica *replica, struct wire_message message)
{
    static struct buf turn;
    message.time = now_ms();
    buf_clear(&turn);
    wire_add(&turn, message);
    if (episode.is_traced)
        fflush(stdout);
    if (!wire_send(replica->socket, &turn) || !wire_receive(replica->socket, &turn))
        violation("crash", "%s has crashed, or hangs", replica->name);
    /* A fault can kill it at a request. What it would have sent after that is then never sent. */
    for (size_t offset = 0; replica->pid && wire_next(&turn, &offset, &message);) {
        if (message.type == REQUEST)
            network_send(replica, &message);
        else if (message.type == REQUEST_DROPPED)
            network_drop(replica, message.id);
        else if (message.type == ANSWER)
            take_answer(replica, &message);
        else if (message.type == EXITED)
            replica_kill(replica);
        else
            timer_set(replica->wake, message.time - now_ms());
    }
}

static void wake(void *arg)
{
    struct replica *replica = arg;
    int64_t delay = replica_thaw_delay(replica);
    if (delay)
        timer_set(replica->wake, delay);
    else
        replica_deliver(replica, (struct wire_message){.type = WAKE});
}

static void hand_back(struct inbound_call *call)
{
    answer_fn *done = call->done;
    call->done = NULL;
    if (done)
        done(call->arg, call->answer);
}

static void step_call(void *arg)
{
    struct inbound_call *call = arg;
    struct replica *replica = call->replica;
    int64_t delay = replica_thaw_delay(replica);
    if (call->stage == ENDED || !replica->pid) {
        DL_DELETE(replica->calls, call);
        hand_back(call);
        timer_free(call->step);
        timer_free(call->timeout);
        json_decref(call->answer);
        buf_done(&call->text);
        free(call);
    } else if (delay) {
        timer_set(call->step, delay);
    } else if (call->stage == SENT) {
        replica_deliver(replica, (struct wire_message){CALL_DROPPED, .id = call->id});
    } else { /* its bytes are in the socket, even if the client has gone since */
        call->stage = SENT;
        if (!call->done)
            timer_set(call->step, 0);
        replica_deliver(replica, (struct wire_message){CALL, call->id, .length = call->text.length,
                                                       .text = call->text.data});
    }
}

static void time_out(void *arg)
{
    struct inbound_call *call = arg;
    timer_set_by(call->step, 0);
    hand_back(call);
}

void replica_call(struct replica *replica, const char *path, json_t *body, int64_t timeout_ms,
                  answer_fn *done, void *arg)
{
    static int n_calls;
    struct inbound_call *call = NEW(inbound_call);
    *call = (struct inbound_call){replica,
                                  ++n_calls,
                                  .done = done,
                                  .arg = arg,
                                  .step = timer_new(step_call, call),
                                  .timeout = timer_new(time_out, call)};
    AUTO_FREE char *text = json_write(body);
    buf_printf(&call->text, "%s%c%s", path, 0, text);
    if (!is_review(call))
        trace(
            "%s is called at %s #%d for %s", replica->name, path, call->id,
            text_or(json_text_at(body, "PodName"), json_text_at(body, "Pod", "metadata", "name")));
    json_decref(body);
    DL_APPEND(replica->calls, call);
    timer_set(call->step, 1);
    timer_set(call->timeout, timeout_ms);
}

void replica_drop_extender_calls(struct replica *replica)
{
    for (struct inbound_call *call = replica->calls; call; call = call->next) {
        if (is_review(call))
            continue;
        call->done = NULL;
        timer_set_by(call->step, 1);
    }
}

void replicas_start(void)
{
    for (struct replica *replica = replicas; replica < replicas + N_REPLICAS; replica++) {
        replica->wake = timer_new(wake, replica);
        replica->restart = timer_new(start, replica);
        timer_set(replica->restart, between(0, 500));
    }
}
