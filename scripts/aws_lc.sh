# shellcheck shell=bash
# Fetches and builds AWS-LC, for the HAgent of the build aws-lc; see docs/aws-lc.md.

AWS_LC_CRATE=aws-lc-sys-0.48.0 # its makers' Rust crate, which holds the source of AWS-LC 5.16.0
AWS_LC_SHA256=82ec955e13eec806cd038e664fd67b891ed5df90d973b525ce6b61464f0e2563

fetch_aws_lc() { # FOLDER
    local crate=$1/$AWS_LC_CRATE.crate
    install_packages curl ca-certificates
    say "Fetching $AWS_LC_CRATE from crates.io"
    curl -fsSL --retry 3 -o "$crate" "https://static.crates.io/crates/aws-lc-sys/$AWS_LC_CRATE.crate" ||
        fail "cannot fetch $AWS_LC_CRATE; check the network, or let CSSL_AWS_LC name an installed AWS-LC"
    sha256sum --check --status <<<"$AWS_LC_SHA256  $crate" || fail "$crate does not have the pinned checksum"
    tar -xzf "$crate" -C "$1"
}

# Sets CSSL_AWS_LC to where the library is installed, unless the user has.
install_aws_lc() {
    install_packages g++
    [[ -z ${CSSL_AWS_LC:-} ]] || return 0
    CSSL_AWS_LC=$PWD/build/$AWS_LC_CRATE
    [[ ! -e $CSSL_AWS_LC/LICENSE ]] || return 0
    local work=$CSSL_AWS_LC/work
    local source=$work/$AWS_LC_CRATE/aws-lc
    rm -rf "$CSSL_AWS_LC"
    mkdir -p "$work"
    fetch_aws_lc "$work"
    say "Building AWS-LC, once, in about four CPU-minutes"
    # Like OpenSSL, it is to be seeded by the kernel alone.
    cmake -G Ninja -S "$source" -B "$work/build" --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_INSTALL_PREFIX="$CSSL_AWS_LC" -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DBUILD_TESTING=OFF \
        -DBUILD_TOOL=OFF -DDISABLE_GO=ON -DDISABLE_PERL=ON -DDISABLE_CPU_JITTER_ENTROPY=ON >/dev/null
    cmake --build "$work/build" -j "$CORES" --target install | sed -E '/^(\[[0-9]+\/[0-9]+\]|-- )/d'
    cp "$source/LICENSE" "$CSSL_AWS_LC"
    rm -rf "$work"
}
