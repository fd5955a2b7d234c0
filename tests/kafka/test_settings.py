import json
import time

import pytest
import trustme
from pydantic import ValidationError

from evalstream.errors import ConfigError, EvalstreamError
from evalstream.kafka.client.auth import client_config
from evalstream.kafka.client.tokens import fetch_token
from evalstream.kafka.settings import KafkaConfig, SaslConfig
from evalstream.worker.credentials import faust_credentials
from tests.support.secured import jwt

SECRET = "hunter2"
OAUTH = {"mechanism": "oauthbearer"}


@pytest.mark.parametrize(
    ("given", "kept"),
    [("a", "a:9092"), (" a:1 , [::1]:2", "a:1,[::1]:2"), (["a:1", "b_c.d:2"], "a:1,b_c.d:2")],
)
def test_servers_are_spelt_one_way(given, kept):
    assert KafkaConfig(bootstrap_servers=given).bootstrap_servers == kept


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"bootstrap_servers": ""}, "host:port"),
        ({"bootstrap_servers": f"kafka://me:{SECRET}@a:1"}, "no scheme"),
        ({"bootstrap_servers": "a:70000"}, "host:port"),
        ({"tls": {"cert_file": "a"}}, "go together"),
        ({"sasl": {"password": SECRET}}, "PLAIN needs username"),
        ({"sasl": {"username": "u"}}, "exactly one of password, password_file"),
        ({"sasl": {"username": "u", "password": SECRET, "password_file": "f"}}, "exactly one"),
        ({"sasl": {"username": "u", "password": "p", "token": SECRET}}, "token can't be used"),
        ({"sasl": OAUTH}, "exactly one of token, token_file, token_url"),
        ({"sasl": OAUTH | {"token_url": "https://a"}}, "token_url needs client_id"),
        ({"sasl": OAUTH | {"token_url": f"https://me:{SECRET}@a"}}, "no credentials"),
        ({"sasl": OAUTH | {"token": SECRET, "extensions": {"a b": "c"}}}, "extensions"),
    ],
)
def test_a_wrong_setting_is_explained_without_its_secret(settings, cause):
    with pytest.raises(ValidationError, match=cause) as caught:
        KafkaConfig(**settings)
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    ("tls", "on"), [(True, True), ({}, True), ("True", True), ("false", False)]
)
def test_tls_can_be_a_switch(tls, on):
    assert client_config(KafkaConfig(tls=tls))["security.protocol"] == (
        "ssl" if on else "plaintext"
    )
    assert (faust_credentials(KafkaConfig(tls=tls)) is not None) == on


@pytest.mark.parametrize("sasl", [{"username": "u", "password": SECRET}, OAUTH | {"token": SECRET}])
def test_secrets_stay_out_of_repr_and_dumps(sasl):
    kafka = KafkaConfig(tls={"key_password": SECRET}, sasl=sasl)
    token = fetch_token(SaslConfig(**OAUTH, token=SECRET))
    assert SECRET not in f"{kafka!r}{kafka.model_dump_json()}{faust_credentials(kafka)!r}{token!r}"


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b"\n", "empty"), (b"\xff", "UTF-8")]
)
def test_an_unusable_secret_file_is_named(tmp_path, content, cause):
    path = tmp_path / "secret"
    if content:
        path.write_bytes(content)
    with pytest.raises(ConfigError, match=f"{path}: .*{cause}"):
        client_config(KafkaConfig(sasl={"username": "u", "password_file": path}))


@pytest.mark.parametrize("build", [client_config, faust_credentials])
def test_an_unusable_certificate_file_is_named(tmp_path, build):
    authority, cert, key = trustme.CA(), tmp_path / "cert", tmp_path / "key"
    authority.issue_cert("a.test").cert_chain_pems[0].write_to_path(cert)
    authority.issue_cert("b.test").private_key_pem.write_to_path(key)
    for tls, cause in [
        ({"ca_file": tmp_path / "absent"}, "ca_file .*absent: No such file"),
        ({"ca_file": key}, "holds no PEM certificate"),
        ({"cert_file": cert, "key_file": key}, "belong together"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            build(KafkaConfig(tls=tls))


def test_a_token_lasts_as_long_as_it_says_and_a_spent_or_odd_one_is_refused():
    assert fetch_token(SaslConfig(**OAUTH, token=jwt("u", 9000))).expires > time.time() + 8000
    with pytest.raises(EvalstreamError, match="has expired"):
        fetch_token(SaslConfig(**OAUTH, token=jwt("u", -1)))
    with pytest.raises(ConfigError, match="not a bearer token"):
        fetch_token(SaslConfig(**OAUTH, token=json.dumps({"access_token": SECRET})))
