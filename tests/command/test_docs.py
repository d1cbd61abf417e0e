"""The manual against the program: its commands, its links and what it shows as output."""
import re
import shlex
import shutil

import pytest

from harness import EXAMPLE, ROOT, commands, vmdiag
from whole_node import whole_node

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/*.md")]
EXAMPLES = ROOT / "examples/slow-vms"
LAUNCH = {"-N", "--hosts", "--hostfile"}


def shown_commands():
    """Each vmdiag command in a code block of the manual or among the examples of --help."""
    blocks = [block for page in PAGES
              for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)]
    blocks += [vmdiag(name, "--help").out.partition("\nExamples\n")[2] for name in commands()]
    for line in "\n".join(blocks).replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^|\s)vmdiag ([a-z].*)", line):
            words = shlex.split(found[1], comments=True)
            end = [at for at, word in enumerate(words) if word in ("|", ">", "&", "&&", ";")]
            yield tuple(words[:min(end, default=None)])


@pytest.mark.parametrize("words", sorted(set(shown_commands())), ids=" ".join)
def test_a_shown_command_runs_as_far_as_it_can_here(words, tmp_path):
    """It is run if it only reads what is here, and else its launch line or its options tried."""
    own = words[:words.index("--")] if "--" in words else words
    parsed = vmdiag(*own, "--help")
    assert parsed.status == 0, parsed.err
    folder = shutil.copytree(EXAMPLES, tmp_path / "work")
    files = [word for before, word in zip(own, own[1:])
             if before != "-o" and re.search(r"\.(json|xml|txt|log|gz)$|/|^-$|^[A-Z]+$", word)]
    if not all((folder / file).exists() for file in files) or words[0] == "watch":
        return
    if LAUNCH & set(own) or any(word.startswith("-N") for word in own):
        run = vmdiag(*own, "--dry-run", *words[len(own):], cwd=folder)
        assert run.status == 0, run.err
    elif words[0] in ("diagnose", "explain", "capture", "health", "binding"):
        run = vmdiag(*words, cwd=folder, env=whole_node(tmp_path))
        assert run.status in (0, 1), run.err


@pytest.mark.parametrize("options, alarms", [
    ([], ["unexplained-loss"]),
    (["--before", "before.txt", "--after", "after.txt"],
     ["nic-pcie-stalled", "nic-pausing-network", "unexplained-loss"])])
def test_the_worked_case_goes_as_told(options, alarms):
    assert vmdiag("diagnose", "--json", "--vm", "vm", *options, cwd=EXAMPLES).alarms == alarms


def test_the_readmes_verdict_is_the_programs():
    shown = re.search(r"```text\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    assert "Verdict" in shown and shown in vmdiag(*EXAMPLE).out


def test_the_list_of_findings_is_current(tmp_path):
    vmdiag("explain", "--verbose", "-o", tmp_path / "findings.md")
    assert (tmp_path / "findings.md").read_text() == (ROOT / "docs/findings.md").read_text(), \
        "run scripts/update-docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"(?<!\\)\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
