/* One TLS 1.3 session through attach, checkpoints, planned moves and failovers, under an honest GAgent.
 *
 * Spin tries every order of events, and checks two things:
 *   - no two records under one key and nonce are ever visible outside the agents;
 *   - no unsafe request reaches the backend twice.
 *
 * Each of the client's records is one unsafe request. Each frame towards the client has two records: its first, and
 * one that stands for all the rest. The GAgent may give up its link at any moment. A frozen or partitioned DAgent
 * runs on after that, but it learns nothing new, so whatever it does then it could have done just before. That is
 * why the model needs only one DAgent at a time.
 *
 * `spin -DWITHOUT=NAME` takes out the fence of that name. */

#define ATTACHES 3
#define REQUESTS 2
#ifdef WITHOUT /* a fault shows sooner in a smaller model */
#define FRAMES 2
#else
#define FRAMES 3 /* that all DAgents together may seal */
#define WITHOUT nothing
#endif

mtype = { nothing, output_fence, link_fence, whole_frames, exposure_fence, stop_at_detach, replay_mark,
          lasting_mark, replay_fence, open_streams, first_record_sealed, update_after_loss,
          confirmed_generation, update_stays_owed };
#define HAS(fence) (WITHOUT != fence)

/* Which records towards the client a link hides from the network. */
mtype = { seals_all, seals_first, seals_none };
/* The messages: three towards the DAgent, and three from it. */
mtype = { request, confirm, detach, records, checkpoint, detached };

/* A nonce is a key generation and a sequence number. After a KeyUpdate comes the next generation's first. */
#define SEQUENCES (2 * FRAMES + 1)
#define GENERATION(nonce) ((nonce) / SEQUENCES)
#define AFTER_UPDATE(nonce) ((GENERATION(nonce) + 1) * SEQUENCES)
#define NONE 255

typedef Checkpoint {
    byte nonce;      /* of the next record towards the client */
    bit update_owed; /* that record must be a KeyUpdate */
    byte base;       /* the read cursor: the GAgent keeps the requests from here on */
    byte consumed;   /* requests before this are finished, unless they are open */
    byte open        /* a bit for each request that has not been answered */
};

inline copy(to, from) {
    to.nonce = from.nonce; to.update_owed = from.update_owed;
    to.base = from.base; to.consumed = from.consumed; to.open = from.open
}

/* What is checked. */

bit seen[(FRAMES + 1) * SEQUENCES];
byte executed; /* a bit for each request that the backend has received */

/* Shows a record outside the agents, unless that has been done. */
inline reveal(record) {
    if
    :: record != NONE -> assert(seen[record] == 0); seen[record] = 1; record = NONE
    :: else
    fi
}

inline execute(number) {
    assert((executed & 1 << number) == 0);
    executed = executed | 1 << number
}

/* The link. A frame towards the GAgent has the nonces of those of its records that are still hidden. */

mtype sealing;
chan up = [REQUESTS + FRAMES + 1] of { mtype, byte };
chan down = [2] of { mtype, byte, byte, Checkpoint };

hidden byte kind, first, second, value; /* these last for one step only */
hidden Checkpoint told;

/* The DAgent. */

bool http2; /* it may seal at any time, whereas HTTP/1 seals nothing at rest */
Checkpoint state;
bool attached;
byte received, replayed_until, confirmed;
byte frames_left = FRAMES;

inline take_request() {
    up ? request, value;
    received = value + 1;
    if
    :: value < state.consumed -> /* it is replayed only for the header decoder's sake; if it is open, it gets 502 */
        if
        :: !HAS(open_streams) && (state.open & 1 << value) -> execute(value)
        :: else
        fi
    :: else ->
        state.consumed = received;
        state.open = state.open | 1 << value;
        if
        :: value >= replayed_until || !HAS(replay_fence) -> execute(value)
        :: else /* a lost DAgent may have sent it, so it gets 502 */
        fi
    fi
}

/* With `update`, the first record is a KeyUpdate. A frame with a checkpoint also ends a response, if one is open. */
inline seal_frame(update, message) {
    frames_left--;
    first = state.nonce;
    second = (update || state.update_owed -> AFTER_UPDATE(first) : first + 1);
    state.nonce = second + 1;
    state.update_owed = false;
    state.open = (message == checkpoint -> state.open & (state.open - 1) : state.open);
    if
    :: sealing == seals_none || (sealing == seals_first && !HAS(first_record_sealed)) -> reveal(first)
    :: else
    fi;
    if
    :: sealing == seals_none ||
       (sealing == seals_first && (GENERATION(second) <= confirmed || !HAS(confirmed_generation))) -> reveal(second)
    :: else
    fi;
    down ! message, first, second, state
}

