# An "empty machine": systemd, sshd and the tests' tools. The package's libraries are here already, since
# the machines' network leads to no mirror.
ARG BASE
FROM ${BASE}
RUN apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    systemd dbus procps iproute2 openssh-server openssh-client openssl curl wrk nginx keepalived logrotate \
    libevent-dev libjansson4 libcurl4 libnghttp2-14 ca-certificates \
    && systemctl disable nginx && rm -f /usr/sbin/policy-rc.d
ENV container=docker
# systemd manages the container's own cgroups, which Docker mounts read-only.
CMD findmnt -nl -t cgroup,cgroup2 -o TARGET | xargs -n 1 mount -o remount,bind,rw && exec /lib/systemd/systemd
