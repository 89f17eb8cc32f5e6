"""A transcript as a model's tokens, such that the tokens of the text so far owe nothing to what follows."""

from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import regex

from boldcast.errors import InputError
from boldcast.study.words import Words

Token = tuple[int, int, int]  # its id, its first character, and the one after its last

OVERLAP = 16  # tokens that are encoded again before a border, to find where two encodings agree
UNBROKEN = regex.compile(r"(?r)[\w--\p{Han}]*$", regex.V1)  # what WordPiece takes for one word


class Tokens:
    """A transcript's tokens, from which those of any beginning of the text are found without encoding it again."""

    def __init__(self, tokenizer: Any, words: Words) -> None:
        pieces = _within_longest_word(tokenizer, words).pieces()
        self.tokenizer, self.text = tokenizer, "".join(pieces)
        self.borders = list(accumulate(map(len, pieces), initial=0))
        self.tokens = _encode(tokenizer, self.text)
        _require_known(tokenizer, self.text, self.tokens)
        self.ids = [token for token, _, _ in self.tokens]
        self.counts = [0, *np.searchsorted([end for _, _, end in self.tokens], self.borders[1:], "right").tolist()]

    def until(self, pieces: int) -> tuple[int, list[int]]:
        """Tokenize the first `pieces` alone. Return how many tokens they share with `ids`, and the ids that follow.

        Some follow only where a token of the whole text spans the border, as "don" does in "do" + "n't".
        """
        border, count = self.borders[pieces], self.counts[pieces]
        if count == len(self.tokens) or self.tokens[count][1] >= border:
            return count, []
        overlap = OVERLAP
        while overlap < count:
            known = {token: index for index, token in enumerate(self.tokens[count - overlap : count], count - overlap)}
            again = _encode(self.tokenizer, self.text[:border], self.tokens[count - overlap][1])
            for index in reversed(range(1, len(again))):
                # Two in a row, since the bytes of one character can be equal tokens in one place.
                if again[index] in known and known.get(again[index - 1]) == known[again[index]] - 1:
                    return known[again[index]] + 1, [token for token, _, _ in again[index + 1 :]]
            overlap *= 4
        again = _encode(self.tokenizer, self.text[:border])
        shared = next((index for index in range(count) if again[index : index + 1] != [self.tokens[index]]), count)
        return shared, [token for token, _, _ in again[shared:]]


def readable(tokenizer: Any, words: Words) -> Words:
    """Prepare words for a model that tokenizes them itself, and refuse them if most letters are unknown to it."""
    if not getattr(tokenizer, "is_fast", False) or all(map(str.isascii, words.text)):
        return words
    words = _within_longest_word(tokenizer, words)
    text = "".join(words.pieces())
    _require_known(tokenizer, text, _encode(tokenizer, text))
    return words


def _require_known(tokenizer: Any, text: str, tokens: list[Token]) -> None:
    unknown_id = tokenizer.unk_token_id
    unknown = {at for token, start, end in tokens if token == unknown_id for at in range(start, end)}
    letters = [text[at] for at in sorted(unknown) if text[at].isalpha()]
    if 2 * len(letters) > (total := sum(map(str.isalpha, text))):
        raise InputError(
            f"model: its vocabulary lacks {len(letters) / total:.0%} of the letters of the transcript that begins "
            f"'{text[:20]}'; choose a model of that language, or a multilingual one"
        )


def _encode(tokenizer: Any, text: str, start: int = 0) -> list[Token]:
    # A spoken "<|endoftext|>" is text, and must not reset the model.
    encoded = tokenizer(text[start:], add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True)
    spans = encoded["offset_mapping"]
    return [(token, start + a, start + b) for token, (a, b) in zip(encoded["input_ids"], spans, strict=True)]


def _within_longest_word(tokenizer: Any, words: Words) -> Words:
    """WordPiece gives up on a long stretch without spaces, as in Thai, so one is put in where it would."""
    longest = getattr(tokenizer.backend_tokenizer.model, "max_input_chars_per_word", None)
    if longest is None:
        return words
    spaces, stretch = [], ""
    for piece in words.pieces():
        spaces.append(piece[0] == " " or (bool(stretch) and len(stretch + piece) > longest))
        stretch = UNBROKEN.search(piece if spaces[-1] else stretch + piece)[0]
    return replace(words, spaces=spaces)
