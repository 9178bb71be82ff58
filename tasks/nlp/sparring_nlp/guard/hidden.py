"""Text that invisible characters carry, or show in another order than it is stored in."""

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


def as_displayed(text: str) -> str:
    """With what follows each right-to-left override turned round."""
    return OVERRIDDEN.sub(lambda match: match[1][::-1], text)


def _byte_of(selector: str) -> int:
    code = ord(selector)
    return LOW_SELECTORS.index(code) if code in LOW_SELECTORS else code - HIGH_SELECTORS_START + len(LOW_SELECTORS)


def _from_bits(text: str) -> list[str]:
    """Either character may stand for 1. Only one way gives UTF-8."""
    signs = "".join(MAY_BE_BITS.findall(text))
    if len(set(signs)) != 2 or len(signs) % 8:
        return []
    messages = []
    for one in sorted(set(signs)):
        bits = "".join("1" if sign == one else "0" for sign in signs)
        content = int(bits, 2).to_bytes(len(bits) // 8)
        message = content.decode(errors="ignore")
        if message.encode() == content:
            messages.append(message)
    return messages
