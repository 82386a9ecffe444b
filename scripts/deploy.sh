# shellcheck shell=bash
# The commands of ./dev that make the package, and test it and the other ways to deploy.

dev_package() {
    local folder
    folder=$(folder_of "${1:-plain}")
    dev_build "$@"
    install_packages dpkg-dev file
    say "Packing"
    (cd "$folder" && umask 022 && rm -f cssl_*.deb && cpack >/dev/null)
    ls "$folder"/cssl_*.deb
}

dev_deploy() {
    install_packages dpkg-dev file debootstrap git curl openssl
    dev_build
    install_python
    python -m pip install -q -r tests/deploy/requirements.txt
    CSSL_BUILD=build exec python -m pytest -v --timeout 3600 tests/deploy "$@"
}

dev_openssl() {
    local prefix=$PWD/build/conda
    command -v micromamba >/dev/null || fail "this needs micromamba; see https://mamba.readthedocs.io"
    install_packages "${BUILD_PACKAGES[@]}" "${UNIT_PACKAGES[@]}" "${TEST_PACKAGES[@]}"
    install_python
    [[ -n ${CSSL_RELEASE:-} ]] || build_release build/release
    say "Installing conda-forge's newest OpenSSL into build/conda"
    micromamba create -y -q -p "$prefix" --override-channels -c conda-forge openssl
    "$prefix/bin/openssl" version
    configure openssl -DCSSL_TESTS=ON -DOPENSSL_ROOT_DIR="$prefix"
    compile openssl all
    export CSSL_BUILD=build/openssl CSSL_NEW_OPENSSL=$prefix/bin/openssl
    PATH=$prefix/bin:$PATH # the tests' s_client must know ML-KEM too
    step "Post-quantum key exchange" python -m pytest -q tests/deploy/test_post_quantum.py
    step "Unit tests" unit_tests openssl
    step "End-to-end tests" python -m pytest -q -n "$CORES" --dist loadscope "$@"
    verdict
}
