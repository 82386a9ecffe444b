# The simulation of the three cores, and its mutants: each has one fence taken out, and must be caught.
if(CSSL_FUZZ)
  target_sources(fuzz_hagent_worker PRIVATE tests/sim/site.c)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS tests/sim/*.c)
add_library(sim OBJECT ${sources})
target_link_libraries(sim PUBLIC gagent hagent dagent test_support)
target_link_options(sim INTERFACE LINKER:--wrap=aead_begin,--wrap=aead_finish_seal,--wrap=RAND_bytes)

function(sim_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE sim)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

sim_program(cssl-sim $<TARGET_OBJECTS:sim>)
if(CSSL_SANITIZE MATCHES thread) # it has one thread
  return()
elseif(CSSL_SANITIZE)
  add_test(NAME sim_schedules COMMAND cssl-sim run 400)
  add_test(NAME sim_out_of_memory COMMAND cssl-sim oom 5 9)
  return()
endif()
add_test(NAME sim_schedules COMMAND cssl-sim run 2000)
add_test(NAME sim_out_of_memory COMMAND cssl-sim oom 5 9 73)
add_test(NAME sim_kills COMMAND cssl-sim kill 5 18 53 73)

# The linker takes the changed copy of `source` in place of the library's. `violation` is what a schedule with that
# `focus` must then report.
function(sim_mutant name focus source old new violation)
  set(change ${PROJECT_BINARY_DIR}/mutants/${name})
  file(CONFIGURE OUTPUT ${change}.old CONTENT "@old@" @ONLY)
  file(CONFIGURE OUTPUT ${change}.new CONTENT "@new@" @ONLY)
  add_custom_command(OUTPUT ${change}.c VERBATIM
                     COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR}/${source} -DCOPY=${change}.c
                             -DCHANGE=${change} -P ${PROJECT_SOURCE_DIR}/tests/sim/mutate.cmake
                     DEPENDS ${source} ${change}.old ${change}.new tests/sim/mutate.cmake)
  sim_program(sim_without_${name} ${change}.c)
  target_compile_options(sim_without_${name} PRIVATE -w)
  target_link_options(sim_without_${name} PRIVATE -s)
  add_test(NAME sim_without_${name} COMMAND sim_without_${name} find ${focus} "${violation}")
endfunction()

# The GAgent's fences.
sim_mutant(output_fence ANY gagent/core/move.c "if (flow_cursor_is_stale(flow))" "if (false)"
           "nonce reuse: a second record|corrupt stream")
sim_mutant(exposure_fence ANY gagent/core/move.c "flow->exposed = true" "flow->exposed = false"
           "nonce reuse: a second record")
sim_mutant(relay_fence TUNNELS gagent/core/move.c "flow->protocol == PROTOCOL_OPAQUE ||" ""
           "reaches the backend twice|corrupt stream")
sim_mutant(replay_mark ANY gagent/core/move.c "MAX(flow->seen_until, flow->sent_until)" "0"
           "reaches the backend twice")
sim_mutant(lost_input_mark UPLOADS gagent/core/move.c "? ATTACH_INPUT_LOST" "? ATTACH_PLAIN"
           "without cause|stalled")
sim_mutant(rising_epoch ANY gagent/core/move.c "++flow->epoch" "flow->epoch = 1" "without cause")
sim_mutant(link_fence ANY gagent/core/peer_link.c "flow->link == link" "flow->link" "corrupt stream|without cause")
sim_mutant(failover ANY gagent/core/move.c "obstacle = failover_obstacle(flow);" "obstacle = __func__;" "lost without cause")

# The DAgent's.
sim_mutant(epoch_fence FORGERY dagent/session/table.c "attach->epoch <= entry->epoch ||" ""
           "nonce reuse|drops a sound link")
sim_mutant(cursor_fence FORGERY dagent/session/table.c "stale ? CLAIM_STALE : CLAIMED" "CLAIMED" "nonce reuse")
sim_mutant(claim_fence FORGERY dagent/session/table.c "if (session->owner)" "if (false)" "nonce reuse")
sim_mutant(owner_fence FORGERY dagent/session/table.c "session->owner_id != owner->owner_id" "false"
           "nonce reuse|drops a sound link")
sim_mutant(release_fence FORGERY dagent/session/table.c "session && session->owner_id == owner_id" "session"
           "lost without cause")
sim_mutant(replay_fence ANY dagent/session/inbound.c "out.len), replayed)" "out.len), false)"
           "reaches the backend twice")
sim_mutant(table_copy ANY dagent/session/table.c "idmap_each(&shard->sessions, copy_session, channel)" ""
           "lacks the session|lost without cause")

# Checkpoints, and a GAgent that lies about them.
sim_mutant(kept_input UPLOADS gagent/core/move.c "if (flow_lost_input(flow) &&" "if (false &&" "corrupt stream|stalled")
sim_mutant(cursor_signature FORGERY dagent/session/checkpoint_cipher.c "put_position(&data, binding->cursor->write);" ""
           "nonce reuse")
sim_mutant(own_replay_mark SOLE_REPLICA dagent/session/start.c "session_read_until(stream->session)" "0" "reaches the backend twice")

# HTTP/2, downloads and tunnels.
sim_mutant(http2_replay_fence HTTP2 dagent/http2/front_connection.c "input_replayed = replayed" "input_replayed = false"
           "reaches the backend twice")
sim_mutant(open_stream_fence HTTP2 dagent/http2/front_stream.c "is_whole ? stream->connection->replay : REPLAY_FORBIDDEN"
           "REPLAY_NONE" "reaches the backend twice")
sim_mutant(validator_fence DOWNLOADS dagent/proxy/download.c "memcmp(validator, download->validator, sizeof validator)" "0"
           "wrong bytes")
sim_mutant(download_offset DOWNLOADS dagent/proxy/download.c "download->to_discard = next;" "" "wrong bytes")
sim_mutant(tunnel_fence TUNNELS dagent/http1/front_request.c "offers_upgrade && rest.len >" "offers_upgrade && 0 >"
           "tunnel reaches the backend twice")

# Upgrades in place.
sim_mutant(passed_replay_mark UPGRADES gagent/core/snapshot.c "flow->sent_until = message->sent_until;" "flow->sent_until = message->kept_from;" "reaches the backend twice")
sim_mutant(passed_checkpoint UPGRADES gagent/core/snapshot.c "return flow_has_checkpoint(flow);" "return false;" "without cause")
sim_mutant(given_sessions SOLE_REPLICA dagent/session/table.c "send_session(session, successor);" "" "without cause")

# The three rules that let records cross a link without its own layer.
sim_mutant(first_record_sealed SEALING dagent/session/outbound.c "= may_go_bare(stream, channel, output, len)"
           "= (channel->next_is_bare = may_go_bare(stream, channel, output, len), false)" "nonce reuse: a second record")
sim_mutant(update_after_loss SEALING gagent/core/move.c "cursor.update_owed = true" "cursor.update_owed |= false"
           "nonce reuse: a second record")
sim_mutant(confirmed_generation SEALING dagent/session/outbound.c "== stream->confirmed_generation" ">= 0"
           "nonce reuse: a second record")

# Streams that outlive their link.
sim_mutant(kept_streams KILLS dagent/session/reattach.c "link->streams.count == 0 || keep_ms(worker) == 0" "true"
           "does not outlive its link")
sim_mutant(output_count KILLS dagent/session/reattach.c "message->received == cursor->write.count &&" "" "corrupt stream")
sim_mutant(input_count KILLS dagent/session/reattach.c "message->kept_from <= cursor->read.count &&" ""
           "without cause")
sim_mutant(resent_input SOLE_REPLICA gagent/core/reattach.c "rewind_input(flow, answer->taken);" "" "without cause|stalled")
sim_mutant(reattach_epoch KILLS dagent/session/table.c "epoch > session->stored.entry->epoch &&" "" "drops a sound link")
sim_mutant(new_checkpoint KILLS dagent/session/reattach.c "    renew_checkpoint(stream);" "" "without cause|stalled")

# Slots.
sim_mutant(busy_before_read KILLS gagent/core/input.c "slot_mark_busy(flow->slot);" ""
           "corrupt stream|cssl_record_errors_total")
sim_mutant(busy_before_attach KILLS gagent/core/state.c "slot_mark_busy(flow->slot);" "" "does not outlive|nonce reuse")
sim_mutant(unsent_output KILLS gagent/core/slot.c "buffer_len(&flow->output) == 0" "true" "corrupt stream")
sim_mutant(saved_flows KILLS gagent/core/flow.c "flow_slot_save(flow);" "" "without cause")
sim_mutant(busy_relay TUNNELS dagent/session/survival.c "slot_mark_busy(stream->slot);" ""
           "corrupt stream|twice|nonce reuse|as a clean end")
sim_mutant(relay_counts TUNNELS dagent/session/survival.c "reattach_counts_agree(message, &saved.cursor)" "true"
           "corrupt stream|stalled")
sim_mutant(lasting_fence SOLE_REPLICA dagent/session/survival.c "!session_fence_outlives_crash(stream->session)" "true"
           "reaches the backend twice")
