"""Write copies of the notebooks that carry the package inside them, for one upload to Colab.

carry.py [FOLDER]    by default outputs/colab
"""

import base64
import io
import json
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path
from urllib.parse import quote

ROOT = Path(__file__).resolve().parents[1]
LAST_STEPS = 'if not importlib.util.find_spec("lossprobe"):'  # of a notebook's opening cell
UNPACK = """\
CARRIED = "{archive}"
if CARRIED:  # the package, which a page or an executed copy leaves out
    import base64, hashlib, io, zipfile
    unpacked = Path.home() / ".cache" / "lossprobe" / hashlib.sha256(CARRIED.encode()).hexdigest()[:16]
    if not (unpacked / "done").exists():
        zipfile.ZipFile(io.BytesIO(base64.b64decode(CARRIED))).extractall(unpacked)
        (unpacked / "done").touch()
    sys.path.insert(0, str(unpacked))
"""


def archive() -> bytes:
    """The package as a wheel lays it out."""
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as zipped:
        for source, target in {"lossprobe": "lossprobe", **build["force-include"]}.items():
            for path in sorted([ROOT / source, *(ROOT / source).rglob("*")]):
                inside = path.relative_to(ROOT / source)
                if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in inside.parts):
                    zipped.writestr(zipfile.ZipInfo(str(target / inside)), path.read_bytes(), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def colab_links(remote: str, branch: str, names: list[str]) -> list[str]:
    """Nothing unless the remote is on GitHub. Credentials in its address are left out."""
    found = re.fullmatch(r"(?:\w+://)?(?:[^@/]+@)?github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?", remote)
    if not found:
        return []
    base = f"https://colab.research.google.com/github/{found[1]}/blob/{quote(branch)}/notebooks"
    return [
        f'Open in Colab, and set install_from to "git+https://github.com/{found[1]}@{branch}":',
        *(f"  {base}/{name}" for name in names),
    ]


def git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True).stdout.strip()


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    unpack = UNPACK.format(archive=base64.b64encode(archive()).decode())
    paths = sorted((ROOT / "notebooks").glob("*.ipynb"))
    for path in paths:
        notebook = json.loads(path.read_text())
        (cell,) = [cell for cell in notebook["cells"] if LAST_STEPS in "".join(cell["source"])]
        source = "".join(cell["source"]).replace(LAST_STEPS, unpack + LAST_STEPS)
        cell["source"] = source.replace("bool(install_from)", "bool(install_from or CARRIED)")
        (folder / path.name).write_text(json.dumps(notebook, indent=1))
    print(f"Wrote {len(paths)} notebooks to {folder}. Upload one to Colab and choose Runtime > Run all.")
    for remote in dict.fromkeys(git("remote", "get-url", name) for name in git("remote").split()):
        for line in colab_links(remote, git("branch", "--show-current") or "main", [path.name for path in paths]):
            print(line)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "outputs/colab"))
