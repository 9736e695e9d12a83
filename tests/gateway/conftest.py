from contextlib import closing

import pytest

from tests.gateway.calls import OTHER_SECRET, RESEARCHER_SECRET, SECRET, start_gateway
from tests.site import Site


@pytest.fixture(scope="package")
def school(broker, tmp_path_factory):
    """A site with a worker and a sink. Tests keep apart by student."""
    with closing(Site(broker, tmp_path_factory.mktemp("school"))) as site:
        site.serve()
        yield site


@pytest.fixture(scope="package")
def gateway(school):
    """A local gateway with no tokens."""
    return start_gateway(
        school, TUTORLOOP_GATEWAY_TIMEOUT_S="30", TUTORLOOP_ALLOWED_ORIGINS="https://Tutor.example:443/"
    )


@pytest.fixture(scope="package")
def guarded(school):
    return start_gateway(
        school,
        TUTORLOOP_GATEWAY_TIMEOUT_S="30",
        TUTORLOOP_TUTOR_TOKENS=f"algebra:{SECRET}, logic:{OTHER_SECRET}",
        TUTORLOOP_RESEARCHER_TOKENS=f"algebra:{RESEARCHER_SECRET}",
        TUTORLOOP_ALLOWED_ORIGINS="https://tutor.example",
    )
