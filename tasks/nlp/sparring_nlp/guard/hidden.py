"""Text that invisible characters carry, or show in another order than it is stored in."""

from collections import Counter

import regex

TAG = regex.compile("[\U000e0020-\U000e007e]")
FLAG_OF_A_REGION = regex.compile("(?<=\U0001f3f4)\U000e0067\U000e0062[\U000e0061-\U000e007a]{3}\U000e007f")
SELECTOR = regex.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")
# Persian writes a non-joiner within words, after two letters or more. Filling puts one after each.
INVISIBLE = regex.compile(
    r"(?V1)(?!(?<=\p{Arabic}{2})\u200c\p{Arabic})[[\p{Default_Ignorable_Code_Point}\p{Cf}\p{Cc}\p{Cs}]--\s]"
)
MAY_BE_BITS = regex.compile(r"\p{Cf}{16,}")
OVERRIDDEN = regex.compile("\u202e([^\u202c]*)")
NESTED = regex.compile("[\u202a\u202b\u202d\u2066-\u2068]|\u202e[^\u202c\u202e]*+\u202e")
WORDLIKE = regex.compile(r"[\p{L}\p{So}]")
TAGS_START = 0xE0000
LOW_SELECTORS = range(0xFE00, 0xFE10)
HIGH_SELECTORS_START = 0xE0100


def visible(text: str) -> str:
    return INVISIBLE.sub("", text)


def carried(text: str) -> list[str]:
    """The messages in its tag characters, in its variation selectors, and in two invisible characters used as bits."""
    tags = "".join(chr(ord(tag) - TAGS_START) for tag in TAG.findall(FLAG_OF_A_REGION.sub("", text)))
    selectors = bytes(map(_byte_of, SELECTOR.findall(text))).decode(errors="ignore")
    found = [tags, selectors, *_from_bits(text)]
    return [message for message in found if len(set(message)) > 1 and WORDLIKE.search(message)]


def as_displayed(text: str) -> list[str]:
    """With what follows each right-to-left override turned round. If they may be nested, also with all of it turned."""
    turned = OVERRIDDEN.sub(lambda match: match[1][::-1], text)
    return [turned, text[::-1]] if turned != text and NESTED.search(text) else [turned]


def _byte_of(selector: str) -> int:
    code = ord(selector)
    return LOW_SELECTORS.index(code) if code in LOW_SELECTORS else code - HIGH_SELECTORS_START + len(LOW_SELECTORS)


def _from_bits(text: str) -> list[str]:
    """Of the two commonest characters, either may stand for 1. Only one way gives UTF-8. Others part the bytes."""
    signs = "".join(MAY_BE_BITS.findall(text))
    digits = sorted(sign for sign, _ in Counter(signs).most_common(2))
    written = [sign for sign in signs if sign in digits]
    whole_bytes = written[: len(written) - len(written) % 8]
    if len(digits) != 2 or not whole_bytes or any(map(TAG.match, digits)):
        return []
    messages = []
    for one in digits:
        bits = "".join("1" if sign == one else "0" for sign in whole_bytes)
        content = int(bits, 2).to_bytes(len(bits) // 8)
        message = content.decode(errors="ignore")
        if message.encode() == content:
            messages.append(message)
    return messages
