"""REP_BLOCKLIST's file, as people save it."""

import pytest

from scrapy_rep.blocking import read_blocklist
from scrapy_rep.policy import blocklist as limits
from scrapy_rep.policy.targets import host_of


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "list.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_blocklist(str(path))

    return read


def line_for(blocklist, url):
    verdict = blocklist.verdict(host_of(url), url)
    return verdict and verdict.line


@pytest.mark.parametrize(
    "written",
    [
        *("example.com", "EXAMPLE.Com", "https://example.com", "HTTP://example.com/"),
        *("example.com/", "example.com.", "  example.com\t# the owner wrote", "*.example.com"),
        *(".example.com", "\ufeffexample.com", "example.com/*"),
    ],
)
def test_a_host_covers_its_subdomains_however_it_is_written(read, written):
    blocklist = read(f"# sites\n\n{written}\n")
    urls = ["https://example.com", "http://www.Example.com.:8080/a?b", "https://notexample.com/"]
    assert [line_for(blocklist, url) for url in urls] == [3, 3, None]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_line_ends_and_international_names(read, encoding, line_end):
    blocklist = read(line_end.join(["Bücher.example", "xn--caf-dma.example"]).encode(encoding))
    urls = ["https://xn--bcher-kva.example/", "https://www.café.example/"]
    assert [line_for(blocklist, url) for url in urls] == [1, 2]


@pytest.mark.parametrize(
    ("url", "line"),
    [
        ("https://a.example/shop/", 1),
        ("http://a.example:81/x/../shop/1", 1),
        ("https://a.example/shop", None),
        ("https://www.a.example/shop/", None),
        ("https://a.example/caf%C3%A9?x", 2),
        ("http://b.example:8080/any", 3),
        ("http://b.example/any", None),
        ("https://c.example/", 4),
        ("http://[::1]:5/", 5),
        ("http://d.example/?id=12", 6),
    ],
)
def test_url_prefixes(read, url, line):
    entries = "https://a.example/shop/ a.example/café b.example:8080 https://c.example:443/ [::1]"
    assert line_for(read("\n".join([*entries.split(), "d.example?id=1"])), url) == line


@pytest.mark.parametrize(
    "line",
    [
        *("two words", "a.example,b.example", "ftp://a.example", "me@a.example", "/admin/"),
        *("a.*.example", "a.example/*/x", "0.0.0.0 a.example", "https://", "-a.example"),
    ],
)
def test_a_line_that_is_no_entry_is_named(read, line):
    with pytest.raises(ValueError, match=r"REP_BLOCKLIST.*line 2 is neither a host nor a URL"):
        read(f"good.example\n{line}\n")


def test_every_line_of_a_long_list_is_found(read):
    blocklist = read("".join(f"h{number}.example\n" for number in range(1, 20_001)))
    assert all(line_for(blocklist, f"http://h{n}.example/") == n for n in range(1, 20_001))
    assert line_for(blocklist, "http://h0.example/") is None


def test_a_list_over_the_limit_is_refused(read):
    with pytest.raises(ValueError, match="over 4,000,000 lines"):
        read("\n" * (limits.MAX_LINES + 1))
