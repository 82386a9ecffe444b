# shellcheck shell=bash
# Builds the last release from the git history, for the tests in tests/e2e/test_release_*.py.

RELEASE_COMMIT=2214705cdc407b2c140774508690202c40c8977d # 0.1.0
# What that release needs, whether or not today's code does.
RELEASE_PACKAGES=(git libssl-dev libevent-dev libinih-dev libjansson-dev libnghttp2-dev)

# Leaves the programs in FOLDER/bin and the source in FOLDER/source. Nothing is optimised, to build it quickly.
build_release() { # FOLDER
    local folder=$1
    [[ $(cat "$folder/commit" 2>/dev/null) != "$RELEASE_COMMIT" ]] || return 0
    install_packages "${RELEASE_PACKAGES[@]}"
    if ! git cat-file -e "$RELEASE_COMMIT^{commit}"; then
        echo "dev: the last release, commit ${RELEASE_COMMIT:0:7}, is not in this copy's git history." \
            "In a shallow clone, run: git fetch --unshallow" >&2
        echo "Without a history, set CSSL_RELEASE to a folder with that release's bin/ and source/." >&2
        return 1
    fi
    rm -rf "$folder" && mkdir -p "$folder/source" &&
        git archive "$RELEASE_COMMIT" | tar -x -C "$folder/source" &&
        cmake -G Ninja -S "$folder/source" -B "$folder" -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG= \
            --log-level=WARNING >/dev/null &&
        cmake --build "$folder" -j "$CORES" | sed -E '/^\[[0-9]+\/[0-9]+\]/d' &&
        echo "$RELEASE_COMMIT" >"$folder/commit"
}
