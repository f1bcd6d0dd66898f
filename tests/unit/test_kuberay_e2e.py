"""The runner of KubeRay's suites reaches every case and judges it rightly. Go's program is a stand-in here."""

import re

import pytest

from tests.kuberay_e2e import expected, go_tests
from tests.kuberay_e2e.cases import run_cases
from tests.kuberay_e2e.expected import Difference
from tests.kuberay_e2e.results import Results

TEST = "e2e/TestA"


class Go:
    """One test whose subtests PASS, FAIL, SKIP, CRASH or are INTERRUPTED. As in KubeRay, a failure ends the parent."""

    def __init__(self, folder, subtests, parent="PASS"):
        self.results, self.subtests, self.parent = Results(folder), subtests, parent
        self.ran = []

    async def run(self, name=TEST):
        await run_cases(name, self.results, "abc1234", self._attempt)
        return self.verdicts(name)

    def verdicts(self, name=TEST):
        return {each.name.rpartition("/")[2]: self.results.verdict(each) for each in self.results.cases([name])}

    async def _attempt(self, _, flags, folder):
        run, skip = (flag.partition("=")[2].replace("$/^", "/") for flag in flags)
        lines, parent = ["\x16=== RUN   TestA"], self.parent
        for subtest, word in self.subtests.items():
            name = f"TestA/{subtest}"
            if (skip and re.match(skip, name)) or not (re.match(run, name) or re.match(run, "TestA")):
                continue
            self.ran.append(subtest)
            lines.append(f"\x16=== RUN   {name}")
            if word == "INTERRUPTED":
                (folder / "output.log").write_text("\n".join(lines))
                raise InterruptedError
            if word != "CRASH":
                lines += ["    a_test.go:12: ", f"\x16--- {word}: {name} (1.50s)"]
            if word in ("FAIL", "CRASH"):
                parent = word
                break
        if parent != "CRASH":
            lines.append(f"\x16--- {parent}: TestA (3.00s)")
        (folder / "output.log").write_text("\n".join(lines))
        return parent == "PASS"


@pytest.mark.parametrize("word", ["FAIL", "CRASH"])
async def test_a_failed_subtest_does_not_hide_its_siblings(tmp_path, word):
    go = Go(tmp_path, {"one": "PASS", "two_(a|b)#01": word, "three": "PASS", "four": word})
    assert await go.run() == {"one": "passed", "two_(a|b)#01": "failed", "three": "passed", "four": "failed"}
    assert go.ran == list(go.subtests)
    assert not go.results.is_accepted(TEST)


@pytest.mark.parametrize(("parent", "verdict"), [("PASS", "passed"), ("FAIL", "failed"), ("CRASH", "failed")])
async def test_a_test_without_subtests_is_a_case(tmp_path, parent, verdict):
    assert await Go(tmp_path, {}, parent).run() == {"TestA": verdict}


async def test_a_parent_that_fails_by_itself_is_reported_until_it_passes(tmp_path):
    go = Go(tmp_path, {"one": "PASS"}, parent="FAIL")
    assert await go.run() == {"TestA": "failed", "one": "passed"}
    go.parent = "PASS"
    assert await go.run() == {"one": "passed"}


async def test_resuming_runs_what_failed_or_was_not_reached(tmp_path):
    go = Go(tmp_path, {"one": "PASS", "two": "FAIL", "three": "PASS", "four": "INTERRUPTED"})
    with pytest.raises(InterruptedError):
        await go.run()
    assert go.verdicts() == {"TestA": "not run", "one": "passed", "two": "failed", "three": "passed"}
    go.subtests, go.ran = dict.fromkeys(go.subtests, "PASS"), []
    await go.run()
    await go.run()
    assert go.ran == ["two", "four"]
    assert go.results.table([TEST]).endswith("e2e: 4 passed")


async def test_a_new_run_counts_no_earlier_result(tmp_path):
    go = Go(tmp_path, {"one": "PASS"})
    await go.run()
    go.results.forget(TEST)
    assert not go.results.is_accepted(TEST)
    assert await go.run() == {"one": "passed"}
    assert go.ran == ["one", "one"]


async def test_one_subtest_is_not_the_whole_test_and_a_misspelt_one_does_not_pass(tmp_path):
    go = Go(tmp_path, {"one": "PASS", "two": "PASS"})
    assert await go.run(f"{TEST}/two") == {"two": "passed"}
    assert await go.run(f"{TEST}/tow") == {"tow": "not run"}
    assert go.verdicts() == {"TestA": "not run", "two": "passed", "tow": "not run"}
    assert await go.run() == {"one": "passed", "two": "passed"}


@pytest.mark.parametrize(
    ("word", "shows", "verdict", "accepted"),
    [
        ("FAIL", "a_test.go:12:", "differs", True),
        ("FAIL", "a_test.go:1:", "failed", False),
        ("PASS", "a_test.go:12:", "no longer differs", False),
        ("SKIP", "a_test.go:12:", "skipped", False),
    ],
)
async def test_a_listed_difference_must_fail_and_at_its_line(tmp_path, monkeypatch, word, shows, verdict, accepted):
    monkeypatch.setitem(expected.DIFFERENCES, f"{TEST}/one", Difference(shows, "A gain."))
    go = Go(tmp_path, {"one": word})
    assert await go.run() == {"one": verdict}
    assert go.results.is_accepted(TEST) == accepted


async def test_a_difference_that_is_a_race_may_pass(tmp_path, monkeypatch):
    monkeypatch.setitem(expected.DIFFERENCES, f"{TEST}/one", Difference("a_test.go:12:", "A gain.", is_race=True))
    assert await Go(tmp_path, {"one": "PASS"}).run() == {"one": "passed"}


async def test_a_case_that_cannot_run_is_left_out_and_listed(tmp_path, monkeypatch):
    monkeypatch.setitem(expected.CANNOT_RUN, f"{TEST}/one", "It needs a GPU.")
    go = Go(tmp_path, {"one": "FAIL", "two": "PASS"})
    assert await go.run() == {"one": "cannot run", "two": "passed"}
    assert "It needs a GPU." in go.results.table([TEST])


def test_what_a_test_prints_is_not_taken_for_a_result():
    output = "\x16=== RUN   TestA\n--- FAIL: TestA (1.00s)\n=== RUN   TestA/b\n\x16--- PASS: TestA (2.00s)"
    assert go_tests.outcomes(output, "TestA", succeeded=True) == {"TestA": ("passed", 2.0)}
