"""Compile the CPU's code into each wheel. An editable install compiles on use."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        self._folder = tempfile.TemporaryDirectory()
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-m", "gpuboost.compiler", self._folder.name]
        subprocess.run(command, cwd=self.root, env=environment, check=True)
        for bundle in Path(self._folder.name).iterdir():
            build_data["force_include"][str(bundle)] = f"gpuboost/native/built/{bundle.name}"
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data |= {"pure_python": False, "tag": f"py3-none-{platform}"}
