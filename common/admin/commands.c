#include "common/admin/commands.h"

#include "common/admin/json_frame.h"
#include "common/admin/report.h"
#include "common/base/metrics.h"
#include "common/wire/messages.h"

DEFINE_LIMIT_COUNTER(too_many_reloads, "waiting_reloads")

static void reply(struct requester requester, json_t *answer) {
    struct buffer text = { 0 };
    if (json_frame_render(answer, &text))
        msg_reply_send(requester.channel, &(struct msg_reply){ requester.number }, buffer_bytes(&text));
    else
        channel_fail(requester.channel, "there is no memory for a reply");
    buffer_free(&text);
}

static void refuse(struct requester requester, const char *why) {
    struct error safe = { 0 }; /* a config's line may hold any bytes, but JSON only UTF-8 */
    for (size_t i = 0; why[i] && i < sizeof safe.text - 1; i++)
        safe.text[i] = (char)(why[i] & 0x80 ? '?' : why[i]);
    json_t *text = json_string(why);
    reply(requester, json_pack("{so}", "error", text ? text : json_string(safe.text)));
}

static void run_status(struct commands *commands, struct requester requester) {
    reply(requester, report_status(commands->agent));
}

static void run_ledger(struct commands *commands, struct requester requester) {
    struct buffer statements = { 0 };
    bool whole = ledger_export(commands->agent->ledger, &statements);
    reply(requester,
          whole ? json_pack("{so}", "ledger", json_frame_binary(buffer_bytes(&statements))) : NULL);
    buffer_free(&statements);
}

static bool refuse_if_upgrading(struct commands *commands, struct requester requester) {
    struct error error;
    if (agent_may_change(commands->agent, &error))
        return false;
    refuse(requester, error.text);
    return true;
}

static void run_drain(struct commands *commands, struct requester requester) {
    if (refuse_if_upgrading(commands, requester))
        return;
    log_info("draining, on the operator's command");
    agent_set_duty(commands->agent, DUTY_DRAINING, true);
    reply(requester, json_object());
}

static void run_undrain(struct commands *commands, struct requester requester) {
    if (refuse_if_upgrading(commands, requester))
        return;
    if (commands->agent->stopping) {
        refuse(requester, "it is stopping; start it again instead");
        return;
    }
    log_info("no longer draining, on the operator's command");
    agent_set_duty(commands->agent, DUTY_DRAINING, false);
    reply(requester, json_object());
}

static void run_cut(struct commands *commands, struct requester requester) {
    if (!(commands->agent->self.duty & DUTY_DRAINING)) {
        refuse(requester, "it is not draining");
        return;
    }
    log_warning("the drain's time is up; cutting what is left");
    agent_cut(commands->agent);
    reply(requester, json_object());
}

static void on_reloaded(void *context, const struct error *error) {
    struct requester *requester = context;
    if (requester->channel && error)
        refuse(*requester, error->text);
    else if (requester->channel)
        reply(*requester, json_object());
    *requester = (struct requester){ 0 };
}

static void run_reload(struct commands *commands, struct requester requester) {
    for (size_t i = 0; i < RELOADS_AWAITED_MAX; i++) {
        if (!commands->reloads[i].waiting) {
            commands->reloads[i] = requester;
            agent_reload(commands->agent, on_reloaded, &commands->reloads[i]);
            return;
        }
    }
    metric_add(&too_many_reloads, 1);
    refuse(requester, "too many reloads are waiting; try again when they are done");
}

static const struct admin_command {
    const char *name;
    void (*run)(struct commands *, struct requester);
} table[] = {
    { "status", run_status },   { "ledger", run_ledger }, { "drain", run_drain },
    { "undrain", run_undrain }, { "cut", run_cut },       { "reload", run_reload },
};

bool commands_on_frame(struct commands *commands, struct channel *channel, const struct frame *frame) {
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
    struct requester requester = { true, channel, message.number };
    if (command)
        command->run(commands, requester);
    else
        refuse(requester, "this release does not know the command; upgrade the agent");
    return true;
}

void commands_on_close(struct commands *commands, const struct channel *channel) {
    for (size_t i = 0; i < RELOADS_AWAITED_MAX; i++)
        if (commands->reloads[i].channel == channel)
            commands->reloads[i].channel = NULL;
}
