/* With `replicas = 1`, the DAgent's own fences must keep the two promises of failover.pml against a GAgent that
 * lies: it attaches at any cursor, on two workers at once, replays any record, and shows all that it gets.
 *
 * `spin -DWITHOUT=NAME` takes out the fence of that name. */

#define RECORDS 2 /* in each direction */

mtype:fence = { nothing, claim_fence, read_fence, write_fence };
#ifndef WITHOUT
#define WITHOUT nothing
#endif
#define HAS(fence) (WITHOUT != fence)

/* The session's entry in the table. */
bool claimed;
byte read_reached, write_reached;

byte executed, seen; /* a bit for each request that the backend has received, and for each nonce that was used */

active [2] proctype worker() {
    byte read, write;
end:
    do
    :: atomic {
        select (read : 0 .. RECORDS);
        select (write : 0 .. RECORDS)
    };
        if
        :: atomic {
            (!claimed || !HAS(claim_fence)) && (read >= read_reached || !HAS(read_fence)) &&
            (write >= write_reached || !HAS(write_fence)) -> claimed = true
        };
            do
            :: d_step {
                read < RECORDS ->
                assert((executed & 1 << read) == 0); /* no unsafe request is sent twice */
                executed = executed | 1 << read;
                read++
            }
            :: d_step {
                write < RECORDS ->
                assert((seen & 1 << write) == 0); /* no nonce is seen twice */
                seen = seen | 1 << write;
                write++
            }
            :: atomic { claimed = false; read_reached = read; write_reached = write; break }
            od
        :: skip /* the attach is refused */
        fi
    od
}
