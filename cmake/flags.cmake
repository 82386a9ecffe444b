# Compiler and linker flags: optimised and hardened unless a sanitizer is asked for.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include(CheckPIESupported)
check_pie_supported()
include(CheckCCompilerFlag)

add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -Wpointer-arith -Wwrite-strings -Wundef -Wimplicit-fallthrough)
if(CSSL_WERROR)
  add_compile_options(-Werror)
endif()

add_compile_options(-fstack-protector-strong -fno-strict-aliasing -fno-delete-null-pointer-checks
                    -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
# The libraries are static, so nothing can replace their functions, and the compiler may inline them.
add_compile_options(-fno-semantic-interposition)
foreach(flag -fstack-clash-protection -fcf-protection=full -mbranch-protection=standard)
  string(MAKE_C_IDENTIFIER "HAVE${flag}" supported)
  check_c_compiler_flag("-Werror ${flag}" ${supported})
  if(${supported})
    add_compile_options(${flag})
  endif()
endforeach()
# Binding at load time also keeps the lazy resolver from spilling registers that hold keys to the stack.
add_link_options(LINKER:-z,relro,-z,now,-z,noexecstack,--as-needed)

if(CSSL_SANITIZE)
  add_compile_options(-fsanitize=${CSSL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_definitions(CSSL_SANITIZED)
  add_link_options(-fsanitize=${CSSL_SANITIZE})
elseif(NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
endif()
