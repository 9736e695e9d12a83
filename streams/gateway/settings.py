"""Settings for the gateway."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, SecretStr


class GatewaySettings(BaseModel):
    model_config = ConfigDict(frozen=True)

    tutor_tokens: SecretStr = SecretStr("")
    """`study:secret`, or several with commas."""
    researcher_tokens: SecretStr = SecretStr("")
    """The same, for callers who may also enrol and forget students."""
    allowed_origins: str = ""
    """The web pages that may call, as `https://host[:port]` with commas."""
    gateway_timeout_s: Annotated[float, Field(gt=0, le=300)] = 5
    """The longest wait for Kafka and a worker."""
    gateway_max_waiting: Annotated[int, Field(ge=1)] = 1000
    """Decisions in progress, and as many other posts, before the answer is 429."""
