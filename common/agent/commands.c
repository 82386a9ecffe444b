/* Carries out the operator's commands. A command is {"command": NAME}, and its reply has "error" if it
 * failed. The table of messages has already made sure that the sender holds the operator's credential. */
#include "common/admin/json_frame.h"
#include "common/agent/report.h"
#include "common/agent/runtime.h"
#include "common/base/metrics.h"
#include "common/wire/messages.h"

DEFINE_LIMIT_COUNTER(too_many_reloads, "waiting_reloads")

static void reply(struct requester requester, json_t *answer) {
    struct buffer text = { 0 };
    if (!json_frame_render(answer, &text))
        channel_fail(requester.channel, "there is no memory for a reply");
    for (struct bytes rest = buffer_bytes(&text); rest.len > 0;) {
        struct bytes part = bytes_first(rest, FRAME_PAYLOAD_MAX);
        rest = bytes_after(rest, part.len);
        msg_reply_send(requester.channel, &(struct msg_reply){ requester.number, rest.len > 0 }, part);
    }
    buffer_free(&text);
}

static void refuse(struct requester requester, const char *why) {
    reply(requester, json_pack("{so}", "error", json_frame_text(why)));
}

static void run_status(struct runtime *runtime, struct requester requester) {
    reply(requester, report_status(&runtime->agent, AUDIENCE_OPERATOR));
}

static void run_ledger(struct runtime *runtime, struct requester requester) {
    struct buffer statements = { 0 };
    bool whole = ledger_export(runtime->agent.ledger, &statements);
    reply(requester,
          whole ? json_pack("{so}", "ledger", json_frame_binary(buffer_bytes(&statements))) : NULL);
    buffer_free(&statements);
}

static bool refuse_if_upgrading(struct runtime *runtime, struct requester requester) {
    struct error error;
    if (agent_may_change(&runtime->agent, &error))
        return false;
    refuse(requester, error.text);
    return true;
}

static void run_drain(struct runtime *runtime, struct requester requester) {
    if (refuse_if_upgrading(runtime, requester))
        return;
    log_info("draining, on the operator's command");
    agent_set_duty(&runtime->agent, DUTY_DRAINING, true);
    reply(requester, json_object());
}

static void run_undrain(struct runtime *runtime, struct requester requester) {
    if (refuse_if_upgrading(runtime, requester))
        return;
    if (runtime->agent.stopping) {
        refuse(requester, "it is stopping; start it again instead");
        return;
    }
    log_info("no longer draining, on the operator's command");
    agent_set_duty(&runtime->agent, DUTY_DRAINING, false);
    reply(requester, json_object());
}

static void run_cut(struct runtime *runtime, struct requester requester) {
    if (!(runtime->agent.self.duty & DUTY_DRAINING)) {
        refuse(requester, "it is not draining");
        return;
    }
    log_warning("the drain's time is up; cutting what is left");
    agent_cut(&runtime->agent);
    reply(requester, json_object());
}

static void on_reloaded(void *context, const struct error *error) {
    struct requester *slot = context, requester = *slot;
    *slot = (struct requester){ 0 };
    if (requester.channel && error)
        refuse(requester, error->text);
    else if (requester.channel)
        reply(requester, json_object());
    else if (!error) /* an operator who has left will never commit */
        reload_abort(requester.runtime, NULL);
}

static void start_reload(struct runtime *runtime, struct requester requester, bool two_step) {
    for (size_t i = 0; i < RELOADS_AWAITED_MAX; i++) {
        if (!runtime->reloads[i].runtime) {
            runtime->reloads[i] = requester;
            reload_start(runtime, two_step ? requester.channel : NULL, on_reloaded, &runtime->reloads[i]);
            return;
        }
    }
    metric_add(&too_many_reloads, 1);
    refuse(requester, "too many reloads are waiting; try again when they are done");
}

static void run_reload(struct runtime *runtime, struct requester requester) {
    start_reload(runtime, requester, false);
}

/* Closing the link in place of the commit aborts the reload. */
static void run_prepare_reload(struct runtime *runtime, struct requester requester) {
    start_reload(runtime, requester, true);
}

static void run_commit_reload(struct runtime *runtime, struct requester requester) {
    struct error error;
    if (reload_commit(runtime, requester.channel, &error))
        reply(requester, json_object());
    else
        refuse(requester, error.text);
}

static const struct admin_command {
    const char *name;
    void (*run)(struct runtime *, struct requester);
} table[] = {
    { "status", run_status },
    { "ledger", run_ledger },
    { "drain", run_drain },
    { "undrain", run_undrain },
    { "cut", run_cut },
    { "reload", run_reload },
    { "prepare_reload", run_prepare_reload },
    { "commit_reload", run_commit_reload },
};

bool commands_on_frame(struct runtime *runtime, struct channel *channel, const struct frame *frame) {
    struct msg_command message;
    json_t *request = msg_command_decode(frame->fields, &message) ? json_frame_parse(frame->payload) : NULL;
    const char *name = json_string_value(json_object_get(request, "command"));
    const struct admin_command *command = NULL;
    for (size_t i = 0; name && i < ARRAY_LEN(table); i++)
        if (strcmp(table[i].name, name) == 0)
            command = &table[i];
    bool well_formed = name;
    json_decref(request);
    if (!well_formed)
        return false;
    struct requester requester = { runtime, channel, message.number };
    if (command)
        command->run(runtime, requester);
    else
        refuse(requester, "this release does not know the command; upgrade the agent");
    return true;
}

void commands_on_close(struct runtime *runtime, const struct channel *channel) {
    for (size_t i = 0; i < RELOADS_AWAITED_MAX; i++)
        if (runtime->reloads[i].channel == channel)
            runtime->reloads[i].channel = NULL;
    reload_abort(runtime, channel);
}
