"""Where running text has spaces between a transcript's pieces, and which pieces make one word."""

from collections.abc import Sequence

import regex

from boldcast.study.transcripts.transcript import Interval, Piece, is_word

# The scripts that are written without spaces between words. Korean has them.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ーｰ\p{Bopomofo}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{Yi}]"
UNSPACED_LETTER = regex.compile(UNSPACED)
WIDE_PUNCTUATION = regex.compile(r"[\u3001-\u303f\u30fb\uff01-\uff65](?<!\w)")  # it holds its own white space
# Some transcripts time the second half of a contraction as a word of its own.
CLITIC = regex.compile(r"n['’]t|['’](s|d|m|ll|re|ve)|[.,;:!?]+", regex.I)
OPENING = regex.compile(r"[\p{Ps}\u2018¿¡$£]+")
CLOSING = regex.compile(r"[\p{Pe}”’…%.,;:!?،؛؟।]+")
# The next two match a pair of pieces with a tab between them.
ELIDED = r"^\W*(?:[cdjlmnst]|\w*qu|aujourd|un|(?:d[ae]|ne|su|a|que)ll)"  # in French and Italian
ELISION = regex.compile(rf"{ELIDED}['’]\t[aeiouyhàâéèêîïôùûœ]", regex.I)
BROKEN_WORD = regex.compile(rf"(?i:(?:{ELIDED}|^o)\t['’]|n\t['’]t\b)|\w\t-\p{{Ll}}|\d\t[.,:]\d")
SPOKEN = regex.compile(r"[\p{L}\p{N}\p{Sc}&%=°]")
PAUSE = regex.compile(r"[—–…]|--|\.\.")
# What lies between two words: the first one's punctuation, a space, and the second one's.
GAP = regex.compile(r"(.*)( )(.*)|([^\p{Ps}\p{Pi}]*)()(.*)")


def with_text(pieces: Sequence[Piece], text: str) -> list[Piece] | None:
    """Give the pieces the spacing, case and punctuation of their running text. Return None if it has other words."""
    written, at, previous = list(pieces), 0, None
    text = text[:1].isspace() * " " + " ".join(text.split())
    for index, piece in enumerate(pieces):
        if (start := _find(piece.text, text, at)) is None:
            if is_word(piece.text):
                return None
            continue
        gap, at = text[at:start], start + len(piece.text)
        spaced: bool | None
        if previous is None:
            spaced, opening = gap.startswith(" ") or piece.spaced or None, gap.lstrip()
        else:
            closing, space, opening = (part for part in GAP.fullmatch(gap).groups() if part is not None)
            written[previous], spaced = _followed_by(written[previous], closing), bool(space)
        opening = opening if is_word(piece.text) else ""
        written[index], previous = Piece(piece.onset, piece.offset, opening + text[start:at], spaced, True), index
    if previous is None or any(map(str.isalnum, text[at:])):
        return None
    written[previous] = _followed_by(written[previous], text[at:])
    return written


def _find(word: str, text: str, at: int) -> int | None:
    """Return where the word starts, if only spaces and punctuation lie between `at` and it."""
    for start in range(at, len(text) if word else 0):
        if text[start : start + len(word)].lower() == word.lower():
            return start
        if text[start].isalnum():
            break
    return None


def _followed_by(piece: Piece, punctuation: str) -> Piece:
    return piece._replace(text=piece.text + punctuation) if punctuation and piece.is_text else piece


def plain_spaces(texts: Sequence[str]) -> list[bool]:
    """Return whether a space precedes each piece in English, where only clitics and punctuation have none."""
    return [bool(index) and not CLITIC.fullmatch(text) for index, text in enumerate(texts)]


def spaces_before(pieces: Sequence[Piece]) -> list[bool]:
    """Return whether a space precedes each piece, as its file says or else as its script is written.

    The answer for a piece never depends on a later one, so no future text leaks into a feature.
    """
    spaces = []
    unspaced_lead = 0  # how many more of the pieces so far are in a script without spaces than in one with them
    left, opens, quoting = "", True, False
    for piece in pieces:
        right = piece.text
        if not right.isascii() and UNSPACED_LETTER.search(right):
            unspaced_lead += 1
        else:
            unspaced_lead -= any(map(str.isalpha, right))
        is_quote = right in ('"', "“")  # each may open or close
        if piece.spaced is not None:
            spaces.append(piece.spaced and bool(left))
        else:
            spaces.append(not (opens or (is_quote and quoting) or _are_joined(left, right, unspaced_lead >= 0)))
        opens = not quoting if is_quote else not right[0].isalnum() and bool(OPENING.fullmatch(right))
        quoting ^= sum(map(right.count, '"“”„')) % 2 == 1
        left = right
    return spaces


def _are_joined(left: str, right: str, mostly_unspaced: bool) -> bool:
    if left.isascii() and right.isascii() and left[-1].isalpha() and right.isalpha():  # the common case
        return False
    pair = f"{left}\t{right}"
    if CLITIC.fullmatch(right) or CLOSING.fullmatch(right) or ELISION.search(pair) or BROKEN_WORD.search(pair):
        return True
    unspaced = [bool(UNSPACED_LETTER.match(side)) for side in _facing_letters(left, right)]
    return all(unspaced) or (any(unspaced) and mostly_unspaced) or bool(WIDE_PUNCTUATION.search(left[-1] + right[0]))


def _facing_letters(left: str, right: str) -> tuple[str, str]:
    return next(filter(str.isalnum, reversed(left)), ""), next(filter(str.isalnum, right), "")


def whole_words(pieces: Sequence[Piece], spaces: Sequence[bool]) -> list[Interval]:
    """Join the pieces into whole words with their times. Punctuation by itself is not a word."""
    words: list[Interval] = []
    between, has_space = "", True  # since the last word
    for piece, spaced in zip(pieces, spaces, strict=True):
        has_space |= spaced
        if not (piece.text.isalnum() or SPOKEN.search(piece.text)):
            between += piece.text
            continue
        if not has_space and _continues(words[-1][2] + between, piece):
            onset, offset, text = words[-1]
            words[-1] = (onset, max(offset, piece.offset), text + between + piece.text)
        else:
            words.append(piece[:3])
        between, has_space = "", False
    return words


def _continues(word: str, piece: Piece) -> bool:
    """Return whether a piece is part of the word before it. An aligner's "n't" or a Chinese character is not."""
    if any(map(UNSPACED_LETTER.match, _facing_letters(word, piece.text))):
        return False
    if piece.spaced is None:
        return bool(BROKEN_WORD.search(f"{word}\t{piece.text}"))
    border = word[-2:] + piece.text[:2]
    return not (PAUSE.search(border) or WIDE_PUNCTUATION.search(word[-1]))
