"""One Apache Kafka with ACLs, and a listener for each way of securing a cluster."""

import base64
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote_plus

import trustme
from confluent_kafka import admin
from cryptography.hazmat.primitives import serialization

from evalstream.kafka.client.auth import client_config
from tests.support.topics import kafka_config, wait_until

WAYS = ["tls", "mutual_tls", "plain", "scram_256", "scram_512", "oauth_file", "oauth_url"]
PASSWORD = "hunter2 =,&:+%"
"""The one secret: every password, key password and client secret."""

_SECURITY = "org.apache.kafka.common.security"
_LISTENERS = {"TLS": "SSL", "MTLS": "SSL", "SASL": "SASL_PLAINTEXT", "SASLTLS": "SASL_SSL"}


def jwt(user, lifetime=3600, scope="kafka"):
    """An unsigned token, which Kafka's default validator takes."""
    claims = {"sub": user, "scope": scope, "exp": time.time() + lifetime}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


class _TokenEndpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        basic = base64.b64decode(self.headers["Authorization"].split()[1]).decode()
        user, secret = map(unquote_plus, basic.split(":"))
        good = secret == PASSWORD and form["grant_type"] == ["client_credentials"]
        token = jwt(user, float(self.path.partition("?lifetime=")[2] or 3600), form["scope"][0])
        body = {"access_token": token} if good else {"error": secret}
        self.send_response(200 if good else 401)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass


class SecuredKafka:
    """`bootstrap_servers` is open to all. Users have only what `allow` gives them.

    Plain TLS names no user, so it has every right too.
    """

    def __init__(self, folder, users):
        self._folder, self._users = folder, users
        self._authority = trustme.CA()
        self._authority.cert_pem.write_to_path(folder / "ca.pem")
        (folder / "password").write_text(PASSWORD + "\n")

    @contextmanager
    def running(self, java_kafka):
        with (
            java_kafka(listeners=_LISTENERS, properties=self._properties()) as self._broker,
            ThreadingHTTPServer(("127.0.0.1", 0), _TokenEndpoint) as self._tokens,
        ):
            self.bootstrap_servers = self._broker.bootstrap_servers
            self.address = self._broker.address
            self._admin = admin.AdminClient(client_config(kafka_config(self)))
            self._add_scram_users()
            threading.Thread(target=self._tokens.serve_forever, daemon=True).start()
            yield self
            self._tokens.shutdown()

    def settings(self, way, user):
        """The `kafka` section with which `user` connects in one of the WAYS."""
        tls = {"ca_file": str(self._folder / "ca.pem")}
        password_file = str(self._folder / "password")
        sasl = {"username": user, "password": PASSWORD}
        match way:
            case "tls":
                return {"bootstrap_servers": self.address("TLS"), "tls": tls}
            case "mutual_tls":
                tls |= self.identity(user) | {"key_password_file": password_file}
                return {"bootstrap_servers": self.address("MTLS"), "tls": tls}
            case "scram_256":
                sasl["mechanism"] = "SCRAM-SHA-256"
                return {"bootstrap_servers": self.address("SASL"), "sasl": sasl}
            case "scram_512":
                sasl |= {"mechanism": "SCRAM-SHA-512", "password": None}
                sasl["password_file"] = password_file
            case "oauth_file":
                (self._folder / f"{user}.jwt").write_text(jwt(user) + "\n")
                sasl = {"mechanism": "OAUTHBEARER", "token_file": f"{self._folder}/{user}.jwt"}
                sasl["extensions"] = {"logicalCluster": "one"}
            case "oauth_url":
                url = f"http://127.0.0.1:{self._tokens.server_port}/token"
                sasl = {"mechanism": "OAUTHBEARER", "token_url": url, "scope": "kafka"}
                sasl |= {"client_id": user, "client_secret": PASSWORD}
        return {"bootstrap_servers": self.address("SASLTLS"), "tls": tls, "sasl": sasl}

    def identity(self, user, authority=None):
        """A new client certificate, whose key is encrypted with PASSWORD."""
        leaf = (authority or self._authority).issue_cert("client.test", common_name=user)
        stem = self._folder / f"{user}-{time.monotonic_ns()}"
        leaf.cert_chain_pems[0].write_to_path(f"{stem}.pem")
        key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None)
        locked = serialization.BestAvailableEncryption(PASSWORD.encode())
        stem.with_suffix(".key").write_bytes(_pkcs8(key, locked))
        return {"cert_file": f"{stem}.pem", "key_file": f"{stem}.key"}

    def allow(self, user, rights):
        """Each right is (operation, "topic" or "group", name). A final * makes a name a prefix."""
        bindings = [
            admin.AclBinding(
                kind.upper(),
                name.removesuffix("*"),
                "PREFIXED" if name.endswith("*") else "LITERAL",
                f"User:{user}",
                "*",
                admin.AclOperation[operation.upper()],
                "ALLOW",
            )
            for operation, kind, name in rights
        ]
        for future in self._admin.create_acls(bindings).values():
            future.result()
        everything = admin.AclBindingFilter("ANY", None, "ANY", None, None, "ANY", "ANY")
        wait_until(lambda: set(bindings) <= set(self._admin.describe_acls(everything).result()))

    def _properties(self):
        leaf = self._authority.issue_cert("127.0.0.1")
        key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None)
        keystore = self._folder / "broker.pem"
        keystore.write_bytes(
            _pkcs8(key, serialization.NoEncryption()) + leaf.cert_chain_pems[0].bytes()
        )
        users = " ".join(f'user_{user}="{PASSWORD}"' for user in self._users)
        scram = f"{_SECURITY}.scram.ScramLoginModule required;"
        return {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            # With this set, a connection lasts no longer than its token.
            "connections.max.reauth.ms": 3_600_000,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self._folder / "ca.pem",
            "ssl.principal.mapping.rules": "RULE:^.*CN=([a-z]+).*$/$1/",
            "listener.name.mtls.ssl.client.auth": "required",
            "listener.name.sasl.sasl.enabled.mechanisms": "SCRAM-SHA-256",
            "listener.name.sasl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasltls.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasltls.scram-sha-512.sasl.jaas.config": scram,
            "listener.name.sasltls.plain.sasl.jaas.config": (
                f"{_SECURITY}.plain.PlainLoginModule required {users};"
            ),
            "listener.name.sasltls.oauthbearer.sasl.jaas.config": (
                f"{_SECURITY}.oauthbearer.OAuthBearerLoginModule required "
                'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka" '
                'unsecuredValidatorAllowableClockSkewMs="1000";'
            ),
        }

    def _add_scram_users(self):
        for mechanism in (admin.ScramMechanism.SCRAM_SHA_256, admin.ScramMechanism.SCRAM_SHA_512):
            info = admin.ScramCredentialInfo(mechanism, 4096)
            changes = [
                admin.UserScramCredentialUpsertion(user, info, PASSWORD.encode())
                for user in self._users
            ]
            for future in self._admin.alter_user_scram_credentials(changes).values():
                future.result()


def _pkcs8(key, encryption):
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(pem, pkcs8, encryption)


async def failing_runner(query):
    raise RuntimeError("No.")
