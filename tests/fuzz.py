"""Fuzzes the parser and the URL normaliser with atheris: ``make fuzz``. It is not part of CI."""

import sys

import atheris

with atheris.instrument_imports(include=["scrapy_rep"]):
    from scrapy_rep import RobotsTxt
    from scrapy_rep.protocol.host import on_mirror
    from scrapy_rep.protocol.lines import FIELDS
    from scrapy_rep.protocol.lint import lint
    from scrapy_rep.protocol.page import read_page_rules
    from scrapy_rep.protocol.rules import MODES
    from scrapy_rep.protocol.text import whole_lines
    from scrapy_rep.protocol.urls import END, match_path

# Bytes that stand for whole words, so that mutations soon reach each directive.
WORDS = [f"\n{field}: " for field in FIELDS]
WORDS += ["\nUser-agent: *", "/..", "%2F", "%2e", "http://", "<pre>", "unavailable_after:", "0400-"]
WORDS += ["<p>", "<br>", "\ufeff", "\u200b", " (like ", " seconds"]


def check(data):
    body = b"".join(
        WORDS[b - 0x80].encode() if 0 <= b - 0x80 < len(WORDS) else bytes([b]) for b in data
    )
    tail, _, body = body.partition(b"\n")
    tail = tail.decode("utf-8", "surrogateescape")
    url = "http://example.com/" + tail

    path = match_path(url)
    assert path.isascii() and path.startswith("/") and path.index(END) == len(path) - 1
    assert not {".", ".."} & set(path[:-1].partition("?")[0].split("/"))
    assert match_path("HTTP://example.com/" + tail) == path  # the long way round
    match_path(tail)

    assert body.startswith(whole_lines(body))
    robots = RobotsTxt.parse(body, url="http://example.com/robots.txt")
    assert all(found.message.isprintable() for found in robots.diagnostics)
    allowed = {}
    for mode in MODES:
        rules = robots.for_agent(tail, mode, infer_case=len(data) % 2 == 0)
        allowed[mode] = rules.allowed(url)
        assert rules.explain(url).allowed == allowed[mode]
        rules.noindex(url), rules.content_signals(url), rules.pace.delay(0), rules.pace.opens_in(0)
    assert allowed["first-match"] or not allowed["cautious"]
    assert len(robots.clean(url)) <= len(url)
    if robots.host:
        on_mirror(url, robots.host)
    for finding in lint(robots):
        assert finding.message.isprintable()
        if finding.url:
            first, longest = (robots.index(finding.agent, mode) for mode in MODES[:2])
            assert first.allowed(finding.url) != longest.allowed(finding.url)
    read_page_rules([tail], [tail], ["bot"])


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
