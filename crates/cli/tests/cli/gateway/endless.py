"""Keeps schemathesis from waiting for ever: a follower that it starts asks for no records."""

import schemathesis


@schemathesis.hook
def before_call(context, case, kwargs):
    if isinstance(case.query, dict) and "true" in str(case.query.get("follow")).lower():
        case.query["count"] = 0
