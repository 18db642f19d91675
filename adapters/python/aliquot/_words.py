"""A command line, as callers give it."""

import os
from collections.abc import Sequence

Word = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def words_of(command: Sequence[Word]) -> list[bytes]:
    example = "such as ['python', 'train.py']"
    if isinstance(command, str | bytes | os.PathLike):
        raise TypeError(f"a command is a list of words, {example}, and not {command!r}")
    words = []
    for word in command:
        if not isinstance(word, str | bytes | os.PathLike):
            raise TypeError(f"each word of a command is text or a path; use str() on {word!r}")
        words.append(os.fsencode(word))
    if not words:
        raise ValueError(f"the command is empty; give a list of words, {example}")
    return words
