"""What happens to rows on their way into the warehouse."""

import polars as pl

from features.home import Home
from features.identity import is_personal, pseudonym


def protect(frame: pl.DataFrame, home: Home) -> pl.DataFrame:
    """Replace e-mail addresses and names used as ids by their pseudonyms."""
    if "student" not in frame:
        return frame
    personal = [student for student in frame["student"].unique().drop_nulls() if is_personal(student)]
    if not personal:
        return frame
    key = home.key()
    return frame.with_columns(pl.col("student").replace({student: pseudonym(student, key) for student in personal}))
