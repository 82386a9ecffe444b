/* The client stream's state machine: every change of `state` goes through stream_set_state. */
#include "common/base/check.h"
#include "dagent/session/stream.h"

#define TO(state) (1U << STREAM_##state)

/* Besides these, a stream in any state may end. None leads back to sealing once that has stopped. */
static const unsigned transitions[STREAM_STATE_COUNT] = {
    [STREAM_NEW] = TO(PARKED) | TO(ACTIVE),
    [STREAM_PARKED] = TO(ACTIVE),
    [STREAM_ACTIVE] = TO(ACTIVE) | TO(RESTING) | TO(SHUT) | TO(ABANDONED),
    [STREAM_RESTING] = TO(ACTIVE) | TO(RESTING) | TO(SHUT) | TO(ABANDONED),
    [STREAM_SHUT] = TO(ABANDONED),
};

void stream_set_state(struct client_stream *stream, enum stream_state to) {
    if (CHECK(!stream_ended(stream) && (to == STREAM_ENDED || transitions[stream->state] >> to & 1)))
        stream->state = (uint8_t)to;
    else
        stream_cut(stream);
}
