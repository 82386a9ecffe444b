/* What another DAgent needs to continue an HTTP/1.x download. The request itself is not in it: the GAgent
 * replays all input since the connection was last at rest. Neighbouring releases read this format. */
#include <stdlib.h>

#include "dagent/http1/front.h"

enum { STATE_VERSION = 1, STATE_KEEP_ALIVE = 1 << 0, STATE_MAX = 18 + DOWNLOAD_SAVED_MAX };

bool http1_checkpoint_write(struct transaction *transaction, const struct bytes *parts, size_t count) {
    struct http1_connection *client = transaction->client;
    uint8_t state[STATE_MAX];
    struct writer out = writer_of(state, sizeof state);
    put_u8(&out, STATE_VERSION);
    put_u8(&out, transaction->keep_alive ? STATE_KEEP_ALIVE : 0);
    put_u64(&out, transaction->offset);
    put_u64(&out, transaction->sent);
    if (client->closed || !exchange_save_download(transaction->exchange, &out) || out.overrun ||
        !client_stream_keeps_checkpoints(client->stream))
        return false;
    client_stream_write_checkpoint(client->stream, parts, count, bytes_of(state, out.len));
    return true;
}

bool http1_checkpoint_load(struct http1_connection *client, struct bytes state) {
    struct reader in = reader_of(state);
    uint8_t version = take_u8(&in), flags = take_u8(&in);
    uint64_t offset = take_u64(&in), sent = take_u64(&in);
    if (in.overrun || version != STATE_VERSION || in.rest.len > DOWNLOAD_SAVED_MAX ||
        !transaction_begin(client, offset, true))
        return false;
    struct transaction *transaction = client->transaction;
    struct continuation *continuation = transaction->continuation = malloc(sizeof *continuation);
    if (!continuation)
        return false;
    continuation->to_skip = offset;
    continuation->saved_len = in.rest.len;
    bytes_copy(continuation->saved, in.rest);
    transaction->sent = sent;
    transaction->keep_alive = flags & STATE_KEEP_ALIVE;
    return true;
}
