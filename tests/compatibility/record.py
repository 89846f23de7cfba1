"""Store what later releases are held to: `python -m tests.compatibility.record`. It adds, and never rewrites."""

import json
import pickle
from pathlib import Path

import numpy as np

from gpuboost.io.container import VERSION
from tests.compatibility.fits import FITS, digest, run_readme
from tests.compatibility.objects import OBJECTS
from tests.fitted import KINDS, fit, further_outputs, outputs

SAVED = Path(__file__).parent / "saved"


def _add_entries(path, makers):
    entries = json.loads(path.read_text()) if path.exists() else {}
    entries |= {name: make() for name, make in makers.items() if name not in entries}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    path.write_text(f"{{\n{lines}\n}}\n")


def _record_models(folder):
    folder.mkdir()
    expected = {}
    for name in KINDS:
        model, X, _ = fit(name)
        model.save(folder / f"{name}.gpuboost")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        expected[name] = outputs(model, X)
        if (further := further_outputs(model, X)) is not None:
            expected[f"{name} further"] = further
    np.savez_compressed(folder / "outputs.npz", **expected)


def _record_objects(folder):
    folder.mkdir()
    digests = {}
    for name, (make, read) in OBJECTS.items():
        made = make()
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(made))
        digests[name] = digest(read(made))
    (folder / "digests.json").write_text(json.dumps(digests, indent=1) + "\n")


def main():
    from tests.compatibility.signatures import list_signatures  # it needs Dask, which `gpu_check` does without

    for record, folder in ((_record_models, f"format-{VERSION}"), (_record_objects, f"objects-{VERSION}")):
        if not (SAVED / folder).exists():
            record(SAVED / folder)
    fits = FITS | {"README": run_readme}
    _add_entries(SAVED / "fits.json", {name: lambda fit=fit: digest(fit()) for name, fit in fits.items()})
    _add_entries(SAVED / "signatures.json", {name: each.copy for name, each in list_signatures().items()})


if __name__ == "__main__":
    main()
