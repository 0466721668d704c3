"""What is kept of a query that is learned from: its plain words, and nothing like a secret."""

import re

from supervisor.runtime.redaction import MASK

MOST_CHARACTERS = 300
_LONGEST_WORD = 20
_PUNCTUATION = "\"'`()[]{}<>.,;:!?*\u2018\u2019\u201c\u201d\u3001\u3002\uff01\uff0c\uff1f"
_LABELLED_SECRET = re.compile(
    r"""(?ix) ( pass(?:word|wd|phrase) | bearer | (?:secret|token|key|pin) (?=["']?\s*[:=]|\sis\s) )
    ["']? (?:\s*[:=]\s* | \s+(?:is\s+)?) (?:"[^"]*" | '[^']*' | \S+)"""
)
# A word has letters, with at most two joints, as in `create_pull_request`. `s3` and `k8s` count.
_PLAIN_WORD = re.compile(r"[^\W\d_]+(?:[-_'\u2019][^\W\d_]+){0,2}|(?=.{2,4}$)[A-Za-z]+\d[a-z]*")
_CASE_CHANGE = re.compile("[a-z][A-Z]")


def plain_words(query: str) -> str:
    """`query` in lower case, without numbers, addresses, paths, keys and labelled passwords."""
    parts = _LABELLED_SECRET.sub(r"\1", query.replace(MASK, " ")).split()
    words = (part.strip(_PUNCTUATION) for part in parts)
    return " ".join(filter(_is_plain, words)).lower()[:MOST_CHARACTERS]


def _is_plain(word: str) -> bool:
    if not word.isascii():  # Some scripts put no space between words, and marks within them.
        return not re.search(r"[\d@/\\=:]", word)
    return (
        len(word) <= _LONGEST_WORD
        and _PLAIN_WORD.fullmatch(word) is not None
        and len(_CASE_CHANGE.findall(word)) <= 2
    )
