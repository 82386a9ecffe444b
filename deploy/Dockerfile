# From the repository's root: docker build -f deploy/Dockerfile -t cssl .
# BASE is any Debian from 12 on, or Ubuntu from 22.04 on.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS base
COPY deploy/compose/install-packages.sh /usr/local/sbin/install-packages
RUN useradd --uid 7400 --user-group --no-create-home --shell /usr/sbin/nologin cssl
COPY deploy/compose/healthy.sh /usr/local/bin/healthy

# The example's web server.
FROM base AS backend
RUN install-packages nginx
COPY deploy/compose/nginx.conf /etc/nginx/nginx.conf
USER 7400:7400
STOPSIGNAL SIGQUIT
CMD ["nginx", "-e", "stderr"]

# The example's clients.
FROM base AS load
RUN install-packages wrk httperf
COPY deploy/compose/load.sh /usr/local/bin/load
USER 7400:7400
CMD ["load"]

FROM base AS build
RUN install-packages gcc libc6-dev cmake ninja-build pkgconf \
    libssl-dev libevent-dev libjansson-dev libnghttp2-dev libcurl4-openssl-dev
WORKDIR /src
COPY CMakeLists.txt ./
COPY cmake cmake
COPY common common
COPY gagent gagent
COPY hagent hagent
COPY dagent dagent
COPY cli cli
RUN cmake -B build -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS_RELEASE=-O2 \
    && cmake --build build -j "$(nproc)" && strip build/bin/*
# The libraries' packages have other names in each release, so dpkg is asked for them.
RUN ldd build/bin/* | awk '/=>/ { print "*/" $1 }' | sort -u | xargs dpkg-query -S | cut -d: -f1 | sort -u >packages

FROM base AS cssl
COPY --from=build /src/packages /tmp/packages
RUN xargs install-packages openssl ca-certificates </tmp/packages && rm /tmp/packages
COPY --from=build /src/build/bin/ /usr/local/bin/
COPY deploy/compose/first-start.sh /usr/local/bin/first-start
# A new volume takes the owner of the folder that it is mounted on.
RUN install -d -o cssl -g cssl /var/lib/cssl /etc/cssl/creds /etc/cssl/tls \
    /volumes/authority /volumes/operator /volumes/gagent /volumes/hagent /volumes/dagent /volumes/acme \
    /volumes/site
ENV STATE_DIRECTORY=/var/lib/cssl CSSL_KEEPER=1
VOLUME /var/lib/cssl
USER 7400:7400
CMD ["cssl", "--help"]
