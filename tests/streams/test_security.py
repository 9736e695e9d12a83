"""SASL over TLS, against a real broker."""

import ipaddress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from features.contract.errors import UserError
from streams.kafka.topics import connect
from tests.site import Site, kafka_process
from tutorloop.stack.processes import free_port

pytestmark = pytest.mark.kafka


def self_signed(folder):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=broker")
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = (
        builder.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    )
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "ca.pem").write_bytes(certificate)
    (folder / "broker.pem").write_bytes(private + certificate)


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder, (port, inner, controller) = tmp_path_factory.mktemp("secured"), (free_port() for _ in range(3))
    self_signed(folder)
    login = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_tutor="open sesame";'
    overrides = {
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "listeners": f"SASL_SSL://127.0.0.1:{port},PLAINTEXT://127.0.0.1:{inner},CONTROLLER://127.0.0.1:{controller}",
        "listener.security.protocol.map": "SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": "broker.pem",
    }
    node = kafka_process(folder, port, overrides=overrides)
    node.start()
    login = {"kafka_username": "tutor", "kafka_password": "open sesame", "kafka_ca_file": folder / "ca.pem"}
    site = Site(f"127.0.0.1:{port}", folder / "home", **login)
    try:
        node.wait_until_ready()
        yield site
    finally:
        site.close()
        node.stop(grace_s=0)


async def test_the_whole_path_works_over_sasl_and_tls(secured):
    secured.serve()
    async with secured.link() as link:
        (reply,) = await link.ask([{"id": "1", "student": "ann", "time": 1.8e9, "type": "decision_request"}])
        await link.settled()
    assert secured.sql("SELECT action FROM decisions") == [(reply["action"],)]


@pytest.mark.parametrize("wrong", [{"kafka_username": "nobody"}, {"kafka_ca_file": None}])
async def test_a_wrong_login_or_an_untrusted_certificate_is_refused(secured, wrong):
    with pytest.raises(UserError, match="cannot reach Kafka"):
        await connect(secured.kafka.model_copy(update=wrong))
