"""The files and URLs that the engine is measured on."""

import random
import re
import tarfile
from pathlib import Path

from scrapy_rep.protocol import limits

ORIGIN = "https://www.example.com"

_WORDS = re.findall(
    r"\w+",
    "news shop products category blog article search user images static help about account cart"
    " video tag archive en de api page item docs forum media sports travel reviews",
)
_RULE = re.compile(rb"(?im)^(?:dis)?allow:[ \t]*(/[!-\"$-~]*)")


def load_sets(folder: Path) -> dict[str, list[bytes]]:
    """The files of each archive, and the loose ones."""
    sets: dict[str, list[bytes]] = {}
    for path in sorted(folder.rglob("*")):
        if ".tar" in path.suffixes:
            with tarfile.open(path) as archive:
                members = (archive.extractfile(member) for member in archive)
                sets.setdefault(path.name, []).extend(member.read() for member in members if member)
        elif path.is_file() and path.suffix != ".md":
            sets.setdefault("loose files", []).append(path.read_bytes())
    return sets


def load(folder: Path) -> list[bytes]:
    return [body for bodies in load_sets(folder).values() for body in bodies]


def _path(rng: random.Random, depth: int) -> str:
    return "".join(f"/{rng.choice(_WORDS)}" for _ in range(depth))


def plain_file(rules: int, seed: int = 0) -> bytes:
    rng = random.Random(seed)
    lines = [f"Disallow: {_path(rng, 2)}-{number}/" for number in range(rules)]
    return "\n".join(["User-agent: *", *lines, ""]).encode()


def generate(count: int = 1000) -> list[bytes]:
    """Files shaped like real ones: most are short, and some have wildcards or more groups."""
    rng = random.Random(1)
    bodies = []
    for _ in range(count):
        lines = []
        for agent in ["*", *(f"Bot{n}" for n in range(int(rng.expovariate(0.3))))]:
            lines.append(f"User-agent: {agent}")
            for _ in range(1 + int(rng.lognormvariate(2.3 if agent == "*" else 0, 1.3))):
                wild = rng.choice(["/*?sort=", "/*.pdf$", "/*/print"]) * (rng.random() < 0.13)
                field = "Allow" if rng.random() < 0.07 else "Disallow"
                lines.append(f"{field}: {_path(rng, rng.randint(not wild, 3))}{wild}")
        bodies.append("\n".join([*lines, f"Sitemap: {ORIGIN}/sitemap.xml", ""]).encode())
    return bodies


def urls(body: bytes, count: int, rng: random.Random) -> list[str]:
    """Distinct URLs. A quarter come from the file's rules; of the rest, 25% have a query."""
    rules = [rule.decode() for rule in _RULE.findall(body)]
    made = []
    for number in range(count):
        unique = f"{rng.choice(_WORDS)}-{rng.getrandbits(40)}"
        if rules and number % 4 == 0:
            rule = rng.choice(rules)
            path = rule.removesuffix("$").replace("*", unique)
            path += "" if "*" in rule else unique
        else:
            path = f"{_path(rng, rng.randint(1, 3))}/{unique}{rng.choice(['', '/', '.html'])}"
            if rng.random() < 0.25:
                path += rng.choice(["?page=2", "?id=17&sort=new", "?q=caf%C3%A9+bar", "?to=%2Fa"])
        made.append(ORIGIN + path)
    return made


def _lines(form: str, count: int = 1 << 20, top: str = "User-agent: *\n") -> bytes:
    """*count* lines of one form, or as many as fit in 2 MiB."""
    lines, size = [top.encode()], len(top.encode())
    for number in range(count):
        line = form.format(n=number, a="a" * (number % 150)).encode() + b"\n"
        if (size := size + len(line)) > 2 << 20:
            break
        lines.append(line)
    return b"".join(lines)


# Letter case, a query and a parameter to remove each double the work of a check.
LONG_URL = f"{ORIGIN}/?s=1&" + ("a" * 999 + "/".join(f"{n:x}" for n in range(900)))[:1969] + "Z"
_TOP = "User-agent: *\nClean-param: s\n"
_LAST = b"Allow: /\n"


def oversize() -> dict[str, bytes]:
    """2 MiB of each kind of line that costs a reader more than its size."""
    forms = {
        "one-rule groups": "User-agent:*\nAllow:/q{n:x}",
        "groups by name": "User-agent:b{n:x}\nDisallow:/",
        "Clean-param": "Clean-param: s /*a{n:x}",
        "*%2F rules": "Disallow:/*%2F{n:x}",
        "short rules": "Allow:/{n:x}",
        "marks": "Noindex:/*{n:x}",
        "signals": "Content-Signal:/{n:x} search=no",
        "sitemaps": "Sitemap:{n:x}",
        "pace lines": "Request-rate:1/{n} 0000-2359",
        "escapes": "Disallow:/{n:x}" + "Éa" * 50,
        "lists of names": "User-agent:" + ",".join(f"a{{n}}.{n}" for n in range(500)),
        "bad lines": "\x1b",
        "paragraphs": "<p>Allow:/{n:x}",
        "blank lines": "",
    }
    return {name: _lines(form) for name, form in forms.items()}


def at_the_limits() -> dict[str, bytes]:
    """The most of each kind that a crawl still reads."""
    lines, groups = limits.MAX_LINES.most - 30, limits.MAX_GROUPS.most - 20
    special, wild = limits.MAX_SPECIAL_LINES.most - 20, limits.MAX_WILDCARDS_A_URL.most - 20
    other = limits.MAX_OTHER_TEXT.most - 500
    top = "".join(f"User-agent: b{n}\n" for n in range(8)) + _TOP
    made = {
        "plain rules": _lines("Disallow:/Q{n:x}$", lines, top),
        "groups": _lines("User-agent:*\nAllow:/*a{n:x}q\nAllow:/", groups, _TOP),
        "*%2F rules": _lines("Disallow:/*%2F{n:x}q", wild // 2, top),
        "slow searches": _lines("Disallow:/*{a}b{n:x}a", wild, top),
        "near misses": _lines("Disallow:/" + "*a" * 49 + "*q{n:x}", wild // 50, top),
        "wildcard rules": _lines("Disallow:/Q{n:x}/*ÉaÉaÉ", special, top),
        "Clean-param": _lines("Clean-param:s /*%2F{n:x}?", wild // 2, top),
        "signals": _lines("Content-Usage:*{n:x}q search=n,train-ai=n,ai-input=n", wild, top),
        "pace lines": _lines("Request-rate:1/{n} 0000-2359", other // 28, top),
        "sitemaps": _lines("Sitemap:{n:x}", limits.MAX_SITEMAPS.most),
        "lists of names": _lines("User-agent:" + "{n:x}.a,{n:x}.b," * 9 + "*", other // 120),
        "bad lines": _lines("\x1b", lines),
        "paragraphs": _lines("<p>Disallow:/Q{n:x}", lines, "<p>User-agent: *\n"),
    }
    made["all at once"] = (
        _lines("User-agent:*\nAllow:/*a{n:x}q", groups, "\ufeff\ufeff" + _TOP)
        + _lines("Disallow:/*%2F{n:x}q", (wild - groups) // 2, top)
        + _lines("Disallow:/Q{n:x}/*ÉaÉ", special - wild, "")
        + _lines("Disallow:/Q{n:x}$", lines - 2 * groups - special, "")
    )
    return {name: body + _LAST for name, body in made.items()}
