"""The error for faults that the user can mend."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class UserError(Exception):
    """Bad input or set-up. The message says where, what and what to do next; it is shown without a traceback."""


def describe(error: "ValidationError", *, skip: int = 0) -> str:
    """The first few problems as `key: cause`, leaving out the first `skip` parts of each key and the input itself."""
    problems = []
    for problem in error.errors(include_url=False, include_input=False)[:5]:
        key = ".".join(str(part)[:100] for part in problem["loc"][skip:])
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            cause = "no such setting; check its spelling or remove it"
        elif problem["type"] == "union_tag_not_found":
            key, cause = "type", "Field required"
        elif problem["type"] == "string_pattern_mismatch" and key == "study":
            cause = "use lower-case letters, digits, - and _"
        elif problem["type"] == "string_pattern_mismatch" and key.endswith("[key]"):
            cause = "a key cannot hold =; send the part after it as the value"
        problems.append(f"{key}: {cause}" if key else cause)
    return "; ".join(problems)
