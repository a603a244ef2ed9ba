"""The files and URLs that the engine is measured on."""

import random
import re
import tarfile
from pathlib import Path

ORIGIN = "https://www.example.com"

_WORDS = re.findall(
    r"\w+",
    "news shop products category blog article search user images static help about account cart"
    " video tag archive en de api page item docs forum media sports travel reviews",
)
_RULE = re.compile(rb"(?im)^(?:dis)?allow:[ \t]*(/[!-\"$-~]*)")


def load(folder: Path) -> list[bytes]:
    bodies = []
    for path in sorted(folder.rglob("*")):
        if ".tar" in path.suffixes:
            with tarfile.open(path) as archive:
                members = (archive.extractfile(member) for member in archive)
                bodies += [member.read() for member in members if member]
        elif path.is_file() and path.suffix != ".md":
            bodies.append(path.read_bytes())
    return bodies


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
