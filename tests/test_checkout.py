"""A checkout works whatever git's settings for line endings."""

import subprocess


def test_a_checkout_that_asks_for_crlf_gets_the_same_bytes(pytestconfig, tmp_path):
    def check_out(autocrlf):
        folder = tmp_path / autocrlf
        command = ["git", "-c", f"core.autocrlf={autocrlf}", "checkout-index", "--all", f"--prefix={folder}/"]
        subprocess.run(command, cwd=pytestconfig.rootpath, check=True)
        return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    windows, unix = check_out("true"), check_out("false")
    assert [name for name in unix if windows[name] != unix[name]] == []
    script = subprocess.run([tmp_path / "true/docker/install.sh"], capture_output=True, text=True)
    assert "usage: docker/install.sh cpu|cuda VENV" in script.stderr
