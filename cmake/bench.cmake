# The benchmark's load generator. It takes only headers from common/, so it shares no protocol code with us.
file(GLOB sources CONFIGURE_DEPENDS bench/load/*.c)
add_executable(cssl-load ${sources})
target_include_directories(cssl-load PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(cssl-load PRIVATE _GNU_SOURCE)
target_link_libraries(cssl-load PRIVATE OpenSSL::SSL PkgConfig::NGHTTP2)
set_target_properties(cssl-load PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)

# The router of the network lab, which the tests and the benchmark share.
add_executable(cssl-router bench/router/main.c)
target_include_directories(cssl-router PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(cssl-router PRIVATE _GNU_SOURCE)
set_target_properties(cssl-router PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)
