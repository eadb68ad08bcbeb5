"""Recognising passwords, tokens and keys, to keep them out of what is handed to others."""

import re
from pathlib import PurePath

MASK = "***"
_FILES = re.compile(
    r"(?i)(.*\.)?env(\.(?!py$|ya?ml$|sh$)\w+)?|\.(netrc|pypirc|npmrc|pgpass|git-credentials)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|.*\.(pem|key|p12|pfx)|kaggle\.json"
    r"|(.*[._-])?(secrets?|credentials?|passwords?|token(?!\.py)|api[_-]?keys?)(\.\w+)?"
)
_FOLDERS = {".ssh", ".aws", ".gnupg", ".kube", "secrets", ".secrets"}
_CHARACTER = r"""[^\s"'`,;<>{}$()\[\]]"""
_RANDOM = rf"(?={_CHARACTER}*\d)(?={_CHARACTER}*[a-z]){_CHARACTER}{{8,200}}"
_NOT_AN_EXAMPLE = r"(?!(?:pass(?:word)?|pwd|secret|null|none|true|false|str)\b|your|xxx|\*)"
_PASSWORD = rf"{_NOT_AN_EXAMPLE}{_CHARACTER}{{4,200}}"
_KEY = r"(?:(?:api|access|private|secret)[_-]?key|token|credential)"
_WORD = r"(?:passw(?:or)?d|secret)"


def _patterns(quote: str) -> re.Pattern[str]:
    """Each alternative has one group, which is the secret."""
    given, after_flag = rf"""["']?[ \t]*[:=][ \t]*{quote}""", r"""["']?[,\s]+(?:- )?["']?(?!-)"""
    alternatives = [
        rf"{_KEY}{given}({_RANDOM})",
        rf"{_WORD}{given}({_PASSWORD})",
        rf"--[\w-]{{0,30}}(?:{_KEY}|{_WORD}){after_flag}({_RANDOM})",
        rf"key{given}([0-9a-f]{{32,}})",
        rf"://[^/\s:@]{{1,100}}:({_PASSWORD})@",
        r"\b((?-i:AKIA[0-9A-Z]{16}|(?:hf|gh[pousr])_[A-Za-z0-9]{30,}|(?:sk|xox[abp])-[\w-]{24,}))",
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----([^-]*)",
    ]
    return re.compile("|".join(alternatives), re.IGNORECASE)


_IN_PYTHON, _ELSEWHERE = _patterns("[\"']"), _patterns("[\"']?")
"""In Python, a value without quotes is an expression."""


def is_confidential(name: str, content: bytes) -> bool:
    """Whether a file's path or its content suggests a secret."""
    path = PurePath(name)
    if _FOLDERS.intersection(path.parts) or _FILES.fullmatch(path.name):
        return True
    patterns = _IN_PYTHON if path.suffix == ".py" else _ELSEWHERE
    return bool(patterns.search(content.decode(errors="replace")))


def masked(text: str) -> str:
    def mask(found: re.Match[str]) -> str:
        start, end = found.span(found.lastindex or 0)
        return text[found.start() : start] + MASK + text[end : found.end()]

    return _ELSEWHERE.sub(mask, text)


def masked_file(content: bytes) -> bytes:
    return masked(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
