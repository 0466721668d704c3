"""Text as people's editors save it, and as their programs send it."""

import codecs
import json


def decode(data: bytes) -> str:
    """Read UTF-8, UTF-16 or UTF-32, with or without a BOM and with any line ending."""
    try:
        # JSON's sniffing suits any text that begins with ASCII characters.
        text = codecs.decode(data, json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def whole_characters(text: str) -> str:
    """JavaScript may cut a character in half, and strict readers of JSON refuse the halves."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
