"""Compile the CPU's code into each wheel. An editable install gets the compiler instead, and compiles on first use.

GPUBOOST_WHEEL_PLATFORM, such as windows-x86_64, asks for the wheel of another platform than this one.
"""

import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            build_data["dependencies"] += self.metadata.core.optional_dependencies["compiler"]
            return
        platforms = runpy.run_path(str(Path(self.root, "gpuboost/native/platforms.py")))
        platform = platforms["Platform"].parse(os.environ.get("GPUBOOST_WHEEL_PLATFORM") or str(platforms["HOST"]))
        self._folder = tempfile.TemporaryDirectory()
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        command = [
            sys.executable,
            "-m",
            "gpuboost.compiler",
            "--for-wheel",
            f"--platform={platform}",
            self._folder.name,
        ]
        subprocess.run(command, cwd=self.root, env=environment, check=True)
        for file in Path(self._folder.name).iterdir():
            build_data["force_include"][str(file)] = f"gpuboost/native/built/{file.name}"
        build_data |= {"pure_python": False, "tag": platform.wheel_tag}
