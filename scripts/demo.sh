#!/usr/bin/env bash
# A small cluster on this machine: a page through it, load on it, DAgents killed under HTTP/1.1, under
# HTTP/2 and under a download, and every process on a tunnel's way killed.
# Usage: demo.sh FOLDER_OF_PROGRAMS
set -euo pipefail
PATH=$(realpath "$1"):$PATH:/usr/sbin
export no_proxy='*'
work=$(mktemp -d)

finish() {
    local status=$? running
    mapfile -t running < <(jobs -p)
    ((${#running[@]} == 0)) || kill "${running[@]}" 2>/dev/null || true
    wait
    ((status == 0)) || tail -n 30 "$work"/*.log >&2
    rm -rf "$work"
}
trap finish EXIT

say() { printf '\n==> %s\n' "$*"; }

show() {
    echo "\$ ${*//$work\//}"
    "$@"
}

await() {
    for _ in {1..300}; do
        "$@" &>/dev/null && return
        sleep 0.1
    done
    echo "demo: gave up waiting for: $*" >&2
    return 1
}

start_backend() {
    local kind
    cat >"$work/nginx.conf" <<END
daemon off; master_process off; pid $work/nginx.pid; error_log stderr;
events { }
http {
    $(for kind in client_body proxy fastcgi uwsgi scgi; do echo "${kind}_temp_path $work/$kind;"; done)
    access_log off; keepalive_requests 1000000;
    log_format ranges '\$request, Range: \$http_range, status \$status';
    server {
        listen unix:$work/backend.sock;
        location / {
            return 200 "Hello from the backend, to \$http_x_forwarded_for over \$http_x_forwarded_proto.\n";
        }
        location /count { return 200 "request \$connection_requests on the backend's connection \$connection\n"; }
        location /file { root $work; limit_rate 8m; access_log $work/requests.txt ranges; }
    }
}
END
    nginx -c "$work/nginx.conf" &>"$work/nginx.log" &
    await test -S "$work/backend.sock"
}

# wrk prints these lines only if there were errors.
check_report() {
    cat "$work/wrk.txt"
    if grep -qE 'Socket errors|Non-2xx| 0 requests in' "$work/wrk.txt"; then
        echo "demo: requests failed" >&2
        return 1
    fi
}

check_h2load_report() {
    grep -E '^(finished in|requests:|status codes:)' "$work/h2load.txt"
    if ! grep -qE ' [1-9][0-9]* succeeded, 0 failed, 0 errored' "$work/h2load.txt"; then
        echo "demo: requests failed" >&2
        return 1
    fi
}

kill_agent() {
    local pid
    pid=$(<"$run/$1.pid")
    kill -9 "$pid"
    await grep -vx "$pid" "$run/$1.pid"
    await "${status[@]}"
}

has_downloaded() { (($(stat -c %s "$work/download") >= $1 << 20)); }

ask_through_tunnel() {
    printf 'GET /count HTTP/1.1\r\nHost: demo\r\n\r\n' >&3
    await grep "^request $1 " "$work/from-tunnel"
    grep "^request $1 " "$work/from-tunnel"
    "${status[@]}" >/dev/null # by its answer the agents have finished their turn, and hold none of the bytes
}

free_port() {
    local port=8443
    while [[ -n $(ss -Htan "sport = :$port") ]]; do port=$((port + 1)); done
    echo $port
}

run=$work/run
port=$(free_port)
url=https://127.0.0.1:$port/
load=(wrk -t1 -c32 -d3s --timeout 10s "$url")
status=(cssl status -c "$work/run/cssl.conf")

say "Starting a backend, and in front of it one GAgent, two HAgents and two DAgents"
start_backend
command=(cssl run --listen "127.0.0.1:$port" --backend "unix:$work/backend.sock"
    --hagents 2 --dagents 2 --run-dir "$work/run")
echo "\$ ${command[*]//$work\//}"
"${command[@]}" &>"$work/cssl.log" &
await curl -fk "$url"

say "Fetching a page (the certificate is self-signed)"
show curl -fsSk "$url"

say "Three seconds of load"
echo "\$ ${load[*]}"
"${load[@]}" >"$work/wrk.txt"
check_report

say "Which agent did what"
show "${status[@]}"

say "The same load again; one second in, DAgent d1 gets kill -9"
"${load[@]}" >"$work/wrk.txt" &
wrk=$!
sleep 1
kill_agent d1
wait $wrk
check_report

say "Zero errors: d1's connections went on at d2, and d1's keeper has started another process"
show "${status[@]}"

say "HTTP/2, with ten requests open on each connection; one second in, d2 gets kill -9"
load=(h2load -c16 -m10 -D3 "$url")
echo "\$ ${load[*]}"
"${load[@]}" >"$work/h2load.txt" &
h2load=$!
sleep 1
kill_agent d2
wait $h2load
check_h2load_report

say "A download of 48 MiB, during which first d1 and then d2 gets kill -9"
head -c 48M /dev/urandom >"$work/file"
show curl -fsSk -o "$work/download" "${url}file" &
curl=$!
await has_downloaded 1
kill_agent d1
await has_downloaded 24
kill_agent d2
wait $curl
(cd "$work" && show sha256sum file download && cmp file download)

say "curl made one request; the backend was asked for the rest after each crash that hit the download"
cat "$work/requests.txt"

say "A tunnel (mode = tcp) with one DAgent, whose backend numbers the requests on each connection"
run=$work/tunnel
port=$(free_port)
status=(cssl status -c "$run/cssl.conf")
cssl run --listen "127.0.0.1:$port" --mode tcp --backend "unix:$work/backend.sock" --run-dir "$run" &>"$work/tunnel.log" &
await curl -fk "https://127.0.0.1:$port/"
mkfifo "$work/to-tunnel"
openssl s_client -quiet -connect "127.0.0.1:$port" <"$work/to-tunnel" >"$work/from-tunnel" 2>"$work/s_client.log" &
exec 3>"$work/to-tunnel"
ask_through_tunnel 1
echo "kill -9 the DAgent"
kill_agent d1
ask_through_tunnel 2
echo "kill -9 the GAgent"
kill_agent g1
ask_through_tunnel 3

say "It is still the same connection at both ends: each agent's keeper held the sockets for a new process"
grep -h 'after a crash' "$work/tunnel.log"

say "Stopping everything"
