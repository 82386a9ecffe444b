# shellcheck shell=bash disable=SC2034
# What each ./dev command needs from Debian or Ubuntu, and how it gets there. Python's packages are in
# requirements.txt. Of "a|b", the first that the distribution has is taken.

BUILD_PACKAGES=(gcc libc6-dev cmake ninja-build 'pkgconf|pkg-config'
    libssl-dev libevent-dev libjansson-dev libnghttp2-dev libcurl4-openssl-dev)
DEMO_PACKAGES=(curl openssl wrk nghttp2-client nginx iproute2)
UNIT_PACKAGES=(libcmocka-dev spin)
FUZZ_PACKAGES=(libcmocka-dev clang 'libclang-rt-dev|clang' llvm)
TEST_PACKAGES=(libcmocka-dev curl openssl gnutls-bin wrk httperf nginx haproxy nghttp2-client chromium
    'promtool|prometheus' iproute2 libfaketime libnginx-mod-stream systemd man-db logrotate pebble)
# Older distributions lack the first, and there the tests of keys in an HSM are skipped.
HSM_PACKAGES=(pkcs11-provider softhsm2)
CLIENT_PACKAGES=(golang-go nodejs libnss3-tools gnutls-bin libwolfssl-dev chromium firefox-esr testssl.sh
    postgresql redis-server mosquitto mosquitto-clients)
# Other versions of these two disagree on small things, so the one that most distributions have comes first.
LINT_PACKAGES=(libcmocka-dev 'clang-format-14|clang-format' 'clang-tidy-14|clang-tidy' shellcheck)
BENCH_PACKAGES=(libcmocka-dev openssl nginx haproxy hitch apache2-bin httperf)

# The tests start their own copies of these, so an install must neither start nor enable them.
SERVICES=(nginx haproxy hitch prometheus postgresql redis-server mosquitto)

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo --preserve-env=http_proxy,https_proxy "$@"
    else
        fail "installing needs root, and there is no sudo; install the packages above as root"
    fi
}

is_installed() {
    local name
    for name in ${1//|/ }; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] && return
    done
    return 1
}

first_available() {
    local name
    for name in ${1//|/ }; do
        if [[ $(LC_ALL=C apt-cache policy "$name") =~ Candidate:\ [0-9] ]]; then
            echo "$name"
            return
        fi
    done
    return 1
}

# Runs as root, in a shell of its own. policy-rc.d is Debian's way to keep an install from starting services.
apt_install() {
    local policy=/usr/sbin/policy-rc.d service new_services=()
    for service in "${SERVICES[@]}"; do
        [[ -e /etc/init.d/$service ]] || new_services+=("$service")
    done
    if [[ ! -e $policy ]]; then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        printf '#!/bin/sh\nexit 101\n' >$policy
        chmod 755 $policy
    fi
    DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
        apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "$@" >/dev/null
    local status=$?
    for service in "${new_services[@]}"; do
        [[ -e /etc/init.d/$service ]] || continue
        update-rc.d "$service" disable
        rm -f "/etc/systemd/system/multi-user.target.wants/$service.service"
    done
    return $status
}

install_packages() {
    if ! command -v apt-get >/dev/null; then
        say "This is not Debian or Ubuntu; going on as if you had the likes of: $*"
        return
    fi
    local wanted missing=() names=()
    for wanted; do
        # Ubuntu has the browsers only as snaps, which would bring a service with it.
        if [[ $wanted == chromium || $wanted == firefox-esr ]] && grep -qs ubuntu /etc/os-release; then
            command -v "$wanted" >/dev/null && continue
            say "Ubuntu has no $wanted package, so the tests with that browser will be skipped"
            export CSSL_UNPACKAGED="${CSSL_UNPACKAGED:-} $wanted"
        elif ! is_installed "$wanted"; then
            missing+=("$wanted")
        fi
    done
    ((${#missing[@]})) || return 0
    say "Installing with apt: ${missing[*]}"
    as_root apt-get update -qq || say "apt-get update failed; trying with the lists at hand"
    for wanted in "${missing[@]}"; do
        names+=("$(first_available "$wanted")") || fail "apt has no $wanted; on Ubuntu, enable universe"
    done
    as_root bash -c "$(declare -p SERVICES; declare -f apt_install); apt_install ${names[*]}"
}

# Gives build/venv the packages of requirements.txt, or those that match the pattern, and puts it on the PATH.
install_python() {
    local venv=build/venv python=/usr/bin/python3 missing
    install_packages python3-venv
    [[ -x $python ]] || python=python3
    [[ -x $venv/bin/pip ]] || $python -m venv --clear $venv
    mapfile -t missing < <(grep -E "^${1:-[A-Za-z]}" requirements.txt | grep -vixFf <($venv/bin/python -m pip freeze))
    if ((${#missing[@]})); then
        say "Installing with pip, into $venv: ${missing[*]}"
        $venv/bin/python -m pip install -q "${missing[@]}"
    fi
    PATH=$PWD/$venv/bin:$PATH
}
