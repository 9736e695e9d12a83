"""Stored events, turned back into what the tutor sent."""

from features.contract.events import CONTRACT, EventDict

AS_SENT = """
* REPLACE (strftime(time, '%Y-%m-%dT%H:%M:%S.%fZ') AS time, context::JSON AS context, attributes::JSON AS attributes,
           if(credit > 0 AND credit < 1, to_json(credit), to_json(correct)) AS correct),
default_action AS "default"
"""
"""The columns of an events table, in the contract's form. Pass each row's `to_json` to `stored_event`."""


def stored_event(row_as_json: str) -> EventDict:
    return CONTRACT.validate_json(row_as_json)
