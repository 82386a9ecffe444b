# The Promela models of tests/model. Each must hold, and must fail as soon as one of its fences is taken out.
if(CSSL_SANITIZE) # none of our C code is involved
  return()
endif()

# The fences after NONCES guard against a nonce that is seen twice, those after REQUESTS against a repeated request,
# and those after ORDER against a record that is lost or doubled.
function(spin_model name)
  cmake_parse_arguments(fences "" "" "NONCES;REQUESTS;ORDER" ${ARGN})
  set(check ${PROJECT_SOURCE_DIR}/tests/model/check.sh ${PROJECT_SOURCE_DIR}/tests/model/${name}.pml)
  add_test(NAME sim_model_${name} COMMAND ${check})
  foreach(fence ${fences_NONCES})
    add_test(NAME sim_model_without_${fence} COMMAND ${check} ${fence} seen)
  endforeach()
  foreach(fence ${fences_REQUESTS})
    add_test(NAME sim_model_without_${fence} COMMAND ${check} ${fence} executed)
  endforeach()
  foreach(fence ${fences_ORDER})
    add_test(NAME sim_model_without_${fence} COMMAND ${check} ${fence} expected)
  endforeach()
endfunction()

spin_model(failover
           NONCES output_fence link_fence whole_frames exposure_fence stop_at_detach
                  first_record_sealed update_after_loss confirmed_generation update_stays_owed
           REQUESTS replay_mark lasting_mark replay_fence open_streams)
spin_model(reattach
           NONCES lasting_exposure busy_before_attach busy_before_seal
           REQUESTS attach_epoch_fence busy_before_open
           ORDER output_count input_count rewind busy_before_read)
spin_model(sole_replica NONCES write_fence REQUESTS read_fence claim_fence)
