cmake_minimum_required(VERSION 3.18)
project(cssl VERSION 0.2.0 DESCRIPTION "A TLS load balancer that takes connections apart" LANGUAGES C)

option(CSSL_TESTS "Build the tests and the benchmark's load generator" OFF)
option(CSSL_WERROR "Treat warnings as errors" OFF)
set(CSSL_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")
set(CSSL_AWS_LC "" CACHE PATH "Where AWS-LC is installed, to build the HAgent on it instead of OpenSSL")

include(cmake/flags.cmake)

find_package(Threads REQUIRED)
find_package(OpenSSL 3.0 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(EVENT REQUIRED IMPORTED_TARGET libevent_core>=2.1 libevent_extra>=2.1)
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(NGHTTP2 REQUIRED IMPORTED_TARGET libnghttp2)

# Each folder is a library of all but its main.c, so that tests link exactly what the programs run.
function(cssl_library folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.c)
  list(FILTER sources EXCLUDE REGEX "/(main\\.c$|aws_lc/[^/]*$)")
  add_library(${folder} STATIC ${sources})
  target_link_libraries(${folder} PUBLIC ${ARGN})
endfunction()

function(cssl_program name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.c)
  if(sources)
    cssl_library(${folder} common ${ARGN})
  endif()
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/main.c)
    add_executable(${name} ${folder}/main.c)
    target_link_libraries(${name} PRIVATE ${folder})
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  endif()
endfunction()

cssl_library(common OpenSSL::SSL PkgConfig::EVENT PkgConfig::JANSSON Threads::Threads)
target_include_directories(common PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(common PUBLIC _GNU_SOURCE CSSL_VERSION="${PROJECT_VERSION}")
# The path is absolute because link-time optimisation runs the assembler without the include folders.
set(status_page ${PROJECT_SOURCE_DIR}/gagent/status_page.html)
set_source_files_properties(gagent/status_page.c PROPERTIES OBJECT_DEPENDS ${status_page}
                            COMPILE_DEFINITIONS STATUS_PAGE_FILE="${status_page}")

cssl_program(cssl-gagent gagent)
cssl_program(cssl-hagent hagent)
cssl_program(cssl-dagent dagent PkgConfig::NGHTTP2)
cssl_program(cssl cli hagent PkgConfig::CURL) # the ACME client checks staples exactly as an HAgent does

if(CSSL_AWS_LC)
  include(cmake/aws_lc.cmake)
endif()

include(cmake/install.cmake OPTIONAL)

if(CSSL_TESTS)
  enable_testing()
  include(cmake/tests.cmake)
  include(cmake/fuzz.cmake OPTIONAL)
  include(cmake/sim.cmake)
  include(cmake/model.cmake)
  include(cmake/bench.cmake OPTIONAL)
endif()
