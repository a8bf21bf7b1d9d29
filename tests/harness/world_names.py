"""Who is who in the world: its resolver and its certificate authority."""

import ssl
import struct
import threading
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import dns.flags
import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

ISSUER = "The world's test authority"
_PEM = serialization.Encoding.PEM


class Resolver:
    """A record is an address, several with spaces between them, or a name for a CNAME. None never answers."""

    def reset(self, records):
        self.records = dict(records)
        self.queries = []

    def _answer(self, wire):
        query = dns.message.from_wire(wire)
        (question,) = query.question
        name = question.name.to_text(omit_final_dot=True).lower()
        self.queries.append(name)
        reply = dns.message.make_response(query)
        reply.flags |= dns.flags.RA
        while (record := self.records.get(name, "")) and record[-1].isalpha():
            reply.answer.append(dns.rrset.from_text(f"{name}.", 0, "IN", "CNAME", f"{record}."))
            name = record
        if record is None:
            return None
        if not record:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif question.rdtype == dns.rdatatype.A:
            reply.answer.append(dns.rrset.from_text(f"{name}.", 0, "IN", "A", *record.split()))
        return reply.to_wire()

    def serve_datagrams(self, sock):
        while (received := sock.recvfrom(4096))[1]:
            if reply := self._answer(received[0]):
                sock.sendto(reply, received[1])

    def serve_stream(self, sock):
        with sock.makefile("rb") as stream:
            while length := stream.read(2):
                if reply := self._answer(stream.read(*struct.unpack("!H", length))):
                    sock.sendall(struct.pack("!H", len(reply)) + reply)


def _name(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _sign(subject, key, issuer, issuer_key, extensions, days_left=30):
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        _name(issuer),
        _name(subject),
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(days=2),
        now + timedelta(days=days_left),
    )
    identifiers = [
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()),
    ]
    for extension in (*extensions, *identifiers):
        builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
    return builder.sign(issuer_key, hashes.SHA256()).public_bytes(_PEM)


class Authority:
    """Signs for whichever name a client asks, and for the address where it asks none."""

    def __init__(self, folder):
        self.file = folder / "world-ca.crt"
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._contexts = {}
        self._lock = threading.Lock()
        signing = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.file.write_bytes(
            _sign(ISSUER, self._key, ISSUER, self._key, [x509.BasicConstraints(True, None), signing])
        )

    def write_leaf(self, host, file):
        """A certificate, with its key."""
        key, flaw = ec.generate_private_key(ec.SECP256R1()), host.removesuffix(".bad.test")
        if host[-1].isdigit():
            names = [x509.IPAddress(ip_address(host))]
        else:
            names = [x509.DNSName("somebody-else.test" if flaw == "misnamed" else host)]
        issuer = ("A stranger", key) if flaw == "untrusted" else (ISSUER, self._key)
        leaf = _sign(
            "origin", key, *issuer, [x509.SubjectAlternativeName(names)], -1 if flaw == "expired" else 30
        )
        file.write_bytes(
            leaf + key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )

    def _make_context(self, host):
        self.write_leaf(host, file := self._folder / "leaf.pem")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(file)
        context.set_alpn_protocols(["http/1.1", "echo"])
        context.sni_callback = self._choose
        return context

    def _context(self, host):
        with self._lock:
            if host not in self._contexts:
                self._contexts[host] = self._make_context(host)
            return self._contexts[host]

    def _choose(self, sock, name, _):
        if name:
            sock.context = self._context(name)

    def accept(self, sock):
        return self._context(sock.getsockname()[0]).wrap_socket(sock, server_side=True)
