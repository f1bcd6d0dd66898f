"""The suites in the user's checkout of KubeRay, and the programs that they compile to."""

import shutil
import subprocess

SUITES = ("e2e", "e2erayjob", "e2eautoscaler", "e2erayservice", "e2eraycronjob")


class Unusable(Exception):
    pass


class Suites:
    def __init__(self, checkout, programs):
        self.operator = checkout / "ray-operator"
        self._programs = programs
        if missing := [suite for suite in SUITES if not self.folder(suite).is_dir()]:
            raise Unusable(f"{checkout} is not a checkout of KubeRay 1.7: it has no ray-operator/test/{missing[0]}")

    def folder(self, suite):
        return self.operator / "test" / suite

    def program(self, suite):
        return self._programs / f"{suite}.test"

    def compile(self):
        """Go may download modules, so this is done outside the cluster. It compiles only what has changed."""
        if not shutil.which("go"):
            raise Unusable("KubeRay's suites need Go, which is not on the PATH")
        command = ["go", "test", "-vet=off", "-c", "-o", f"{self._programs}/", *(f"./test/{each}" for each in SUITES)]
        if subprocess.run(command, cwd=self.operator).returncode:
            raise Unusable("KubeRay's suites did not compile")

    def select(self, names):
        """A suite stands for its top-level tests. Go writes the spaces in a subtest's name as underscores."""
        return list(dict.fromkeys(test for name in names or SUITES for test in self._select(name.replace(" ", "_"))))

    def _select(self, name):
        suite, *rest = name.rstrip("/").split("/")
        if suite not in SUITES:
            raise Unusable(f"'{suite}' is not one of the suites: {', '.join(SUITES)}")
        tests = subprocess.check_output([self.program(suite), "-test.list=^Test"], text=True).split()
        if rest and rest[0] not in tests:
            raise Unusable(f"'{rest[0]}' is not one of the tests of {suite}: {', '.join(tests)}")
        return ["/".join([suite, *rest])] if rest else [f"{suite}/{test}" for test in tests]
