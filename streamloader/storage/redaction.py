"""Forms of URLs and commands that are safe to show, and to name things after."""

import hashlib
import re
import shlex
from urllib.parse import unquote

from .naming.commands import HIDDEN, outline

_URL = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.-]*)://(?:(?P<user>[^/?#]*)@)?(?P<place>.*)", flags=re.DOTALL
)
_URL_IN_TEXT = re.compile(r"[A-Za-z][\w+.-]*://[^\s'\"<>]*")
# Outside HTTP, a question mark may also be a wildcard or part of a name.
_WEB_QUERY, _OTHER_QUERY = re.compile(r"[?#]"), re.compile(r"\?(?=[\w.-]+=)")
_SIGNATURE = re.compile(
    r"x-(amz|goog|oss)-.*|signature|expires|policy|key-pair-id|(aws|oss)accesskeyid|googleaccessid",
    flags=re.IGNORECASE,
)
_AZURE_SIGNATURE = re.compile(r"s(ig|[eprstv]|pr|ip|rt|k\w+)")
# In abfss://container@account, what looks like a login is part of the address.
_AZURE_SCHEMES, _CONTAINER = ("abfs", "abfss", "az"), re.compile(r"\$?[a-z0-9-]{3,63}")

_SECRET_LETTERS = "HubdpUEF"
_SECRET_OPTION = re.compile(
    r"header|user|cookie|token|secret|pass|pwd|key|auth|cred|bearer|data|sig"
)
_PLAIN_WORD = re.compile(r"[a-z][a-z0-9-]{0,11}|\d{1,5}|-|[|&;<>]{1,2}")
_PATH = re.compile(r"[\w@%+,./~:|-]*\.[A-Za-z]\w{0,6};?")
_LOGIN = re.compile(r"(?:[^/]*|[^/]*:.*)@")
_SLASHED_PASSWORD = re.compile(r"[^/]*//[^/@\[]*:(?!\d+/)[^/@]*/.*@")
_SECRET_IN_PATH = re.compile(
    r"""(?:^|[/\s"'<])(?:[a-z][\w+.-]+:/+(?:[^/]*@|[^?]*\?[\w.-]+=)|(?<!/)[\w.-]+:[^/]+@[\w.-]+[:/])"""
    r"""|^[^?]*\?(?:.*[&?])?[\w.-]*(?:sig|token|key|credential)[\w.-]*=|^[\s"']+pipe:""",
    flags=re.IGNORECASE | re.DOTALL,
)
_PROGRAM = re.compile(r"[\w./~-]+")
_SECRET_HEADER = re.compile(r"(?i)((?:authorization|cookie|token|api-key):).*")


def redacted(url: str) -> str:
    """`url` without user, password and query; of a command, its program and its shard."""
    if url.startswith("pipe:"):
        return "pipe:" + outline(url.removeprefix("pipe:"))
    return _parts(url)[0]


def masked(url: str) -> str:
    """`url` with each part hidden that looks like a secret. Of a command, that is only a guess."""
    if url.startswith("pipe:"):
        return "pipe:" + " ".join(_harmless_words(url.removeprefix("pipe:")))
    return _parts(url)[0]


def has_query(url: str) -> bool:
    return bool(_parts(url)[2])


def mistaken_for_path(path: str) -> str | None:
    """What can be shown of a path that looks like a URL or command with a secret; else None."""
    if not _SECRET_IN_PATH.search(path):
        return None
    return re.sub(r"(?s)(?<=pipe:).*|(?<=\?).*", HIDDEN, re.sub(r"^[^?]*@", f"{HIDDEN}@", path))


def identity(url: str) -> str:
    """A name for the file, equal for links that differ only in signatures or passwords."""
    if url.startswith("pipe:"):
        return f"pipe:{_digest(url)}"
    shown, user, query = _parts(url)
    pairs = [(pair.partition("=")[0], pair) for pair in query.split("&") if pair]
    if any(name == "sig" for name, _ in pairs):
        pairs = [pair for pair in pairs if not _AZURE_SIGNATURE.fullmatch(pair[0])]
    rest = [user.partition(":")[0], *(p for name, p in pairs if not _SIGNATURE.fullmatch(name))]
    return f"{shown} {_digest('&'.join(rest))}" if any(rest) else shown


def scrubbed(text: str, url: str) -> str:
    """Someone else's message about `url`, without the secrets that it may quote."""
    text = _URL_IN_TEXT.sub(lambda match: redacted(match[0]), text)
    text = _SECRET_HEADER.sub(rf"\1 {HIDDEN}", re.sub(r"\?[\w.-]+=\S*", "", text))
    shown = redacted(url)
    pieces = set(re.split(r"""[\s:=&?@'"]+""", f"{url} {unquote(url)}"))
    for piece in sorted(pieces, key=len, reverse=True):
        if len(piece := piece.lstrip("/")) >= 4 and piece not in shown:
            text = text.replace(piece, HIDDEN)
    return text


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def _parts(url: str) -> tuple[str, str, str]:
    """What can be shown, the user information and the query."""
    match = _URL.fullmatch(url)
    if not match:
        return url, "", ""
    place, kind, user = match["place"], match["scheme"].lower(), match["user"] or ""
    if kind in _AZURE_SCHEMES and _CONTAINER.fullmatch(user):
        place, user = f"{user}@{place}", ""
    mark = (_WEB_QUERY if kind in ("http", "https") else _OTHER_QUERY).search(place)
    end = mark.start() if mark and kind not in ("s3", "hf", "file") else len(place)
    query = place[end:].partition("#")[0].removeprefix("?")
    return f"{match['scheme']}://{place[:end]}", user, query


def _harmless_words(command: str) -> list[str]:
    """A command's words, each hidden unless its form is known: a secret can look like any."""
    try:
        words = shlex.split(command)
    except ValueError:
        return [HIDDEN]
    kept = []
    secret_follows, is_program = False, True
    for word in words:
        is_secret, secret_follows = secret_follows, False
        name, equals, _ = word.partition("=")
        if is_secret and not re.fullmatch(r"--[a-z-]+|-", word):
            shown = HIDDEN
        elif equals and re.fullmatch(r"[\w-]+", name):
            shown = f"{name}={HIDDEN}"
        elif re.fullmatch(r"--[\w-]+", word):
            shown = word
            secret_follows = bool(_SECRET_OPTION.search(word)) and not word.startswith("--no-")
        elif letters := re.match(f"-[^-{_SECRET_LETTERS}]{{0,5}}[{_SECRET_LETTERS}]?", word):
            secret_follows = letters[0] == word and word[-1] in _SECRET_LETTERS
            shown = word if letters[0] == word else word[:2] + HIDDEN
        elif _URL_IN_TEXT.fullmatch(word):
            shown = HIDDEN if _SLASHED_PASSWORD.match(word) else redacted(word).partition("?")[0]
        elif login := _LOGIN.match(word):
            place = word[login.end() :]
            shown = f"{HIDDEN}@{place}" if _PATH.fullmatch(place) and "@" not in place else HIDDEN
        else:
            harmless = (_PLAIN_WORD, _PATH, _PROGRAM) if is_program else (_PLAIN_WORD, _PATH)
            shown = word if any(form.fullmatch(word) for form in harmless) else HIDDEN
        is_program = word in ("|", "&&", "||", ";") or (is_program and bool(equals))
        kept.append(shown)
    return kept
