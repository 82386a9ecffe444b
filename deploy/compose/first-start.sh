#!/bin/sh
# Makes the example's credentials and site certificate unless they exist, and deals them out to the volumes.
set -eu
cd /volumes

[ -e authority/ca.pem ] || cssl init authority
[ -e authority/acme.pem ] || cssl init authority --renew
for role in gagent hagent dagent acme operator; do
    install -m 644 authority/ca.pem "$role/"
    install -m 600 "authority/$role.pem" "$role/"
done

if [ ! -e site/site.pem ]; then
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 825 -subj /CN=localhost \
        -addext subjectAltName=DNS:localhost,DNS:gagent,IP:127.0.0.1 -keyout site/site.key -out site/site.pem
    echo "Made a self-signed certificate for localhost."
fi
