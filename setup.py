"""Copies top-level files into the built package, where orchestrator/shipped.py finds them."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class WithShippedFiles(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        target = Path(self.build_lib, "orchestrator", "_shipped")
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree("search_spaces", target / "search_spaces")
        # A cluster's nodes install the project from these two and the packages.
        for name in ("cluster.yaml", "pyproject.toml", "README.md"):
            shutil.copy(name, target)


setup(cmdclass={"build_py": WithShippedFiles})
