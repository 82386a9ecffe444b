"""Certificates for tests: a root, an intermediate, and leaves of any kind."""

import atexit
import base64
import functools
import hashlib
import ipaddress
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey

LOCAL_NAMES = ("localhost", "site.test", "127.0.0.1", "::1")


def new_key(kind: str) -> Key:
    match kind:
        case "ecdsa":
            return ec.generate_private_key(ec.SECP256R1())
        case "ecdsa384":
            return ec.generate_private_key(ec.SECP384R1())
        case "ecdsa521":
            return ec.generate_private_key(ec.SECP521R1())
        case "rsa":
            return rsa.generate_private_key(65537, 2048)
        case "rsa4096":
            return rsa.generate_private_key(65537, 4096)
        case "ed25519":
            return ed25519.Ed25519PrivateKey.generate()
    raise ValueError(f"no key of kind {kind}")


def _in_days(days: float) -> datetime:
    return datetime.now(timezone.utc) + timedelta(days=days)


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _write(folder: Path, suffix: str, data: bytes) -> Path:
    with tempfile.NamedTemporaryFile(dir=folder, suffix=suffix, delete=False) as file:
        file.write(data)
    return Path(file.name)


@dataclass
class Identity:
    certificate: x509.Certificate
    private_key: Key
    cert: Path  # the leaf, then its intermediates
    key: Path
    bundle: Path  # both in one file

    @property
    def der(self) -> bytes:
        return self.certificate.public_bytes(Encoding.DER)

    @property
    def key_pin(self) -> str:
        public = self.private_key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        return base64.b64encode(hashlib.sha256(public).digest()).decode()


class Authority:
    """A CA: a root, or an intermediate under `parent`. `cert` is the file of its own certificate."""

    def __init__(self, folder: Path, name: str | x509.Name, parent: "Authority | None" = None) -> None:
        self.folder = folder
        self.private_key = ec.generate_private_key(ec.SECP256R1())
        if isinstance(name, str):
            name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
        self.name = name
        signs_certificates_and_crls = x509.KeyUsage(
            True, False, False, False, False, True, True, False, False
        )
        self.certificate = (parent or self)._sign(
            self.name,
            self.private_key,
            3650,
            [x509.BasicConstraints(True, None), signs_certificates_and_crls],
        )
        pem = self.certificate.public_bytes(Encoding.PEM)
        self.cert = _write(folder, ".ca.pem", pem)
        self.chain: bytes = pem + parent.chain if parent else b""

    def _key_id(self) -> x509.AuthorityKeyIdentifier:
        return x509.AuthorityKeyIdentifier.from_issuer_public_key(self.private_key.public_key())

    def _sign(
        self, subject: x509.Name, key: Key, days: float, extensions: Sequence[x509.ExtensionType]
    ) -> x509.Certificate:
        builder = x509.CertificateBuilder(self.name, subject, key.public_key(), x509.random_serial_number())
        builder = builder.not_valid_before(_in_days(min(days, 0) - 1)).not_valid_after(_in_days(days))
        own_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        for extension in (*extensions, own_id, self._key_id()):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(self.private_key, hashes.SHA256())

    def issue(
        self, *names: str, kind: str = "ecdsa", days: float = 90, client: bool = False, responder: str = ""
    ) -> Identity:
        """The first name is the common name. Negative `days` make an expired certificate."""
        names = names or LOCAL_NAMES
        key = new_key(kind)
        use = ExtendedKeyUsageOID.CLIENT_AUTH if client else ExtendedKeyUsageOID.SERVER_AUTH
        extensions: list[x509.ExtensionType] = [x509.ExtendedKeyUsage([use])]
        if not client:
            extensions.append(x509.SubjectAlternativeName(map(_general_name, names)))
        if responder:
            place = x509.AccessDescription(x509.OID_OCSP, x509.UniformResourceIdentifier(responder))
            extensions.append(x509.AuthorityInformationAccess([place]))
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, names[0][:64])])
        certificate = self._sign(subject, key, days, extensions)
        chain = certificate.public_bytes(Encoding.PEM) + self.chain
        secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        files = ((".crt", chain), (".key", secret), (".pem", chain + secret))
        return Identity(certificate, key, *(_write(self.folder, *file) for file in files))

    def crl(self, *revoked: Identity, days: float = 30, key_id: bool = True, delta: bool = False) -> Path:
        since = _in_days(min(days, 0) - 1)
        builder = x509.CertificateRevocationListBuilder(self.name, since, _in_days(days))
        for identity in revoked:
            entry = x509.RevokedCertificateBuilder(identity.certificate.serial_number, since)
            builder = builder.add_revoked_certificate(entry.build())
        if delta:
            builder = builder.add_extension(x509.DeltaCRLIndicator(1), True)
        if key_id:
            builder = builder.add_extension(self._key_id(), False)
        crl = builder.sign(self.private_key, hashes.SHA256())
        return _write(self.folder, ".crl", crl.public_bytes(Encoding.PEM))


class Pki:
    """Servers' certificates come from `intermediate` under `root`; clients' from `clients`, another root."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.root = Authority(folder, "Test Root")
        self.intermediate = Authority(folder, "Test Intermediate", self.root)
        self.clients = Authority(folder, "Test Clients")
        self.ca = self.root.cert
        self.client_ca = self.clients.cert
        self._sites: dict[str, Identity] = {}

    def site(self, kind: str = "ecdsa") -> Identity:
        """The one shared certificate of that kind for LOCAL_NAMES. Leave its files as they are."""
        if kind not in self._sites:
            self._sites[kind] = self.server(kind=kind)
        return self._sites[kind]

    def server(self, *names: str, kind: str = "ecdsa", days: float = 90) -> Identity:
        return self.intermediate.issue(*names, kind=kind, days=days)

    def client(self, name: str, kind: str = "ecdsa", days: float = 90) -> Identity:
        return self.clients.issue(name, kind=kind, days=days, client=True)


@functools.cache
def shared_pki() -> Pki:
    """The one that the harness's clients trust."""
    folder = tempfile.mkdtemp(prefix="cssl-pki-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Pki(Path(folder))