#define MAY_SEND (attached && received >= state.consumed && len(down) < 2)
#define MAY_SEAL (MAY_SEND && frames_left > 0 && (http2 || state.open != 0))

active proctype dagent() {
end:
    do
    :: d_step { attached && up ? [request, _] -> take_request() }
    :: d_step { attached && up ? [confirm, _] -> up ? confirm, confirmed }
    :: d_step { MAY_SEAL -> seal_frame(false, records) }
    :: d_step { MAY_SEAL -> seal_frame(false, checkpoint) }
    :: d_step { MAY_SEAL -> seal_frame(true, records) }
    :: d_step { MAY_SEAL -> seal_frame(true, checkpoint) }
    :: d_step { MAY_SEND && state.base < received -> state.base = received; down ! checkpoint, NONE, NONE, state }
    :: d_step {
        MAY_SEND && state.open == 0 && up ? [detach, _] ->
        up ? detach, value;
        state.base = received;
        state.update_owed = state.update_owed && HAS(update_stays_owed);
        down ! detached, NONE, NONE, state;
        attached = !HAS(stop_at_detach)
    }
    od
}

/* The GAgent. */

Checkpoint kept;
bool stale; /* the client has been sent a record beyond that checkpoint */
bool needs_dagent = true, detaching;
byte attaches_left = ATTACHES - 1, sent_until, seen_until, known_generation;

/* The next DAgent is set up at once, so that no state remembers the last. It runs when it has a link. */
inline leave_dagent() {
    do
    :: len(up) > 0 -> up ? kind, value
    :: len(down) > 0 && HAS(link_fence) -> down ? kind, first, second, told
    :: else -> break
    od;
    attaches_left--;
    attached = false;
    needs_dagent = true;
    detaching = false;
    sealing = 0;
    sent_until = kept.base;
    known_generation = GENERATION(kept.nonce);

    copy(state, kept);
    received = kept.base;
    replayed_until = seen_until;
    confirmed = GENERATION(kept.nonce)
}

inline attach(link) {
    sealing = link;
    needs_dagent = false;
    attached = true
}

inline take_frame() {
    down ? kind, first, second, told;
    reveal(first);
    reveal(second);
    stale = (kind == records);
    if
    :: GENERATION(told.nonce) > known_generation -> known_generation = GENERATION(told.nonce); up ! confirm, known_generation
    :: else
    fi;
    if
    :: !stale -> copy(kept, told)
    :: else
    fi;
    if
    :: kind == detached -> leave_dagent()
    :: else
    fi
}

#define MAY_HAVE_SEALED (http2 || kept.open != 0 || kept.consumed != sent_until)

inline give_up_link() {
    if
    :: !HAS(whole_frames) && len(down) > 0 -> down ? kind, first, second, told; reveal(first)
    :: else
    fi;
    if
    :: HAS(replay_mark) && (sent_until > seen_until || !HAS(lasting_mark)) -> seen_until = sent_until
    :: else
    fi;
    kept.update_owed = kept.update_owed || (sealing == seals_first && MAY_HAVE_SEALED && HAS(update_after_loss));
    leave_dagent()
}

/* Otherwise the client is reset, and nothing more happens. */
#define MAY_FAIL_OVER ((!stale || !HAS(output_fence)) && (sealing != seals_none || !MAY_HAVE_SEALED || !HAS(exposure_fence)))

active proctype gagent() {
    if
    :: http2 = true
    :: skip
    fi;
end:
    do
    :: d_step { needs_dagent -> attach(seals_all) }
    :: d_step { needs_dagent -> attach(seals_first) }
    :: d_step { needs_dagent -> attach(seals_none) }
    :: d_step { !needs_dagent && !detaching && sent_until < REQUESTS -> up ! request, sent_until; sent_until++ }
    :: d_step { !needs_dagent && len(down) > 0 -> take_frame() }
    :: d_step { !needs_dagent && attaches_left > 0 && !detaching -> detaching = true; up ! detach, 0 }
    :: d_step { !needs_dagent && attaches_left > 0 && MAY_FAIL_OVER -> give_up_link() }
    od
}
