# What `cmake --install` puts in place, and the Debian package that `cpack` makes of it.
include(GNUInstallDirs)

# An OpenSSL outside the system's folders must still be found afterwards.
get_filename_component(openssl_folder "${OPENSSL_SSL_LIBRARY}" DIRECTORY)
if(NOT openssl_folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
  set_property(TARGET cssl cssl-gagent cssl-hagent cssl-dagent APPEND PROPERTY INSTALL_RPATH ${openssl_folder})
endif()
install(TARGETS cssl cssl-gagent cssl-hagent cssl-dagent)
install(FILES deploy/cssl.conf deploy/systemd/options DESTINATION ${CMAKE_INSTALL_DATADIR}/cssl)
install(FILES deploy/logrotate/cssl DESTINATION ${CMAKE_INSTALL_DATADIR}/cssl RENAME logrotate)
install(DIRECTORY deploy/grafana deploy/keepalived deploy/prometheus DESTINATION ${CMAKE_INSTALL_DATADIR}/cssl)
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY deploy/man/ DESTINATION ${CMAKE_INSTALL_MANDIR})
install(FILES deploy/completion/cssl.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME cssl)
foreach(role gagent hagent dagent)
  install(FILES deploy/completion/agent.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
          RENAME cssl-${role})
endforeach()
install(FILES deploy/systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME cssl.conf)

# The file is written for /usr. `cmake --install --prefix` and cpack choose another prefix only while they
# install, so that is when its paths are rewritten.
function(cssl_install_relocated source destination name)
  set(relocated ${PROJECT_BINARY_DIR}/relocated/${name})
  string(CONFIGURE [[
    get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
    get_filename_component(programs "@CMAKE_INSTALL_BINDIR@" ABSOLUTE BASE_DIR "${prefix}")
    get_filename_component(data "@CMAKE_INSTALL_DATADIR@" ABSOLUTE BASE_DIR "${prefix}")
    file(READ "@PROJECT_SOURCE_DIR@/@source@" text)
    string(REPLACE "/usr/bin/cssl" "${programs}/cssl" text "${text}")
    string(REPLACE "/usr/share/cssl" "${data}/cssl" text "${text}")
    file(REMOVE "@relocated@")
    file(WRITE "@relocated@" "${text}")
  ]] code @ONLY)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/relocated) # now, so that `sudo cmake --install` does not own it
  install(CODE "${code}")
  install(FILES ${relocated} DESTINATION ${destination})
endfunction()

foreach(unit cssl-gagent.service cssl-hagent.service cssl-dagent.service cssl-acme.service cssl.target)
  cssl_install_relocated(deploy/systemd/${unit} lib/systemd/system ${unit})
endforeach()
cssl_install_relocated(deploy/systemd/tmpfiles.conf lib/tmpfiles.d cssl.conf)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The C-SSL developers <cssl@localhost>" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION "C-SSL runs TLS handshakes and record encryption in separate programs, on one
machine or on many. The program that faces the internet holds no key of a site,
and connections outlive a drain, an upgrade or a crash of what encrypts them.")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS
    "systemd | systemd-standalone-sysusers, systemd | systemd-standalone-tmpfiles, procps, ca-certificates")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
foreach(script postinst prerm postrm)
  list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/deploy/debian/${script})
endforeach()
include(CPack)
