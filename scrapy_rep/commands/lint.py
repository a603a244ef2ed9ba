"""``scrapy robots lint``: a file's faults."""

from argparse import Namespace

from scrapy.settings import Settings

from ..policy.outcome import Outcome
from ..policy.snapshot import Access, Snapshot
from ..protocol.lint import Finding, lint
from ..protocol.robots import RobotsTxt
from ..protocol.text import printable
from .output import CLEAN, FOUND, BadInput, paint, print_json
from .project import Project


def run(args: list[str], opts: Namespace, settings: Settings) -> int:
    sources = [*args, *filter(None, [opts.file])]
    if not sources:
        raise BadInput("lint needs a file or a URL")
    project = Project(settings, opts)
    targets = {
        source: project.resolve(source)[1] if "://" in source else None for source in sources
    }
    sites = [target for target in targets.values() if target]
    answers = project.fetch(sites) if sites else {}

    status = CLEAN
    for source, target in targets.items():
        answer = answers[target.origin] if target else project.read(source)
        name = f"{target.origin}/robots.txt" if target else source
        if answer.outcome is not Outcome.RULES:
            raise BadInput(f"{name}: {answer.story}")
        policy = target.policy if target else project.policy
        agent = project.targets.robot(None, policy) if opts.agent or opts.spider else None
        findings = lint(RobotsTxt.parse(answer.body), agent, target.origin if target else "")
        if (snapshot := Snapshot.of(answer)).access is Access.UNREACHABLE:
            message = f"{snapshot.story}, so a crawl treats the site as unreachable"
            findings.insert(0, Finding(1, "limit", message))
        if answer.cut_at:
            message = f"larger than REP_MAX_SIZE ({policy.max_size} bytes); the rest is not read"
            findings.append(Finding(answer.body.count(b"\n") + 1, "incomplete", message))
        for finding in findings:
            status = FOUND
            if opts.json:
                print_json({"file": name, **finding._asdict()})
            else:
                print(paint(f"{printable(name, 1000)}:{finding.line}:", "bold"), finding.message)
    return status
