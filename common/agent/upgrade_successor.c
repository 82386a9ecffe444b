/* The new process's half of an upgrade in place. It touches nothing of the old one's before STEP_COMMIT. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/agent/runtime.h"

/* Its first part is the sender's process ID. */
bool upgrade_send_step(int socket_fd, enum upgrade_step step) {
    uint8_t pid[sizeof(uint32_t)];
    struct writer out = writer_of(pid, sizeof pid);
    put_u32(&out, (uint32_t)getpid());
    return msg_upgrade_step_pass(socket_fd, &(struct msg_upgrade_step){ (uint8_t)step },
                                 (struct bytes[UPGRADE_MESSAGE_PARTS]){ bytes_of(pid, sizeof pid) }, -1);
}

static bool is_step(const struct upgrade_message *received, enum upgrade_step step, pid_t *pid) {
    struct msg_upgrade_step message;
    if (received->type != MSG_UPGRADE_STEP || !msg_upgrade_step_decode(received->fields, &message))
        return false;
    struct reader in = reader_of(received->parts[0]);
    if (pid)
        *pid = (pid_t)take_u32(&in);
    return message.step == step;
}

bool upgrade_expect_step(int socket_fd, enum upgrade_step step, pid_t *pid) {
    struct upgrade_message received = NO_UPGRADE_MESSAGE;
    bool arrived;
    while ((arrived = upgrade_message_receive(socket_fd, &received)) && received.type != MSG_UPGRADE_STEP)
        ;
    arrived = arrived && is_step(&received, step, pid);
    upgrade_message_free(&received);
    return arrived;
}

bool successor_begin(struct runtime *runtime, struct error *error) {
    const char *number = getenv(UPGRADE_VARIABLE);
    if (!number)
        return true;
    struct upgrade_state *upgrade = &runtime->upgrade;
    upgrade->predecessor_fd = (int)strtol(number, NULL, 10);
    unsetenv(UPGRADE_VARIABLE);
    upgrade_message_socket_prepare(upgrade->predecessor_fd);
    struct upgrade_message received = NO_UPGRADE_MESSAGE;
    struct msg_upgrade_begin begin;
    bool ok = fcntl(upgrade->predecessor_fd, F_SETFD, FD_CLOEXEC) == 0 &&
              upgrade_message_receive(upgrade->predecessor_fd, &received) &&
              received.type == MSG_UPGRADE_BEGIN && msg_upgrade_begin_decode(received.fields, &begin) &&
              begin.workers > 0 && buffer_append(&upgrade->statements, received.parts[0]) &&
              buffer_append(&runtime->config_sources, received.parts[1]);
    if (ok) {
        struct link_self *self = &runtime->agent.self;
        self->instance = begin.new_instance;
        self->owner_seed = begin.owner_seed;
        self->workers = begin.workers;
        self->duty |= begin.duty & (DUTY_DRAINING | DUTY_STANDBY);
        runtime->agent.succeeds = true;
        upgrade->predecessor_instance = begin.old_instance;
        upgrade->upgrade_peer_fd = received.fd;
        received.fd = -1;
    }
    upgrade_message_free(&received);
    return ok || error_set(error, "$" UPGRADE_VARIABLE " is set, but no old process speaks there; unset it");
}

void successor_link(struct runtime *runtime) {
    struct upgrade_state *upgrade = &runtime->upgrade;
    if (upgrade->upgrade_peer_fd >= 0)
        link_to_upgrade_peer(&runtime->agent.control, upgrade->upgrade_peer_fd, true,
                             upgrade->predecessor_instance);
    upgrade->upgrade_peer_fd = -1;
}

static bool adopt_worker(struct worker *worker, int socket_fd) {
    struct upgrade_message received = NO_UPGRADE_MESSAGE;
    bool ok = true;
    while (ok && (ok = upgrade_message_receive(socket_fd, &received)) &&
           !is_step(&received, STEP_WORKER_END, NULL))
        ok = worker->agent->role->worker_adopt(worker, &received);
    upgrade_message_free(&received);
    return ok;
}

static void on_predecessor(evutil_socket_t fd, short what UNUSED, void *argument) {
    struct runtime *runtime = argument;
    struct upgrade_message received = NO_UPGRADE_MESSAGE;
    if (!upgrade_message_receive(fd, &received)) {
        event_del(runtime->upgrade.from_predecessor);
        close(fd);
    } else if (runtime->agent.role->on_upgrade_message) {
        runtime->agent.role->on_upgrade_message(&runtime->agent, &received);
    }
    upgrade_message_free(&received);
}

/* An old process that is late must not retire in favour of one that has given up. Once the socket is shut,
 * its STEP_COMMIT has either arrived or can no longer be sent. */
static bool await_commit(int socket_fd) {
    if (upgrade_expect_step(socket_fd, STEP_COMMIT, NULL))
        return true;
    shutdown(socket_fd, SHUT_RD);
    return upgrade_expect_step(socket_fd, STEP_COMMIT, NULL);
}

bool successor_commit(struct runtime *runtime, struct error *error) {
    struct agent *agent = &runtime->agent;
    struct upgrade_state *upgrade = &runtime->upgrade;
    int fd = upgrade->predecessor_fd;
    upgrade->from_predecessor =
        event_new(agent->loop->base, fd, EV_READ | EV_PERSIST, on_predecessor, runtime);
    bool ok = upgrade->from_predecessor && event_add(upgrade->from_predecessor, NULL) == 0 &&
              upgrade_send_step(fd, STEP_READY);
    for (unsigned i = 0; agent->role->worker_adopt && i < agent->self.workers; i++)
        ok = ok && adopt_worker(agent->workers[i], fd);
    /* No sooner: a predecessor that gives up kills only the keeper, and our copies would hold sockets open.
     */
    keeper_clear_death_signal(&runtime->keeper);
    if (!ok || !upgrade_send_step(fd, STEP_TAKEN) || !await_commit(fd))
        return error_set(error,
                         "cannot take over from the old process; check the limits on open files and memory");
    keeper_set_phase(&runtime->keeper, KEEPER_SERVING);
    return true;
}
