# The HAgent on AWS-LC, which is linked statically. The other programs stay on OpenSSL, so common/ is compiled a
# second time. A file in an aws_lc/ folder takes the place of the file with the same name.
include(GNUInstallDirs)
foreach(part ssl crypto)
  find_library(aws_lc_${part} lib${part}.a PATHS ${CSSL_AWS_LC} PATH_SUFFIXES lib lib64 NO_DEFAULT_PATH REQUIRED)
endforeach()

function(cssl_sources_on_aws_lc folder result)
  get_target_property(sources ${folder} SOURCES)
  file(GLOB own CONFIGURE_DEPENDS ${folder}/aws_lc/*.c)
  foreach(source ${own})
    get_filename_component(name ${source} NAME_WE)
    list(FILTER sources EXCLUDE REGEX "/${name}\\.c$")
  endforeach()
  set(${result} ${sources} ${own} PARENT_SCOPE)
endfunction()

cssl_sources_on_aws_lc(common common_sources)
cssl_sources_on_aws_lc(hagent hagent_sources)
add_library(hagent_on_aws_lc STATIC ${common_sources} ${hagent_sources})
target_include_directories(hagent_on_aws_lc PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(hagent_on_aws_lc SYSTEM BEFORE PUBLIC ${CSSL_AWS_LC}/include)
target_compile_definitions(hagent_on_aws_lc PUBLIC $<TARGET_PROPERTY:common,INTERFACE_COMPILE_DEFINITIONS>)
target_compile_options(hagent_on_aws_lc PUBLIC -include ${PROJECT_SOURCE_DIR}/common/aws_lc/compat.h)
target_link_libraries(hagent_on_aws_lc PUBLIC ${aws_lc_ssl} ${aws_lc_crypto} stdc++ PkgConfig::EVENT
                      PkgConfig::JANSSON Threads::Threads)
# A name service module may load OpenSSL into the process, and must not find our symbols of the same names.
target_link_options(hagent_on_aws_lc INTERFACE LINKER:--exclude-libs,ALL)
set_property(TARGET cssl-hagent PROPERTY LINK_LIBRARIES hagent_on_aws_lc)

install(FILES ${CSSL_AWS_LC}/LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME LICENSE.aws-lc)
# The name stays, so that installing one package over the other is an upgrade in place.
set(CPACK_DEBIAN_PACKAGE_VERSION ${PROJECT_VERSION}+awslc)
